use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::mounts::{Location, Mounts};
use crate::analysis::python::packages::Package;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::variable::Variable;
use crate::analysis::workload::Workflow;
use crate::analysis::writes::table::{CacheVariables, TABLE};
use crate::analysis::writes::tools::holds_a_file;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "write-cache",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "A cache lies in the read-only image",
    docs: "\
Variables such as `TRITON_CACHE_DIR`, `HF_HOME` and `JULIA_DEPOT_PATH` that point into the image make the first
download or compilation fail. `fix` drops the variable, so that the cache goes to the home folder; a Julia depot stays,
behind one that can be written. That waits for a request where the variable names an empty top folder such as `/data`,
since users may bind their own there. To keep the old place, run with `--env NAME=FOLDER`. A cache that is already filled may be all that the job needs, so it is a note and stays. That does not hold for Julia.

Nextflow mounts no home folder. With `--workflow nextflow`, packages that keep their cache there are found too, and
the repair moves each cache to the task's own folder.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let environment = Environment::of(context);
    let mut faults = Vec::new();
    for cache in &TABLE.cache {
        for name in &cache.names {
            faults.extend(
                environment
                    .get(name)
                    .and_then(|value| in_the_image(context, cache, name, value)),
            );
        }
        let is_set = |name: &String| environment.get(name).is_some_and(|value| !value.is_empty());
        if !has_home(context) && !cache.names.iter().any(is_set) {
            faults.extend(without_a_home(context, cache));
        }
    }
    faults
}

fn has_home(context: &Context) -> bool {
    context.workload.workflow != Some(Workflow::Nextflow)
}

fn in_the_image(
    context: &Context,
    cache: &CacheVariables,
    name: &str,
    value: &str,
) -> Option<Fault> {
    let folder = if cache.is_a_list {
        value.split(':').next()?
    } else {
        value
    };
    let location = Mounts::of(context).location(Path::new(folder));
    if location == Location::Host {
        return None;
    }
    // Julia writes to its first depot however full that is.
    let is_filled = !cache.is_a_list && holds_a_file(context.rootfs, Path::new(folder));
    // `write-by-tool` reports a store that can neither move nor be read as it is.
    if is_filled && cache.is_locked {
        return None;
    }
    let fault = if is_filled {
        Fault::in_variable(
            name,
            format!("{name} names {folder}, a filled cache that cannot take anything new"),
        )
        .severity(Severity::Note)
    } else {
        Fault::in_variable(
            name,
            format!("{name} names {folder}, in the read-only image"),
        )
        .severity(cache.without)
        .effect(&cache.effect)
    };
    let fault = fault.advice(format!(
        "run with --env {name}=FOLDER, naming a folder of the host"
    ));
    if is_filled {
        return Some(fault);
    }
    let fault = if cache.is_a_list {
        set(fault, name, format!("{}:{value}", writable_depot(context)))
    } else if has_home(context) {
        fault.drop_everywhere(
            Variable::all(context)
                .iter()
                .find(|variable| variable.name == name)?,
        )
    } else {
        set(fault, name, in_the_tasks_folder(name))
    };
    let may_be_bound = location == Location::MountPoint && context.workload.workflow.is_none();
    Some(fault.opt_in_if(may_be_bound))
}

/// A first depot for Julia. It is not `~/.julia`, whose environments would hide the image's.
pub(super) fn writable_depot(context: &Context) -> &'static str {
    if has_home(context) {
        "~/.cache/container-julia"
    } else {
        ".cache/container-julia"
    }
}

fn without_a_home(context: &Context, cache: &CacheVariables) -> Option<Fault> {
    let user = user_of(context, cache)?;
    let name = cache.names.first()?;
    let message = format!(
        "{user} has nowhere to keep its cache: {name} is not set, and Nextflow mounts no home"
    );
    let fault = Fault::new(name, message)
        .severity(cache.without)
        .effect(&cache.effect);
    Some(set(fault, name, in_the_tasks_folder(name)))
}

/// Names a package or library of the image that keeps this cache.
fn user_of(context: &Context, cache: &CacheVariables) -> Option<String> {
    let index = Index::of(context);
    let package = Package::all(context)
        .iter()
        .find(|package| cache.packages.contains(&package.name) && package.python().is_some());
    let r_package = || {
        cache
            .r_packages
            .iter()
            .find(|name| index.has_r_package(name))
    };
    let library = || {
        cache
            .libraries
            .iter()
            .find(|name| index.libraries.keys().any(|file| file.starts_with(*name)))
    };
    package
        .map(Package::title)
        .or_else(|| r_package().or_else(library).cloned())
}

/// A fixed folder under `/tmp` would belong to whichever user of a node came first.
fn in_the_tasks_folder(variable: &str) -> String {
    let tool = variable.split('_').next().unwrap_or(variable);
    format!(".cache/{}", tool.to_lowercase())
}

fn set(fault: Fault, name: &str, value: String) -> Fault {
    fault.fix(
        format!("set {name}={value}"),
        [Edit::Override(name.into(), value)],
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_an_empty_cache_in_the_image_is_a_warning() {
        let case = |variable| {
            Case::new()
                .files(Tar::new().file("opt/models/weights", "x"))
                .env(&[variable])
        };
        case("TRITON_CACHE_DIR=/opt/cache").hits(&RULE, Warning, "drop `TRITON_CACHE_DIR`");
        case("HF_HOME=/opt/models").hits(&RULE, Note, "filled");
        case("JULIA_DEPOT_PATH=/opt/julia:").hits(
            &RULE,
            Warning,
            "=~/.cache/container-julia:/opt/julia:",
        );
        for elsewhere in [
            "HF_HOME=/tmp/hf",
            "HF_HOME=hf",
            "HF_HOME=/scratch/hf",
            "JULIA_DEPOT_PATH=:/opt/julia",
        ] {
            case(elsewhere).spares(&RULE);
        }
        assert!(
            !case("HF_HOME=/opt/cache")
                .safely_fixed(&RULE)
                .env
                .has("HF_HOME")
        );
        assert!(
            case("HF_HOME=/data/hf")
                .safely_fixed(&RULE)
                .env
                .has("HF_HOME")
        );
        case("HF_HOME=/data/hf")
            .site("binds = ['/data']")
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn nextflow_mounts_no_home() {
        let numba = || Case::new().python().package(Dist::new("numba", "0.60.0"));
        numba()
            .workflow("nextflow")
            .hits(&RULE, Warning, "set NUMBA_CACHE_DIR=.cache/numba");
        numba()
            .workflow("nextflow")
            .env(&["NUMBA_CACHE_DIR=/tmp"])
            .spares(&RULE);
        numba().workflow("snakemake").spares(&RULE);
        numba().spares(&RULE);
        assert_snapshot(&RULE);
    }
}
