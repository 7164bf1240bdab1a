use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::startup::environment::own_scripts;
use crate::common::text::list;
use crate::formats::shell::parse;
use crate::image::launcher::paths::{ENV_FOLDER, STOCK_SCRIPTS};
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "script-command",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "An Env script runs a command at every start",
    docs: "\
`$(…)` or backticks in `%environment`, or in any other script in `/.singularity.d/env`, run as the user each
time the container starts. That may be meant, so sifready shows it and changes nothing. It cannot know the
value, so checks that depend on it go without.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    // The runtimes' own scripts have no substitution, so one there was added.
    let stock = STOCK_SCRIPTS
        .iter()
        .map(|name| Path::new(ENV_FOLDER).join(name))
        .filter(|_| context.image.source.is_built());
    let stock =
        stock.filter_map(|path| Some((path.clone(), context.rootfs.text(path)?.into_owned())));
    let fault = |(path, text): (PathBuf, String)| {
        let statements = parse::statements(&text).ok()?;
        let commands: Vec<&str> = statements
            .iter()
            .flat_map(|statement| &statement.words)
            .flat_map(parse::Word::commands)
            .collect();
        let shown = list(commands.iter().map(|command| format!("`$({command})`")), 3);
        (!commands.is_empty()).then(|| {
            Fault::in_file(
                &path,
                format!("{} runs {shown} at every start", path.display()),
            )
        })
    };
    own_scripts(context.image)
        .into_iter()
        .chain(stock)
        .filter_map(fault)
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
