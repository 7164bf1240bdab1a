use crate::analysis::context::Context;
use crate::analysis::startup::env_damage::{Damage, damage};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "env-value-damaged",
    severity: Severity::Error,
    reads: Reads::Config,
    phase: Phase::Values,
    summary: "The runtime changes a value on its way to the process",
    docs: "\
The runtimes quote Env twice and unquote it unevenly. `$`, control characters, no-break spaces and doubled
backslashes arrive changed. A backtick or an expansion such as `${server.port}` breaks the whole script, so
every variable is lost. Spaces, quotes, JSON, single backslashes and letters of any script are fine.

`fix` sets the value byte for byte from a script, and `--env` still overrides it. A value that would break the
script also leaves Env, so under Docker the repaired archive lacks it.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let env = &context.image.env;
    let fault = |(name, value): (&str, &str)| {
        let exact = env.exact_value(name);
        if exact.is_some_and(|exact| exact != value) {
            let fault = Fault::in_variable(
                name,
                format!("a script from an earlier repair overrides the new value of `{name}`"),
            );
            return Some(fault.fix(
                format!("take `{name}` out of that script"),
                [Edit::SetVariable(name.into(), value.into())],
            ));
        }
        let (cause, effect, leave_config) = match damage(name, value)? {
            Damage::Fatal(cause) => (
                cause,
                "the container may start with none of its variables, PATH included",
                true,
            ),
            Damage::Altered(cause) if exact.is_none() => (
                cause,
                "the process gets another value than under Docker",
                false,
            ),
            _ => return None,
        };
        let fault = Fault::in_variable(name, format!("the value of `{name}` holds {cause}"))
            .affects(Affects::ESCAPES_TWICE)
            .effect(effect);
        Some(fault.fix(
            format!("set `{name}` byte for byte from a script"),
            [Edit::KeepExact {
                name: name.into(),
                leave_config,
            }],
        ))
    };
    env.variables()
        .into_iter()
        .filter(|(name, _)| env.is_in_config(name))
        .filter_map(fault)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn tells_changed_values_from_fatal_ones() {
        for value in ["a$B", "${B}", "^a$", "a\nb", "a\u{a0}b", r"a\\b", r#"a\"b"#] {
            Case::new()
                .env(&[&format!("A={value}")])
                .hits(&RULE, Error, "another value");
        }
        for value in ["a`b", "${server.port}", "${oops", "${NEED:?set me}"] {
            Case::new()
                .env(&[&format!("A={value}")])
                .hits(&RULE, Error, "none of its variables");
        }
        Case::new()
            .env(&["A=a b  'c' \"d\" {\"e\":{}} caf\u{e9} *;&|!# \\x \\"])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn only_a_fatal_value_leaves_the_config() {
        let env = Case::new().env(&["A=$x", "B=`"]).fixed(&RULE).env;
        assert_eq!(
            (env.entries().count(), env.exact().count(), env.get("B")),
            (2, 2, Some("`"))
        );
    }
}
