use crate::analysis::context::Context;
use crate::analysis::startup::env_damage::{Damage, damage};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-duplicate",
    severity: Severity::Error,
    reads: Reads::Config,
    phase: Phase::Names,
    summary: "A variable is set twice to different values",
    docs: "\
Under Docker the last entry wins. The script that a runtime generates keeps the first that is not empty, except
for PATH. `fix` keeps the last.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let env = &context.image.env;
    let fault = |(name, last): (&str, &str)| {
        let values: Vec<&str> = env
            .entries_named(name)
            .map(|entry| entry.value.as_deref().unwrap_or_default())
            .collect();
        let earlier = values.split_last()?.1;
        let first_wins = name != "PATH"
            && earlier
                .iter()
                .find(|value| !value.is_empty())
                .is_some_and(|first| *first != last);
        // An earlier value is written into the script even where it loses.
        let breaks_script = earlier.iter().any(|value| {
            matches!(
                damage(name, value),
                Some(Damage::Fatal(_) | Damage::Executed)
            )
        });
        let fault = Fault::in_variable(name, format!("`{name}` is set {} times", values.len()))
            .only(Severity::Note, !first_wins && !breaks_script);
        let fault = if first_wins {
            fault.effect("the process gets the first value, where Docker gives it the last")
        } else {
            fault
        };
        (!earlier.is_empty()).then(|| {
            fault.fix(
                format!("keep the last value of `{name}`"),
                [Edit::SetVariable(name.into(), last.into())],
            )
        })
    };
    env.variables().into_iter().filter_map(fault).collect()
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
