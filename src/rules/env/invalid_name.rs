use crate::analysis::context::Context;
use crate::common::text::count;
use crate::formats::shell::name::is_valid_name;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "env-invalid-name",
    severity: Severity::Error,
    reads: Reads::Config,
    phase: Phase::Names,
    summary: "An Env entry's name is not a shell variable name",
    docs: "\
A runtime writes Env into a shell script. Older ones write every entry, so one bad name makes the script fail to
parse: the container prints `invalid var name`, starts with none of the image's variables, and exits 0. Newer
ones drop the entry silently. The version that builds decides, so a SIF from an old runtime stays broken under a
new one.

`fix` drops the entry, since a renamed variable does not reach the program that reads it. With `--apply
env-invalid-name`, an entry of the form `NAME:value` becomes `NAME=value` if that name is free. `--rename-env`
covers the rest.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let env = &context.image.env;
    let is_dropped_quietly = !context.image.source.is_built()
        && Affects::KEEPS_INVALID_NAMES.spares(context.site.runtime.as_ref());
    let variables = count(env.variables().len(), "variable");
    let fault = |name: &str| {
        let fault =
            Fault::in_variable(name, format!("`{name}` is not a variable name")).drop_variable();
        let fault = if is_dropped_quietly {
            fault
                .severity(Severity::Warning)
                .effect("the target's runtime drops the entry without a word")
        } else if is_assignment_syntax(name) {
            fault
                .severity(Severity::Warning)
                .effect("it is not set under that name, and nothing says so")
        } else {
            let effect = format!(
                "the container prints an error such as \"invalid var name\" and starts with none of its {variables}, PATH included"
            );
            fault.affects(Affects::KEEPS_INVALID_NAMES).effect(effect)
        };
        let raw = env
            .entries_named(name)
            .next_back()
            .map(|entry| entry.raw())
            .unwrap_or_default();
        match raw
            .split_once(':')
            .filter(|(meant, _)| is_valid_name(meant) && !env.has(meant))
        {
            Some((meant, value)) if context.repairs.opts_into(RULE.id) => {
                let edits = [
                    Edit::DropVariable(name.into()),
                    Edit::SetVariable(meant.into(), value.trim_start().into()),
                ];
                fault.opt_in_fix(format!("rewrite `{name}` to set {meant}"), edits)
            }
            Some((meant, _)) => fault.advice(format!(
                "to set {meant} to that value instead, pass --apply {}",
                RULE.id
            )),
            None => fault,
        }
    };
    env.names()
        .into_iter()
        .filter(|name| !is_valid_name(name))
        .map(fault)
        .collect()
}

/// `CXX+=` and `A[0]=` parse, so they cost only themselves.
fn is_assignment_syntax(name: &str) -> bool {
    let indexed = name
        .strip_suffix(']')
        .and_then(|rest| rest.split_once('['))
        .filter(|(_, index)| index.parse::<u32>().is_ok());
    name.strip_suffix('+')
        .or(indexed.map(|(array, _)| array))
        .is_some_and(is_valid_name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn finds_every_kind_of_bad_name() {
        for entry in [
            "XLA_CLONE_DIR:/workspace",
            "a.b=1",
            "1A=1",
            "é=1",
            "MY VAR=1",
            "=1",
            "",
        ] {
            Case::new()
                .env(&[entry])
                .hits(&RULE, Error, "none of its 1 variable");
        }
        Case::new().env(&["CXX+=g++"]).hits(&RULE, Warning, "CXX+");
        Case::new()
            .env(&["a.b=1"])
            .site("runtime = 'apptainer-1.3.6'")
            .hits(&RULE, Warning, "drops the entry");
        Case::new().env(&["_a1=x:y"]).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn rewrites_only_a_free_name() {
        let fixed = Case::new().env(&["A:/x=y", "B:1", "B=2"]).fixed(&RULE);
        assert_eq!(
            (
                fixed.env.get("A"),
                fixed.env.get("B"),
                fixed.env.names().len()
            ),
            (Some("/x=y"), Some("2"), 3)
        );
    }
}
