use std::collections::BTreeMap;

use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::jax::plugin_family;
use crate::analysis::python::packages::Package;
use crate::analysis::python::requirements::unmet;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "python-unmet-requirement",
    severity: Severity::Warning,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "An installed package lacks one that it requires",
    docs: "\
This is what `pip check` reports, with markers evaluated for the image's Python. It is a warning because many
images work in spite of it. An install does not record its extras, so they are ignored, except that a package
which one of jax's accelerator extras pins must fit if it is present. jaxlib and the JAX plugins have rules of
their own, and the distribution's own packages are left to its package manager.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut by_python: BTreeMap<usize, Vec<(&str, String)>> = BTreeMap::new();
    for package in Package::all(context).iter().filter(|package| {
        !package.location().starts_with("/usr/lib") && !package.location().starts_with("/usr/lib64")
    }) {
        let Some(python) = package
            .python()
            .filter(|&python| Python::all(context)[python].interpreter.is_some())
        else {
            continue;
        };
        let has_own_rule = |name: &str| {
            (package.name == "jax" && (name == "jaxlib" || name.starts_with("jax-")))
                || (plugin_family(package, "-plugin").is_some() && name.ends_with("-pjrt"))
        };
        for unmet in unmet(context, package)
            .iter()
            .filter(|unmet| !has_own_rule(&unmet.name))
        {
            by_python
                .entry(python)
                .or_default()
                .push((&package.name, unmet.describe(package)));
        }
    }
    let fault = |unmet: Vec<(&str, String)>| {
        let more = if unmet.len() > 1 {
            format!(" (and {} more)", unmet.len() - 1)
        } else {
            String::new()
        };
        let fault = Fault::new(unmet[0].0, format!("{}{more}", unmet[0].1))
            .details(unmet[1..].iter().map(|(_, line)| line));
        fault
            .effect("an import may fail")
            .advice("run `pip check` in the image's build")
    };
    by_python.into_values().map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn evaluates_versions_and_markers() {
        let case = |requirement| {
            Case::new()
                .python()
                .package(Dist::new("app", "1").requires(requirement))
                .package(Dist::new("Num_Py", "1.26.4"))
        };
        case("num-py>=2").hits(&RULE, Warning, "but 1.26.4 is installed");
        case("scipy; python_version >= '3.11'").hits(
            &RULE,
            Warning,
            "scipy, which is not installed",
        );
        for met in [
            "num.py (>=1.22)",
            "tomli; python_version < '3.11'",
            "num-py>=2; extra == 'test'",
            "colorama; sys_platform == 'win32'",
        ] {
            case(met).spares(&RULE);
        }
        assert_snapshot(&RULE);
    }
}
