use crate::analysis::context::Context;
use crate::analysis::startup::env_damage::{Damage, damage};
use crate::cluster::runtime::Affects;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-value-damaged",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Values),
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
    let mut faults = Vec::new();
    for (name, value) in env.variables() {
        if !env.is_in_config(name) {
            continue;
        }
        let exact_value = env.exact_value(name);
        if exact_value.is_some_and(|exact| exact != value) {
            faults.push(overridden_by_earlier_repair(name, value));
            continue;
        }
        match damage(name, value) {
            Some(Damage::Fatal(cause)) => {
                let effect = "the container may start with none of its variables, PATH included";
                let remove_from_config = true;
                faults.push(damaged(name, cause, remove_from_config).effect(effect));
            }
            Some(Damage::Altered(cause)) if exact_value.is_none() => {
                let effect = "your program gets a different value than under Docker";
                let remove_from_config = false;
                faults.push(damaged(name, cause, remove_from_config).effect(effect));
            }
            _ => {}
        }
    }
    faults
}

fn overridden_by_earlier_repair(name: &str, value: &str) -> Fault {
    let message = format!("a script from an earlier repair overrides the new value of `{name}`");
    Fault::in_variable(name, message).fix(
        format!("take `{name}` out of that script"),
        [Edit::SetVariable(name.into(), value.into())],
    )
}

fn damaged(name: &str, cause: &str, remove_from_config: bool) -> Fault {
    let edit = Edit::KeepExact {
        name: name.into(),
        remove_from_config,
    };
    Fault::in_variable(name, format!("the value of `{name}` holds {cause}"))
        .affects(Affects::ESCAPES_TWICE)
        .fix(
            format!("keep the exact value of `{name}`, by setting it from a script"),
            [edit],
        )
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
                .hits(&RULE, Error, "a different value");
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
        assert_eq!(env.entries().count(), 2);
        assert_eq!(env.exact().count(), 2);
        assert_eq!(env.get("B"), Some("`"));
    }
}
