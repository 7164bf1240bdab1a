use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-empty-entrypoint",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "ENTRYPOINT is the empty string",
    docs: "\
`ENTRYPOINT [\"\"]` clears an inherited entrypoint under Docker. The runtimes try to execute the empty name. `fix`
sets it to nothing.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let command = &context.image.command;
    if !command.has_empty_entrypoint() {
        return Vec::new();
    }
    let rest = command
        .entrypoint
        .iter()
        .skip_while(|word| word.is_empty())
        .cloned()
        .collect();
    let fault = Fault::new("Entrypoint", "ENTRYPOINT is the empty string")
        .affects(Affects::ALL)
        .effect("`run` fails with \"\\\"\\\": executable file not found\"")
        .fix("clear ENTRYPOINT", [Edit::SetEntrypoint(rest)]);
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_empty_list_is_fine() {
        Case::new()
            .config("Entrypoint", json!([""]))
            .hits(&RULE, Error, "empty string");
        Case::new().config("Entrypoint", json!([])).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
