use crate::analysis::context::Context;
use crate::analysis::startup::env_damage::{Damage, damage};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-duplicate",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Names),
    summary: "A variable is set twice to different values",
    docs: "\
Under Docker the last entry wins. The script that a runtime generates keeps the first that is not empty, except
for PATH. `fix` keeps the last.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let env = &context.image.env;
    let mut faults = Vec::new();
    for (name, last) in env.variables() {
        let values: Vec<&str> = env
            .entries_named(name)
            .map(|entry| entry.value.as_deref().unwrap_or_default())
            .collect();
        if values.len() < 2 {
            continue;
        }
        let earlier = &values[..values.len() - 1];

        let message = format!("`{name}` is set {} times", values.len());
        let mut fault = Fault::in_variable(name, message).fix(
            format!("keep the last value of `{name}`"),
            [Edit::SetVariable(name.into(), last.into())],
        );
        if another_value_wins(name, earlier, last) {
            fault =
                fault.effect("your program gets the first value, where Docker gives it the last");
        } else if !breaks_the_script(name, earlier) {
            fault = fault.severity(Severity::Note);
        }
        faults.push(fault);
    }
    faults
}

/// Whether the runtime's script keeps an earlier value that differs from the last.
/// It keeps the first that is not empty, except for PATH.
fn another_value_wins(name: &str, earlier: &[&str], last: &str) -> bool {
    let first = earlier.iter().find(|value| !value.is_empty());
    name != "PATH" && first.is_some_and(|&first| first != last)
}

/// Whether an earlier value breaks the script or runs a command. It is written into the script even where it loses.
fn breaks_the_script(name: &str, earlier: &[&str]) -> bool {
    earlier
        .iter()
        .filter_map(|value| damage(name, value))
        .any(|damage| matches!(damage, Damage::Fatal(_) | Damage::Executed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn matters_only_where_the_first_value_wins() {
        Case::new()
            .env(&["A=1", "A=2"])
            .hits(&RULE, Error, "first value");
        Case::new()
            .env(&["A=1", "A=1"])
            .hits(&RULE, Note, "2 times");
        Case::new()
            .env(&["PATH=/usr/bin"])
            .hits(&RULE, Note, "PATH");
        Case::new().env(&["A=1", "a=2"]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
