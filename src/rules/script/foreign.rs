use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::startup::environment::own_scripts;
use crate::formats::shell::parse;
use crate::image::launcher::paths::ENV_FOLDER;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "script-foreign",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "A built image has an Env script that no runtime writes",
    docs: "\
Every `*.sh` in `/.singularity.d/env` is sourced at each start. A runtime writes a fixed set; anything else was
put there by the image's author, and an audit should read it. sifready reads it without running it and keeps it,
unless you ask for its removal. A script that only sets variables is a note.",
    check,
};

const FROM_A_DEFINITION: [&str; 4] = [
    "10-docker2singularity.sh",
    "10-docker.sh",
    "90-environment.sh",
    "91-environment.sh",
];

fn check(context: &Context) -> Vec<Fault> {
    let is_foreign = |(path, _): &(PathBuf, String)| {
        path.starts_with(ENV_FOLDER) && !FROM_A_DEFINITION.iter().any(|name| path.ends_with(name))
    };
    let fault = |(path, text): (PathBuf, String)| {
        let only_sets = parse::statements(&text).is_ok_and(|all| {
            all.iter()
                .all(|statement| !statement.assignments().is_empty())
        });
        let fault = Fault::in_file(
            &path,
            format!(
                "{} is sourced at every start, and no runtime wrote it",
                path.display()
            ),
        );
        fault
            .only(Severity::Note, only_sets)
            .opt_in_fix(format!("remove {}", path.display()), [Edit::Remove(path)])
    };
    own_scripts(context.image)
        .into_iter()
        .filter(|script| context.image.source.is_built() && is_foreign(script))
        .map(fault)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_definitions_own_scripts_are_not_foreign() {
        let case = |name: &str, text| {
            Case::new()
                .files(Tar::new().file(&format!(".singularity.d/env/{name}"), text))
                .sandbox()
        };
        case("50-vendor.sh", "curl x").hits(&RULE, Warning, "50-vendor.sh");
        case("50-vendor.sh", "export A=1").hits(&RULE, Note, "50-vendor.sh");
        case("91-environment.sh", "export A=1").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
