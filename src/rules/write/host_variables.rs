use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::lookup::find_program;
use crate::cluster::runtime::Affects;
use crate::common::table::{Names, table};
use crate::image::launcher::paths::HOST_FILES_ENV;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "host-variables",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "A variable of the host can lead a program to the host's files",
    docs: "\
Unlike Docker, the runtimes pass the caller's variables on. A Red Hat host's `SSL_CERT_FILE` names a bundle that a
Debian image lacks, and every download then fails. A loaded module's `PERL5LIB`, or a site's `LD_PRELOAD`, brings in
code that was compiled for the host.

`fix` adds an Env script that drops such variables at each start. One that you pass with `--env` always stays.

| The host's | Dropped |
|---|---|
| `SSL_CERT_FILE`, `TMPDIR`, `CC`, `PROJ_LIB` and other paths | If the path does not exist in the container |
| `LD_PRELOAD`, `PYTHONHOME`, `PERL5LIB`, `R_LIBS`, `JAVA_HOME` and others that name an installation | Always |
| `PYTHONPATH` | Only its `site-packages` folders |
| `LANG`, `LC_ALL`, `LC_CTYPE` | If the image has no such locale |",
    check,
};

#[derive(Deserialize)]
struct Table {
    readers: Names,
    group: Vec<Names>,
    installation: Vec<Names>,
}

static TABLE: LazyLock<Table> = table!("host_files.toml");

fn check(context: &Context) -> Vec<Fault> {
    let has_a_reader = TABLE
        .readers
        .names
        .iter()
        .any(|name| find_program(context, name).is_some());
    let script = script();
    if !has_a_reader || context.rootfs.text(HOST_FILES_ENV).as_deref() == Some(&script) {
        return Vec::new();
    }
    let fault = Fault::new(
        "SSL_CERT_FILE",
        "the host's SSL_CERT_FILE, LD_PRELOAD, PERL5LIB and the like may name files that the container lacks or cannot use",
    )
    .affects(Affects::ALL)
    .effect("downloads fail on the certificate bundle, or a program does not start")
    .fix(
        "ignore the host's variables that name a missing path or its own software",
        [Edit::WriteFile {
            path: HOST_FILES_ENV.into(),
            text: script,
        }],
    );
    vec![fault]
}

/// The Env script. The runtimes source it with the caller's variables cleared and listed in `__exported_env__`.
/// Afterwards they restore each one, unless a script has set it, and unset one that a script has made empty.
fn script() -> String {
    let pattern = |groups: &[Names]| {
        Vec::from_iter(
            groups
                .iter()
                .flat_map(|group| &group.names)
                .map(String::as_str),
        )
        .join("|")
    };
    include_str!("host_variables.sh")
        .replace("@PATHS@", &pattern(&TABLE.group))
        .replace("@INSTALLATIONS@", &pattern(&TABLE.installation))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_an_image_with_a_program_that_reads_them() {
        Case::new().python().hits(&RULE, Note, "SSL_CERT_FILE");
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }
}
