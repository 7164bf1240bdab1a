use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::startup::env_scripts::{EnvScript, own_scripts};
use crate::analysis::startup::environment::Environment;
use crate::cluster::runtime::Affects;
use crate::common::text::list;
use crate::formats::shell::statement::statements;
use crate::image::launcher::paths::{ENV_FOLDER, IMAGE_ENV};
use crate::image::launcher::script_name::ScriptName;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "script-stale",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::OnRequest(Phase::Files),
    summary: "The image carries scripts from an earlier Singularity image",
    docs: "\
An image made from a converted SIF still has a `/.singularity.d`. A build replaces the runscript and the scripts
for Env and `%environment`, but every other script in `env/` survives and is sourced, and `91-environment.sh`
overrides Env. `fix` removes them on request.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    if context.image.source.is_built() {
        return Vec::new();
    }
    let mut faults = Vec::new();
    for EnvScript { name, text, .. } in own_scripts(context.image) {
        let survives_a_build =
            |path: &&Path| path.starts_with(ENV_FOLDER) && *path != Path::new(IMAGE_ENV);
        let Some(path) = name.file().filter(survives_a_build) else {
            continue;
        };
        if does_nothing(&text) || context.image.is_added(path) {
            continue;
        }
        let shown = path.display();
        let message = format!("{shown} is left from an earlier Singularity image");
        let fault = Fault::in_file(path, message)
            .affects(Affects::ALL)
            .effect(effect(context, &name))
            .opt_in_fix(format!("remove {shown}"), [Edit::Remove(path.into())]);
        faults.push(fault);
    }
    faults
}

fn does_nothing(script: &str) -> bool {
    statements(script).is_ok_and(|statements| statements.is_empty())
}

fn effect(context: &Context, script: &ScriptName) -> String {
    let mut variables = Vec::new();
    for (name, exports) in &Environment::of(context).exports {
        if exports.iter().any(|export| export.script == *script) {
            variables.push(name);
        }
    }
    let names = list(variables, 5);
    if names.is_empty() {
        return "it runs at every start".into();
    }
    format!("it runs at every start, and sets {names}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_scripts_that_survive_a_build() {
        let case = |name: &str| {
            Case::new()
                .files(Tar::new().file(&format!(".singularity.d/env/{name}"), "export A=old\n"))
        };
        case("91-environment.sh").hits(&RULE, Warning, "sets A");
        case("90-environment.sh").spares(&RULE);
        case("10-docker2singularity.sh").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
