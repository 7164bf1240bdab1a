use crate::analysis::context::Context;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-reserved-name",
    severity: Severity::Warning,
    reads: Reads::Config,
    phase: Phase::Names,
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

const READ_ONLY: [&str; 7] = [
    "UID",
    "GID",
    "EUID",
    "APPTAINER_NAME",
    "APPTAINER_CONTAINER",
    "SINGULARITY_NAME",
    "SINGULARITY_CONTAINER",
];
const REPLACED: [&str; 6] = ["PPID", "LINENO", "OPTIND", "DIRSTACK", "IFS", "PWD"];
/// What `useradd` or a base image leaves in a home folder.
const SKELETON: [&str; 8] = [
    ".bashrc",
    ".profile",
    ".bash_profile",
    ".bash_logout",
    ".cshrc",
    ".tcshrc",
    ".wget-hsts",
    ".cache",
];

fn check(context: &Context) -> Vec<Fault> {
    let fault = |(name, value): (&str, &str)| {
        let fault = Fault::in_variable(name, format!("the runtime owns the variable `{name}`"));
        Some(match name {
            "SINGULARITY_APPNAME"
                if value.is_empty()
                    || context.rootfs.is_directory(format!("/scif/apps/{value}")) =>
            {
                return None;
            }
            "SINGULARITY_APPNAME" => fault
                .severity(Severity::Error)
                .effect("every start fails with \"Could not locate the container application\"")
                .drop_variable(),
            _ if READ_ONLY.contains(&name) => fault
                .effect("every start prints \"readonly variable\", and the value is lost")
                .drop_variable(),
            _ if REPLACED.contains(&name) => fault
                .effect("the value is silently replaced or lost")
                .drop_variable(),
            "PS1" => fault
                .severity(Severity::Note)
                .effect("older runtimes replace it")
                .drop_variable()
                .on_request(true),
            "PROMPT_COMMAND" => fault
                .severity(Severity::Note)
                .effect("the runtime appends its own text"),
            "e" | "key" => fault
                .effect("the launcher overwrites it")
                .advice(format!("give it another name with --rename-env {name}=NEW")),
            "HOME" => home(context, value),
            _ => return None,
        })
    };
    context
        .image
        .env
        .variables()
        .into_iter()
        .filter_map(fault)
        .collect()
}

fn home(context: &Context, folder: &str) -> Fault {
    let files: Vec<_> = context
        .rootfs
        .names_in(folder)
        .filter(|name| !SKELETON.contains(&&**name))
        .collect();
    let fault = Fault::in_variable(
        "HOME",
        format!("HOME={folder} is ignored: the container gets the caller's home"),
    );
    if files.is_empty() || folder == "/" {
        return fault.severity(Severity::Note);
    }
    fault
        .effect(format!(
            "programs will not find {} through `~`",
            list(files, 3)
        ))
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
