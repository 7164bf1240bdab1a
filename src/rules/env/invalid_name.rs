use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::common::text::count;
use crate::formats::shell::name::is_valid_name;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-invalid-name",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Names),
    summary: "A variable has a name that a shell does not allow",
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

    let mut faults = Vec::new();
    for name in env.names() {
        if is_valid_name(name) {
            continue;
        }
        let message = format!("`{name}` is not a variable name");
        let fault = Fault::in_variable(name, message).drop_variable();
        let fault = if is_dropped_quietly {
            fault
                .severity(Severity::Warning)
                .effect("the cluster's runtime silently drops the variable")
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
        faults.push(offer_rewrite(context, name, fault));
    }
    faults
}

/// Whether the shell parses a name such as `CXX+` or `A[0]` as an assignment. Only that entry is then lost.
fn is_assignment_syntax(name: &str) -> bool {
    if let Some(appended_to) = name.strip_suffix('+') {
        return is_valid_name(appended_to);
    }
    let Some((array, index)) = name.strip_suffix(']').and_then(|rest| rest.split_once('[')) else {
        return false;
    };
    is_valid_name(array) && index.parse::<u32>().is_ok()
}

/// Offers to rewrite an entry `NAME:value` as `NAME=value`, if that name is free.
/// On request, this repair replaces the dropping.
fn offer_rewrite(context: &Context, name: &str, fault: Fault) -> Fault {
    let env = &context.image.env;
    let Some(entry) = env.entries_named(name).next_back() else {
        return fault;
    };
    let raw = entry.raw();
    let Some((meant, value)) = raw.split_once(':') else {
        return fault;
    };
    if !is_valid_name(meant) || env.has(meant) {
        return fault;
    }
    if !context.repairs.opts_into(RULE.id) {
        return fault.advice(format!(
            "to set {meant} to that value instead, pass --apply {}",
            RULE.id
        ));
    }
    let edits = [
        Edit::DropVariable(name.into()),
        Edit::SetVariable(meant.into(), value.trim_start().into()),
    ];
    fault.opt_in_fix(format!("rewrite `{name}` to set {meant}"), edits)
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
            .hits(&RULE, Warning, "silently drops");
        Case::new().env(&["_a1=x:y"]).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn rewrites_only_a_free_name() {
        let fixed = Case::new().env(&["A:/x=y", "B:1", "B=2"]).fixed(&RULE);
        assert_eq!(fixed.env.get("A"), Some("/x=y"));
        assert_eq!(fixed.env.get("B"), Some("2"));
        assert_eq!(fixed.env.names().len(), 3);
    }
}
