use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::startup::env_scripts::{EnvScript, own_scripts};
use crate::common::text::list;
use crate::formats::shell::parse::parse;
use crate::formats::shell::word::Word;
use crate::image::launcher::paths::{ENV_FOLDER, STOCK_SCRIPTS};
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "script-command",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A script that sets variables runs a command at every start",
    docs: "\
`$(…)` or backticks in `%environment`, or in any other script in `/.singularity.d/env`, run as the user each
time the container starts. That may be meant, so sifready shows it and changes nothing. It cannot know the
value, so checks that depend on it go without.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut scripts = own_scripts(context.image);
    if context.image.source.is_built() {
        // The runtimes' own scripts have no substitution, so one there was added.
        for name in STOCK_SCRIPTS {
            let path = Path::new(ENV_FOLDER).join(name);
            scripts.extend(EnvScript::read(context.rootfs, path));
        }
    }

    let mut faults = Vec::new();
    for EnvScript { name, text, .. } in scripts {
        let commands = command_substitutions(&text);
        if !commands.is_empty() {
            let commands = list(commands, 3);
            faults.push(Fault::in_script(
                &name,
                format!("{name} runs {commands} at every start"),
            ));
        }
    }
    faults
}

/// Lists the command substitutions in a script, each as a message shows it. A script that cannot be parsed has none.
fn command_substitutions(script: &str) -> Vec<String> {
    let tree = parse(script).unwrap_or_default();
    tree.words()
        .into_iter()
        .flat_map(Word::commands)
        .map(|command| format!("`$({command})`"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn quoted_text_is_no_command() {
        let case = |text| {
            Case::new()
                .files(Tar::new().file(".singularity.d/env/90-environment.sh", text))
                .sandbox()
        };
        case("export N=\"$(nproc)\"").hits(&RULE, Warning, "$(nproc)");
        case("export N='$(nproc)' M=$((1 + 2)) # `x`").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
