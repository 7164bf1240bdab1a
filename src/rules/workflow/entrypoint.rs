use crate::analysis::context::Context;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};
use crate::rules::start::path::to_copy;

pub const RULE: Rule = Rule {
    id: "workflow-entrypoint",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "The workflow engine skips an entrypoint that the tools depend on",
    docs: "\
Both engines use `exec`, so ENTRYPOINT and CMD never run, and with `--workflow` neither is judged. An entrypoint that
activates an environment or sets a search path is then missed. `fix` puts those variables in Env, as for
`start-path`. Any other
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
    let (changes, is_default) = to_copy(context, RULE.id);
    if changes.is_empty() {
        return vec![Fault::new(program, skips).severity(Severity::Note)];
    }
    let names = list(changes.iter().map(|change| &change.name), 3);
    let fault = Fault::new(program, format!("{skips}, which sets {names}"))
        .effect("tasks do not find the programs or libraries there")
        .details(changes.iter().map(|change| format!("it {change}")))
        .copy_into_env(
            format!("always set {names} as the entrypoint does"),
            &changes,
        )
        .opt_in_if(!is_default);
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
            .hits(&RULE, Warning, "puts /opt/env/bin on PATH");
        case("echo hello")
            .workflow("snakemake")
            .hits(&RULE, Note, "does not run");
        case(activate).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
