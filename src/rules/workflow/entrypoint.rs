use crate::analysis::context::Context;
use crate::analysis::startup::trace::search_paths_of_entrypoint;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "workflow-entrypoint",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "The workflow engine skips an entrypoint that the tools depend on",
    docs: "\
Both engines use `exec`, so ENTRYPOINT and CMD never run, and with `--workflow` neither is judged. An entrypoint that
activates an environment or sets a search path is then missed. On request, `fix` puts those paths in Env. Any other
entrypoint is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let (Some(engine), Some(program)) = (
        context.workload.workflow,
        context.image.command.entrypoint.first(),
    ) else {
        return Vec::new();
    };
    let skips = format!("{} does not run the entrypoint {program}", engine.title());
    let paths = search_paths_of_entrypoint(context);
    if paths.is_empty() {
        return vec![Fault::new(program, skips).severity(Severity::Note)];
    }
    let names = list(paths.iter().map(|(name, _)| name), 3);
    let edits = paths
        .iter()
        .map(|(name, value)| Edit::Override(name.to_string(), value.clone()));
    let fault = Fault::new(program, format!("{skips}, which sets {names}"))
        .effect("tasks do not find the programs or libraries there")
        .details(
            paths
                .iter()
                .map(|(name, value)| format!("it sets {name}={value}")),
        )
        .opt_in_fix(format!("set {names} in Env as the entrypoint does"), edits);
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_one_that_sets_a_search_path_is_a_warning() {
        let case = |line: &str| {
            let files = Tar::new()
                .program("entry", format!("#!/bin/sh\n{line}\nexec \"$@\"\n"))
                .program("opt/env/bin/tool", "");
            Case::new()
                .files(files)
                .config("Entrypoint", json!(["/entry"]))
        };
        let activate = "export PATH=/opt/env/bin:$PATH";
        case(activate)
            .workflow("nextflow")
            .hits(&RULE, Warning, "sets PATH=/opt/env/bin:");
        case("echo hello")
            .workflow("snakemake")
            .hits(&RULE, Note, "does not run");
        case(activate).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
