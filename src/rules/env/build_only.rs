use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::references::References;
use crate::analysis::startup::variable::Variable;
use crate::common::globs::Globs;
use crate::common::table::table;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-build-only",
    severity: Severity::Note,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Names),
    summary: "Variables that served only the image's build",
    docs: "\
They come from a curated list with a reason for each, in `src/data/build_only.toml`, and from `build_only_env`
in a site's profile. Nothing is dropped by a pattern such as `XLA_*`: `XLA_FLAGS`, `ROCM_PATH` and `CC` stay. So
does any variable that the command, a start-up script or another value refers to, and any that `--keep-env`
names.

Most are harmless. A build proxy is a warning, because it replaces the cluster's own.",
    check,
};

#[derive(Deserialize)]
struct Table {
    group: Vec<Group>,
}

/// Variables that serve only a build, all for one reason.
#[derive(Deserialize)]
struct Group {
    names: Globs,
    reason: String,
    #[serde(default)]
    overrides_host: bool,
}

static GROUPS: LazyLock<Vec<Group>> = table!("build_only.toml", |table: Table| table.group);

/// A limit for `list` that leaves no name out.
const EVERY_NAME: usize = usize::MAX - 1;

/// A variable of the image that the table or the site's policy lists.
struct Listed<'a> {
    variable: &'a Variable,
    reason: &'static str,
    overrides_host: bool,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut harmless = Vec::new();
    let mut proxies = Vec::new();
    for variable in Variable::droppable(context) {
        let Some(listed) = look_up(context, variable) else {
            continue;
        };
        // Keep a variable that start-up refers to, or that cannot be edited.
        // A file that is sourced serves the running container, whatever it sets.
        if References::of(context).contains(&variable.name) || variable.why_it_stays().is_some() {
            continue;
        }
        if listed.overrides_host {
            proxies.push(listed);
        } else {
            harmless.push(listed);
        }
    }

    let mut faults = Vec::new();
    faults.extend(fault(&harmless));
    if let Some(fault) = fault(&proxies) {
        let effect =
            "downloads go to the proxy of the machine that built the image, not to the cluster's";
        faults.push(fault.severity(Severity::Warning).effect(effect));
    }
    faults
}

/// Looks a variable up in the table, and then in the site's policy.
fn look_up<'a>(context: &Context, variable: &'a Variable) -> Option<Listed<'a>> {
    let name = &variable.name;
    if let Some(group) = GROUPS.iter().find(|group| group.names.matches(name)) {
        return Some(Listed {
            variable,
            reason: &group.reason,
            overrides_host: group.overrides_host,
        });
    }
    if context.site.policy.build_only_env.matches(name) {
        return Some(Listed {
            variable,
            reason: "the site's policy lists it",
            overrides_host: false,
        });
    }
    None
}

/// Makes one fault for all the variables, or returns `None` if there are none.
fn fault(variables: &[Listed]) -> Option<Fault> {
    let names: Vec<&str> = variables
        .iter()
        .map(|listed| listed.variable.name.as_str())
        .collect();
    let first = names.first()?;
    let message = format!("only the image's build had a use for {}", list(&names, 4));
    let reasons = variables
        .iter()
        .map(|listed| format!("{}: {}", listed.variable.name, listed.reason));
    let edits = variables
        .iter()
        .flat_map(|listed| Edit::dropping(listed.variable));
    let fault = Fault::in_variable(first, message)
        .details(reasons)
        .fix(format!("drop {}", list(&names, EVERY_NAME)), edits);
    Some(fault)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn drops_the_listed_and_keeps_their_neighbours() {
        Case::new()
            .env(&["XLA_BRANCH=main", "DEBIAN_FRONTEND=noninteractive"])
            .hits(&RULE, Note, "XLA_BRANCH and DEBIAN_FRONTEND");
        Case::new()
            .env(&["https_proxy=http://builder:3128"])
            .hits(&RULE, Warning, "https_proxy");
        Case::new()
            .env(&["MINE=1"])
            .site("policy.build_only_env = ['MINE']")
            .hits(&RULE, Note, "policy");
        Case::new()
            .env(&[
                "XLA_FLAGS=-x",
                "ROCM_PATH=/opt",
                "CC=gcc",
                "CUDA_VERSION=12.4",
                "CUDA_DRIVER_VERSION=550",
            ])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn keeps_what_start_up_reads() {
        let files = Tar::new()
            .program(
                "entry.sh",
                "#!/bin/sh\n. /etc/setup.sh\nexec python3 /app/main.py\n",
            )
            .file(
                "etc/setup.sh",
                "cd $XLA_CLONE_DIR # not XLA_REPO\n# XLA_REPO\n",
            )
            .file("app/main.py", "os.environ['XLA_BRANCH']");
        let case = |entry| {
            Case::new()
                .files(files.clone())
                .config("Entrypoint", json!(["/entry.sh"]))
                .env(&[entry])
        };
        case("XLA_CLONE_DIR=/x").spares(&RULE);
        case("XLA_BRANCH=main").spares(&RULE);
        case("DEBIAN_FRONTEND=x").hits(&RULE, Note, "DEBIAN_FRONTEND");
        assert_snapshot(&RULE);
    }
}
