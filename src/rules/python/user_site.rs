use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::home::home_under_docker;
use crate::analysis::startup::variable::Variable;
use crate::image::identity::{ADDED_LABEL_PREFIX, REPAIRS_LABEL};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-user-site",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "Python's per-user packages come from the host",
    docs: "\
The caller's home is mounted, so packages in `~/.local` are imported before the image's own, even with `--cleanenv`.
What `pip install --user` put in the image's home is not found at all, which is a warning. `fix` sets
`PYTHONUSERBASE`: to the image's own `.local` if that has packages, and else to a folder that does not exist. To use
your own for one job, run with `--env PYTHONUSERBASE=$HOME/.local`.

`PYTHONNOUSERSITE` is no cure, because Red Hat's Python then ignores all of `/usr/local` too. Where it hides packages
there, that is a warning. `fix` drops it by default if an earlier sifready set it or added packages, and else on request.",
    check,
};

const VARIABLE: &str = "PYTHONUSERBASE";
const SWITCH: &str = "PYTHONNOUSERSITE";
/// A folder that no image has, and that no home is mounted on.
const NOWHERE: &str = "/.singularity.d/no-user-site";

fn check(context: &Context) -> Vec<Fault> {
    let mut pythons: Vec<&Python> = Python::all(context).iter().collect();
    pythons.retain(|python| python.interpreter.is_some() && !python.is_isolated);
    let is_set = |name| {
        Environment::of(context)
            .get(name)
            .is_some_and(|value| !value.is_empty())
    };
    if is_set(SWITCH) {
        return Vec::from_iter(
            pythons
                .iter()
                .find_map(|python| hidden_by_the_switch(context, python)),
        );
    }
    if pythons.is_empty() || is_set(VARIABLE) {
        return Vec::new();
    }

    let in_the_image = pythons
        .iter()
        .find_map(|python| packages_in_the_images_home(context, python));
    vec![in_the_image.unwrap_or_else(|| {
        let fault = Fault::new(
            VARIABLE,
            "packages in the host's ~/.local are imported before the image's",
        );
        fault.fix(
            format!("keep the host's ~/.local out, with {VARIABLE}"),
            [Edit::Override(VARIABLE.into(), NOWHERE.into())],
        )
    })]
}

fn packages_in_the_images_home(context: &Context, python: &Python) -> Option<Fault> {
    let user_base = Path::new(&home_under_docker(context.image)).join(".local");
    let site = python
        .user_site_in(context.rootfs, &user_base)
        .filter(|site| !python.sites.contains(site))?;
    let user_base = user_base.display().to_string();
    let fault = Fault::in_file(
        &site,
        format!(
            "the packages in {} are found only through the image's HOME",
            site.display()
        ),
    )
    .severity(Severity::Warning)
    .effect("importing them fails with ModuleNotFoundError")
    .fix(
        format!("set {VARIABLE}={user_base}"),
        [Edit::Override(VARIABLE.into(), user_base)],
    );
    Some(fault)
}

fn hidden_by_the_switch(context: &Context, python: &Python) -> Option<Fault> {
    let site = python
        .hidden_sites
        .iter()
        .find(|site| context.rootfs.names_in(site).next().is_some())?;
    let variable = Variable::all(context)
        .iter()
        .find(|variable| variable.name == SWITCH)?;

    let labels = context.image.labels();
    let repairs = labels
        .get(REPAIRS_LABEL)
        .and_then(|rules| rules.as_str())
        .unwrap_or_default();
    let has_additions = !context.image.added.is_empty()
        || labels
            .keys()
            .any(|name| name.starts_with(ADDED_LABEL_PREFIX));
    let fault = Fault::about(
        variable,
        format!(
            "{SWITCH} hides the packages in {} from Red Hat's Python",
            site.display()
        ),
    )
    .severity(Severity::Warning)
    .effect("importing them fails with ModuleNotFoundError")
    .drop_everywhere(variable)
    .opt_in_if(!repairs.contains(RULE.id) && !has_additions);
    Some(fault)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn both_directions() {
        Case::new().python().hits(&RULE, Note, "~/.local");
        let own = Case::new()
            .python()
            .files(Tar::new().file("root/.local/lib/python3.11/site-packages/a.py", ""));
        own.hits(&RULE, Warning, "ModuleNotFoundError");
        assert_eq!(
            own.safely_fixed(&RULE).env.get(VARIABLE),
            Some("/root/.local")
        );
        Case::new()
            .python()
            .env(&["PYTHONNOUSERSITE=1"])
            .spares(&RULE);
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn red_hats_python_loses_usr_local_without_a_user_site() {
        let case = || {
            Case::new()
                .python()
                .package(Dist::new("a", "1"))
                .env(&["PYTHONNOUSERSITE=1"])
        };
        case()
            .files(Tar::new().file("etc/redhat-release", ""))
            .hits(&RULE, Warning, "hides the packages in /usr/local");
        case().spares(&RULE);
        assert_snapshot(&RULE);
    }
}
