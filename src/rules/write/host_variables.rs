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
    summary: "A variable of the host can name a file that the container lacks",
    docs: "\
Unlike Docker, the runtimes pass the caller's variables on. A Red Hat host's `SSL_CERT_FILE` names a bundle that a
Debian image lacks, and every download then fails. `TMPDIR`, `JAVA_HOME`, `PYTHONHOME` and `LD_PRELOAD` do the same.

`fix` adds an Env script that drops such a variable at each start, if its path does not exist in the container. One
whose path does exist stays, and so does one that you pass with `--env`.",
    check,
};

#[derive(Deserialize)]
struct Table {
    readers: Names,
    group: Vec<Names>,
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
        "the host's SSL_CERT_FILE, TMPDIR and the like may name a path that the container lacks",
    )
    .affects(Affects::ALL)
    .effect("downloads fail on the certificate bundle, or a program does not start")
    .fix(
        "ignore the host's variables that name a missing path",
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
    let names: Vec<&str> = TABLE
        .group
        .iter()
        .flat_map(|group| &group.names)
        .map(String::as_str)
        .collect();
    include_str!("host_variables.sh").replace("NAMES", &names.join("|"))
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
