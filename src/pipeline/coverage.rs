//! What a verdict is a promise about, and what it is not.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::context::Context;
use crate::analysis::java::JavaRuntime;
use crate::analysis::programs::Program;
use crate::analysis::python::imports::Imports;
use crate::analysis::python::packages::Package;
use crate::analysis::r;
use crate::analysis::startup::apps::{App, MOST_APPS};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::Startup;
use crate::analysis::tried::{Subject, Tried};
use crate::common::text::{count, list};
use crate::model::report::Coverage;
use crate::rules::catalogue;
use crate::rules::engine::Engine;

/// The rule for whose sake programs and packages are loaded.
const LOADER_RULE: &str = "loader-missing-library";

/// Lists what was checked in an image and what was not.
pub fn coverage(context: &Context, engine: &Engine) -> Coverage {
    let mut coverage = Coverage::default();
    if context.image.is_wheels() {
        coverage.covered.push(format!(
            "the compiled code of {}",
            count(Package::all(context).len(), "wheel")
        ));
        coverage.not_covered.push("their Python code".into());
    } else if context.image.source.is_config_only() {
        coverage.covered.push("the image's settings".into());
        coverage.not_covered.push("the files".into());
    } else {
        coverage.covered.push("the image's settings".into());
        if engine.runs(LOADER_RULE) {
            coverage.covered.extend(what_is_loaded(context));
        }
        coverage.not_covered.extend(what_is_not_read(context));
        if let Some(tried) = context.provided::<Tried>() {
            add_what_was_tried(context, tried, &mut coverage);
        }
    }
    let rules_off = catalogue::ids()
        .into_iter()
        .filter(|id| !engine.runs(id))
        .count();
    if rules_off > 0 {
        coverage
            .not_covered
            .push(format!("{} turned off", count(rules_off, "rule")));
    }
    coverage
}

/// Says what `--run` has run, and what it could not.
fn add_what_was_tried(context: &Context, tried: &Tried, coverage: &mut Coverage) {
    let (mut imports, mut programs) = (0, 0);
    let mut by_need: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (subject, attempt) in &tried.attempts {
        match (attempt.needs(context), subject) {
            (Some(need), _) => by_need
                .entry(need)
                .or_default()
                .push(subject.title(context)),
            (None, Subject::Package(_) | Subject::Command(_)) => imports += 1,
            (None, _) => programs += 1,
        }
    }
    if imports + programs > 0 {
        let network = if tried.had_network {
            ", with this machine's network"
        } else {
            ""
        };
        let mut parts = Vec::new();
        if imports > 0 {
            parts.push(count(imports, "real import"));
        }
        if programs > 0 {
            parts.push(format!("the libraries of {}", count(programs, "program")));
        }
        coverage.covered.push(format!(
            "{} under {}{network}",
            parts.join(" and "),
            tried.runtime
        ));
    }
    coverage.not_covered.extend(tried.left_out.iter().cloned());
    for (need, titles) in by_need {
        coverage.not_covered.push(format!(
            "a real try of {}, which would need {need}",
            list(titles, 3)
        ));
    }
}

fn what_is_loaded(context: &Context) -> Vec<String> {
    let mut parts = Vec::new();
    if Startup::of(context)
        .invocations
        .iter()
        .any(|start| start.is_job)
    {
        parts.push("the command".into());
    }
    let r_packages = r::Installation::all(context)
        .iter()
        .map(|r| r.packages.len());
    let counts = [
        (Program::all(context).len(), "program"),
        (Package::all(context).len(), "Python package"),
        (r_packages.sum(), "compiled R package"),
        (JavaRuntime::all(context).len(), "Java runtime"),
    ];
    for (number, noun) in counts {
        if number > 0 {
            parts.push(count(number, noun));
        }
    }
    let pythons = Imports::of(context).pythons.iter();
    let modules: usize = pythons.map(|python| python.observed.modules_read).sum();
    if modules > 0 {
        parts.push(format!("the imports of {}", count(modules, "module")));
    }
    parts
}

fn what_is_not_read(context: &Context) -> Vec<String> {
    let mut parts = vec!["what the code does once it runs".to_owned()];
    let job = &context.workload.commands;
    if job.is_empty() {
        parts.push("your job's command (see --command)".into());
    }
    if context.is_built_further() {
        parts.push("what %post installs".into());
    }
    let environments = Environment::of(context).with_apps();
    let unfollowed: BTreeSet<_> = environments
        .flat_map(|environment| &environment.unfollowed)
        .collect();
    if !unfollowed.is_empty() {
        let scripts = list(unfollowed, 2);
        parts.push(format!("variables that the code in {scripts} computes"));
    }
    let further_apps = App::all(context.image).len().saturating_sub(MOST_APPS);
    if further_apps > 0 {
        parts.push(format!("the last {}", count(further_apps, "app")));
    }
    parts
}
