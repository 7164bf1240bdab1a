use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::home_of_user;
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
    let Some(python) = Python::all(context)
        .first()
        .filter(|python| python.interpreter.is_some() && !python.is_isolated)
    else {
        return Vec::new();
    };
    let (environment, mut faults) = (Environment::of(context), Vec::new());
    let home = environment
        .get("HOME")
        .map_or_else(|| home_of_user(context), str::to_owned);
    let own = format!(
        "{}/.local/lib/python{}/site-packages",
        home.trim_end_matches('/'),
        python.version_text().unwrap_or_default()
    );
    let is_found = environment.get("PYTHONUSERBASE").is_some()
        || context
            .rootfs
            .canonical(&own)
            .is_some_and(|real| python.sites.contains(&real));
    if context.rootfs.names_in(&own).next().is_some() && !is_found {
        let path = context
            .image
            .env
            .get("PYTHONPATH")
            .filter(|path| !path.is_empty())
            .map_or(own.clone(), |path| format!("{path}:{own}"));
        let fault = Fault::in_file(
            &own,
            format!("the packages in {own} are found only through the image's HOME"),
        )
        .severity(Severity::Warning);
        faults.push(
            fault
                .effect("importing them fails with ModuleNotFoundError")
                .opt_in_fix(
                    format!("add {own} to PYTHONPATH"),
                    [Edit::SetVariable("PYTHONPATH".into(), path)],
                ),
        );
    }
    if ["PYTHONNOUSERSITE", "PYTHONUSERBASE"]
        .iter()
        .all(|name| environment.get(name).is_none_or(str::is_empty))
    {
        let fault = Fault::new(
            "PYTHONNOUSERSITE",
            "packages in the host's ~/.local are imported before the image's",
        );
        faults.push(fault.opt_in_fix(
            "set PYTHONNOUSERSITE=1",
            [Edit::SetVariable("PYTHONNOUSERSITE".into(), "1".into())],
        ));
    }
    faults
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
