use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::startup::env_scripts::{EnvScript, own_scripts};
use crate::formats::shell::statement::statements;
use crate::image::launcher::paths::ENV_FOLDER;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "script-foreign",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::OnRequest(Phase::Files),
    summary: "An extra script runs at every start",
    docs: "\
Every `*.sh` in `/.singularity.d/env` is sourced at each start. A runtime writes a fixed set; anything else was
put there by the image's author, and an audit should read it. sifready reads it without running it and keeps it,
unless you ask for its removal. A script that only sets variables is a note.",
    check,
};

/// The scripts that a runtime writes from Env and from a definition file.
const WRITTEN_BY_A_BUILD: [&str; 4] = [
    "10-docker2singularity.sh",
    "10-docker.sh",
    "90-environment.sh",
    "91-environment.sh",
];

fn check(context: &Context) -> Vec<Fault> {
    if !context.image.source.is_built() {
        return Vec::new();
    }
    let mut faults = Vec::new();
    for EnvScript { name, text, .. } in own_scripts(context.image) {
        let Some(path) = name
            .file()
            .filter(|path| is_foreign(path) && !context.image.is_added_by_name(path))
        else {
            continue;
        };
        let shown = path.display();
        let message =
            format!("{shown} runs at every start, and is not one of the runtime's own scripts");
        let mut fault = Fault::in_file(path, message)
            .opt_in_fix(format!("remove {shown}"), [Edit::Remove(path.into())]);
        if only_sets_variables(&text) {
            fault = fault.severity(Severity::Note);
        }
        faults.push(fault);
    }
    faults
}

fn is_foreign(path: &Path) -> bool {
    path.starts_with(ENV_FOLDER) && !WRITTEN_BY_A_BUILD.iter().any(|name| path.ends_with(name))
}

fn only_sets_variables(script: &str) -> bool {
    let Ok(statements) = statements(script) else {
        return false;
    };
    statements
        .iter()
        .all(|statement| !statement.assignments().is_empty())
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
