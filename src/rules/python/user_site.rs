use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::lookup::home_of_user;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "python-user-site",
    severity: Severity::Note,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "Python's per-user packages come from the host",
    docs: "\
The caller's home is mounted, so packages in `~/.local` are imported before the image's own, even with
`--cleanenv`. On request, `fix` sets `PYTHONNOUSERSITE=1`.

The reverse is a warning: what `pip install --user` put in the image's home is not found, because HOME is the
caller's. On request, `fix` adds that folder to PYTHONPATH.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let Some(python) = Python::all(context).first() else {
        return Vec::new();
    };
    if python.interpreter.is_none() || python.is_isolated {
        return Vec::new();
    }
    let mut faults = Vec::new();
    faults.extend(packages_in_the_images_home(context, python));
    faults.extend(packages_in_the_hosts_home(context));
    faults
}

fn packages_in_the_images_home(context: &Context, python: &Python) -> Option<Fault> {
    let environment = Environment::of(context);
    let home = environment
        .get("HOME")
        .map_or_else(|| home_of_user(context), str::to_owned);
    let site = format!(
        "{}/.local/lib/python{}/site-packages",
        home.trim_end_matches('/'),
        python.version_text()?
    );
    let is_empty = context.rootfs.names_in(&site).next().is_none();
    let is_found = environment.get("PYTHONUSERBASE").is_some()
        || python.sites.contains(&context.rootfs.canonical(&site)?);
    if is_empty || is_found {
        return None;
    }

    let fault = Fault::in_file(
        &site,
        format!("the packages in {site} are found only through the image's HOME"),
    )
    .severity(Severity::Warning)
    .effect("importing them fails with ModuleNotFoundError")
    .opt_in_fix(
        format!("add {site} to PYTHONPATH"),
        [Edit::append_to_path("PYTHONPATH", &site)],
    );
    Some(fault)
}

fn packages_in_the_hosts_home(context: &Context) -> Option<Fault> {
    let is_set = |name| {
        Environment::of(context)
            .get(name)
            .is_some_and(|value| !value.is_empty())
    };
    // Neither workflow engine mounts the caller's home.
    if context.workload.workflow.is_some() || is_set("PYTHONNOUSERSITE") || is_set("PYTHONUSERBASE")
    {
        return None;
    }
    let fault = Fault::new(
        "PYTHONNOUSERSITE",
        "packages in the host's ~/.local are imported before the image's",
    );
    Some(fault.opt_in_fix(
        "set PYTHONNOUSERSITE=1",
        [Edit::Override("PYTHONNOUSERSITE".into(), "1".into())],
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn both_directions() {
        let shut = || Case::new().python().env(&["PYTHONNOUSERSITE=1"]);
        Case::new().python().hits(&RULE, Note, "~/.local");
        shut()
            .files(Tar::new().file("root/.local/lib/python3.11/site-packages/a.py", ""))
            .hits(&RULE, Warning, "ModuleNotFoundError");
        shut().spares(&RULE);
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }
}
