use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::startup::environment::{Environment, own_scripts};
use crate::common::text::list;
use crate::formats::shell::parse;
use crate::image::launcher::paths::{ENV_FOLDER, IMAGE_ENV};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "script-stale",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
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
    let does_something =
        |text: &str| !parse::statements(text).is_ok_and(|statements| statements.is_empty());
    let is_stale = |(path, text): &(PathBuf, String)| {
        path.starts_with(ENV_FOLDER) && path != Path::new(IMAGE_ENV) && does_something(text)
    };
    let fault = |(path, _): (PathBuf, String)| {
        let sets = Environment::of(context)
            .set_by_scripts
            .iter()
            .filter(|(_, script)| **script == path)
            .map(|(name, _)| name);
        let effect = Some(list(sets, 5))
            .filter(|names| !names.is_empty())
            .map_or("it runs at every start".into(), |names| {
                format!("it runs at every start, and sets {names}")
            });
        let fault = Fault::in_file(
            &path,
            format!(
                "{} is left from an earlier Singularity image",
                path.display()
            ),
        )
        .affects(Affects::ALL);
        fault
            .effect(effect)
            .opt_in_fix(format!("remove {}", path.display()), [Edit::Remove(path)])
    };
    own_scripts(context.image)
        .into_iter()
        .filter(is_stale)
        .map(fault)
        .collect()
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
