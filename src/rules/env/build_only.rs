use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::references::References;
use crate::common::globs::Globs;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-build-only",
    severity: Severity::Note,
    reads: Reads::Config,
    phase: Phase::Names,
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
struct List {
    group: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    names: Vec<String>,
    reason: String,
    #[serde(default)]
    overrides_host: bool,
}

static GROUPS: LazyLock<Vec<(Globs, Group)>> = LazyLock::new(|| {
    let list: List = toml::from_str(include_str!("../../data/build_only.toml"))
        .expect("the built-in list is valid");
    list.group
        .into_iter()
        .map(|group| {
            (
                Globs::parse(&group.names).expect("the built-in patterns are valid"),
                group,
            )
        })
        .collect()
});

fn check(context: &Context) -> Vec<Fault> {
    let mut by_weight: BTreeMap<bool, Vec<(&str, &str)>> = BTreeMap::new();
    for (name, _) in context.droppable_variables() {
        let listed = GROUPS
            .iter()
            .find(|(names, _)| names.matches(name))
            .map(|(_, group)| (group.overrides_host, group.reason.as_str()));
        let by_policy = context
            .site
            .policy
            .build_only_env
            .matches(name)
            .then_some((false, "the site's policy lists it"));
        if let Some((overrides_host, reason)) = listed
            .or(by_policy)
            .filter(|_| !References::of(context).contains(name))
        {
            by_weight
                .entry(overrides_host)
                .or_default()
                .push((name, reason));
        }
    }
    let fault = |(overrides_host, found): (bool, Vec<(&str, &str)>)| {
        let names = || found.iter().map(|(name, _)| *name);
        let fault = Fault::in_variable(
            found[0].0,
            format!("{} served only the build", list(names(), 4)),
        )
        .details(
            found
                .iter()
                .map(|(name, reason)| format!("{name}: {reason}")),
        )
        .fix(
            format!("drop {}", list(names(), usize::MAX - 1)),
            names().map(|name| Edit::DropVariable(name.into())),
        );
        if overrides_host {
            fault
                .severity(Severity::Warning)
                .effect("the builder's proxy replaces the cluster's")
        } else {
            fault
        }
    };
    by_weight.into_iter().map(fault).collect()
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
