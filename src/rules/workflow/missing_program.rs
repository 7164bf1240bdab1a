use crate::analysis::context::Context;
use crate::analysis::ownership::installing::SystemNeed;
use crate::analysis::startup::lookup::find_program;
use crate::analysis::workload::Workflow;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "workflow-missing-program",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The image lacks a program that the workflow engine runs",
    docs: "\
Nextflow starts each task with `/bin/bash`, and Snakemake with the `bash` on PATH. Nextflow also measures tasks from
inside the container: with a trace, report or timeline, which nf-core's pipelines always ask for, it stops without
`ps`. That is a warning. Its other helpers only leave gaps in the figures, and are a note.",
    check,
};

/// What Nextflow's documentation lists for its reports, beside `ps`.
const METRICS_HELPERS: [&str; 6] = ["awk", "date", "grep", "sed", "tail", "tee"];

fn check(context: &Context) -> Vec<Fault> {
    let Some(engine) = context.workload.workflow else {
        return Vec::new();
    };
    let lacks = |name: &str| find_program(context, name).is_none();
    let mut faults = Vec::new();
    let shell = engine.shell();
    if lacks(shell) {
        let message = format!(
            "the image has no {shell}, with which {} starts every task",
            engine.title()
        );
        faults.push(
            Fault::new("bash", message)
                .effect("no task starts")
                .cured_by_installing(context, [SystemNeed::Program("bash".into())]),
        );
    }
    if engine != Workflow::Nextflow {
        return faults;
    }
    if lacks("ps") {
        let fault = Fault::new(
            "ps",
            "the image has no ps, with which Nextflow measures every task",
        )
        .severity(Severity::Warning)
        .effect("with a trace or report, tasks fail with \"Command 'ps' required by nextflow\"")
        .cured_by_installing(context, [SystemNeed::Program("ps".into())]);
        faults.push(fault);
    }
    let helpers: Vec<&str> = METRICS_HELPERS
        .into_iter()
        .filter(|name| lacks(name))
        .collect();
    if let Some(first) = helpers.first() {
        let message = format!(
            "Nextflow's reports will have gaps without {}",
            list(&helpers, 6)
        );
        faults.push(Fault::new(first, message).severity(Severity::Note));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn with(programs: &str, engine: &str) -> Case {
        let paths = programs
            .split(' ')
            .map(str::to_owned)
            .chain(METRICS_HELPERS.map(|name| format!("bin/{name}")));
        Case::new()
            .files(paths.fold(Tar::new(), |tar, path| tar.program(&path, "")))
            .workflow(engine)
    }

    #[test]
    fn each_engine_has_its_needs() {
        with("lib/apk/db/installed", "snakemake").hits(&RULE, Error, "apk add bash");
        with("usr/local/bin/bash", "snakemake").spares(&RULE);
        with("usr/local/bin/bash bin/ps", "nextflow").hits(&RULE, Error, "no /bin/bash");
        with("bin/bash", "nextflow").hits(&RULE, Warning, "--no-install-recommends procps");
        with("bin/bash bin/ps", "nextflow").spares(&RULE);
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn the_printed_command_starts_the_image_as_the_engine_does() {
        let printed = |engine| with("bin/bash", engine).command("sed -n p a").printed();
        assert_eq!(
            printed("nextflow"),
            [
                "env - PATH=\"$PATH\" apptainer exec --no-home --pid image.sif /bin/bash -c 'sed -n p a'"
            ]
        );
        assert!(
            printed("snakemake")[0]
                .starts_with("apptainer exec --home \"$PWD\" image.sif bash -c ")
        );
    }
}
