use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::cluster::runtime::Affects;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-arguments-evaluated",
    severity: Severity::Note,
    reads: Reads::Config,
    repairs: Repairs::OnRequest(Phase::Startup),
    summary: "`run` passes its arguments through the shell",
    docs: "\
The runscript that a runtime generates evaluates what you type after the image: `$(…)` runs, JSON splits at its
spaces, and a lone quote fails. `exec` is not affected, and neither is a SIF from sifready. On request, `fix`
sets `SINGULARITY_NO_EVAL=1`, which Apptainer honours and SingularityCE 3.9 does not.",
    check,
};

const NO_EVAL: &str = "SINGULARITY_NO_EVAL";

fn check(context: &Context) -> Vec<Fault> {
    let image = context.image;
    let has_generated_runscript = !context.has_exact_runscript() && !image.has_own_runscript;
    if !has_generated_runscript || image.command.words().is_empty() {
        return Vec::new();
    }
    let no_eval = Environment::of(context).get(NO_EVAL).unwrap_or_default();
    if !no_eval.is_empty() {
        return Vec::new();
    }
    let message = "`run` passes your arguments through a shell once more, which changes any with `$` or quotes; `exec` does not";
    let edit = Edit::Override(NO_EVAL.into(), "1".into());
    let fault = Fault::new("arguments", message)
        .affects(Affects::ALL)
        .opt_in_fix(format!("set {NO_EVAL}=1"), [edit]);
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn the_variable_turns_it_off() {
        Case::new().hits(&RULE, Note, "through a shell");
        Case::new().env(&["SINGULARITY_NO_EVAL=1"]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
