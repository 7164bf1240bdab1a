use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::variable::Variable;
use crate::common::table::{Names, table};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-reserved-name",
    severity: Severity::Warning,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Names),
    summary: "The shell or the runtime owns a variable's name",
    docs: "\
The script that sets Env runs in the runtime's own shell, which keeps some names for itself. `UID`, `GID` and
`APPTAINER_NAME` print `readonly variable` at every start, `SINGULARITY_APPNAME` stops the container, and names
such as `IFS` and `PWD` are silently replaced. `fix` drops them.

`e` and `key` are overwritten by the launcher and need another name. `HOME` is always the caller's, which
matters if the image keeps files in its own. Other names that begin with `APPTAINER_` or `SINGULARITY_` are
fine.",
    check,
};

const READ_ONLY_EFFECT: &str = "every start prints \"readonly variable\", and the value is lost";

/// The names that are treated alike. The others have an arm each in `fault`.
#[derive(Deserialize)]
struct Table {
    read_only: Names,
    replaced: Names,
    home_skeleton: Names,
}

static TABLE: LazyLock<Table> = table!("reserved_variables.toml");

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, value) in context.image.env.variables() {
        faults.extend(fault(context, name, value));
    }
    for variable in Variable::all(context) {
        if !variable.exports.is_empty() && !context.image.env.has(&variable.name) {
            faults.extend(fault_in_a_script(variable));
        }
    }
    faults
}

/// Returns the fault of a reserved name that a script sets.
/// A script may set HOME and the shell's own variables, so only the read-only names, `e` and `key` count.
fn fault_in_a_script(variable: &Variable) -> Option<Fault> {
    let name = variable.name.as_str();
    let reserved = Fault::about(
        variable,
        format!("the runtime keeps the variable `{name}` for itself"),
    );
    match name {
        "e" | "key" => Some(overwritten(reserved, name)),
        _ if TABLE.read_only.contains(name) => {
            Some(reserved.effect(READ_ONLY_EFFECT).drop_everywhere(variable))
        }
        _ => None,
    }
}

fn overwritten(reserved: Fault, name: &str) -> Fault {
    reserved
        .effect("the runtime overwrites it at every start")
        .advice(format!("give it another name with --rename-env {name}=NEW"))
}

/// Returns the fault of a reserved name in Env, or `None` for any other name.
fn fault(context: &Context, name: &str, value: &str) -> Option<Fault> {
    let reserved = Fault::in_variable(
        name,
        format!("the runtime keeps the variable `{name}` for itself"),
    );
    let fault = match name {
        "SINGULARITY_APPNAME" if is_missing_app(context, value) => reserved
            .severity(Severity::Error)
            .effect("every start fails with \"Could not locate the container application\"")
            .drop_variable(),
        _ if TABLE.read_only.contains(name) => reserved.effect(READ_ONLY_EFFECT).drop_variable(),
        _ if TABLE.replaced.contains(name) => reserved
            .effect("the value is silently replaced or lost")
            .drop_variable(),
        "PS1" => reserved
            .severity(Severity::Note)
            .effect("older runtimes replace it")
            .drop_variable()
            .opt_in_if(true),
        "PROMPT_COMMAND" => reserved
            .severity(Severity::Note)
            .effect("the runtime appends its own text"),
        "e" | "key" => overwritten(reserved, name),
        "HOME" => ignored_home(context, value),
        _ => return None,
    };
    Some(fault)
}

fn is_missing_app(context: &Context, app: &str) -> bool {
    !app.is_empty() && !context.rootfs.is_directory(format!("/scif/apps/{app}"))
}

/// Makes the fault of a HOME that the runtime ignores.
/// It is a note unless the image keeps files of its own in that home.
fn ignored_home(context: &Context, home: &str) -> Fault {
    let message = format!("HOME={home} is ignored: the container gets your own home folder");
    let fault = Fault::in_variable("HOME", message);
    let own_files: Vec<_> = context
        .rootfs
        .names_in(home)
        .filter(|name| !TABLE.home_skeleton.contains(&**name))
        .collect();
    if own_files.is_empty() || home == "/" {
        return fault.severity(Severity::Note);
    }
    let own_files = list(own_files, 3);
    fault
        .effect(format!("programs will not find {own_files} through `~`"))
        .advice("name those files by a variable of their own")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn each_name_gets_its_own_weight() {
        Case::new()
            .env(&["UID=1000"])
            .hits(&RULE, Warning, "readonly");
        Case::new()
            .env(&["SINGULARITY_APPNAME=foo"])
            .hits(&RULE, Error, "Could not locate");
        Case::new()
            .env(&["key=1"])
            .hits(&RULE, Warning, "--rename-env");
        Case::new()
            .env(&["HOME=/opt/x"])
            .files(Tar::new().file("opt/x/.julia/a", ""))
            .hits(&RULE, Warning, ".julia");
        Case::new()
            .env(&["HOME=/root"])
            .files(Tar::new().file("root/.bashrc", ""))
            .hits(&RULE, Note, "HOME");
        Case::new()
            .env(&[
                "APPTAINER_BIND=/x",
                "SINGULARITY_VERSION=3",
                "RANDOM=1",
                "BASH_ENV=/x",
            ])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
