use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "start-arguments-evaluated",
    severity: Severity::Note,
    reads: Reads::Config,
    phase: Phase::Startup,
    summary: "`run` passes its arguments through the shell",
    docs: "\
The runscript that a runtime generates evaluates what you type after the image: `$(…)` runs, JSON splits at its
spaces, and a lone quote fails. `exec` is not affected, and neither is a SIF from sifready. On request, `fix`
sets `SINGULARITY_NO_EVAL=1`, which Apptainer honours and SingularityCE 3.9 does not.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let image = context.image;
    let is_off = Environment::of(context)
        .get("SINGULARITY_NO_EVAL")
        .is_some_and(|value| !value.is_empty());
    if is_off
        || context.has_exact_runscript()
        || image.has_own_runscript
        || image.command.words().is_empty()
    {
        return Vec::new();
    }
    let fault = Fault::new(
        "arguments",
        "`run` evaluates its arguments in a shell; `exec` does not",
    )
    .affects(Affects::ALL);
    vec![fault.opt_in_fix(
        "set SINGULARITY_NO_EVAL=1",
        [Edit::SetVariable("SINGULARITY_NO_EVAL".into(), "1".into())],
    )]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn the_variable_turns_it_off() {
        Case::new().hits(&RULE, Note, "evaluates");
        Case::new().env(&["SINGULARITY_NO_EVAL=1"]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
