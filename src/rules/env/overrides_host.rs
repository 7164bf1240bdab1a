use crate::analysis::context::Context;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-overrides-host",
    severity: Severity::Note,
    reads: Reads::Config,
    phase: Phase::Values,
    summary: "The image sets a variable that users expect to set themselves",
    docs: "\
The image's value wins over the host's, so `export OMP_NUM_THREADS=8` in a job script has no effect. `--env`
wins over both. A variable that the image sets to the empty string ends up unset if the host has it too.",
    check,
};

const HOSTS: [&str; 6] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TMPDIR",
    "USER",
    "LOGNAME",
];

fn check(context: &Context) -> Vec<Fault> {
    let variables = context.droppable_variables();
    let names: Vec<&str> = variables
        .iter()
        .filter(|(name, value)| HOSTS.contains(name) || (value.is_empty() && *name != "PATH"))
        .map(|(name, _)| *name)
        .collect();
    let fault = |first| {
        Fault::in_variable(
            first,
            format!(
                "the host's values of {} will not reach the container; use --env",
                list(&names, 4)
            ),
        )
    };
    names.first().copied().map(fault).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn names_what_a_job_script_would_set() {
        Case::new()
            .env(&["OMP_NUM_THREADS=1", "X="])
            .hits(&RULE, Note, "OMP_NUM_THREADS and X");
        Case::new().env(&["LANG=C.UTF-8"]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
