use crate::analysis::context::Context;
use crate::analysis::startup::env_damage::{Damage, damage};
use crate::cluster::runtime::Affects;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-value-executed",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Values),
    summary: "The runtime runs a command that is part of a value",
    docs: "\
A value with `$(…)` is run at every start, as the user, and `--no-eval` does not stop it. Docker passes it as
text.

`fix` moves the variable out of Env into a script that sets it byte for byte. Docker does not read that script,
so under Docker the repaired archive lacks the variable.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let env = &context.image.env;
    let mut faults = Vec::new();
    for (name, value) in env.variables() {
        if env.is_in_config(name) && damage(name, value) == Some(Damage::Executed) {
            faults.push(fault(name, value));
        }
    }
    faults
}

fn fault(name: &str, value: &str) -> Fault {
    let message = format!("the value of `{name}` holds a command: {value}");
    let edit = Edit::KeepExact {
        name: name.into(),
        remove_from_config: true,
    };
    Fault::in_variable(name, message)
        .affects(Affects::ESCAPES_TWICE)
        .effect("the command runs at every start, and your program gets its output")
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
    fn shows_the_command() {
        Case::new()
            .env(&["MAKEFLAGS=-j$(nproc)"])
            .hits(&RULE, Error, "$(nproc)");
        Case::new().env(&["A=$x (y)"]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
