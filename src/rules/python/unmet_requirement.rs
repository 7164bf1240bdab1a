use std::collections::BTreeSet;

use super::binary_pin::is_about_binaries;
use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::jax::{installations, plugin_family};
use crate::analysis::python::packages::{Package, Packages};
use crate::analysis::python::requirements::{UnmetRequirement, unmet};
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-unmet-requirement",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "An installed package lacks one that it requires",
    docs: "\
This is what `pip check` reports, with markers evaluated for the image's Python. It is a warning because many
images work in spite of it. An install does not record its extras, so they are ignored, except that a package
which one of jax's accelerator extras pins must fit if it is present. jaxlib and the JAX plugins have rules of
their own, and the distribution's own packages are left to its package manager.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (index, python) in Python::all(context).iter().enumerate() {
        let mut broken = Vec::new();
        for (_, package) in Packages::judged_for(context, index) {
            let is_distributions = ["/usr/lib", "/usr/lib64"]
                .iter()
                .any(|folder| package.location().starts_with(folder));
            if python.interpreter.is_none() || is_distributions {
                continue;
            }
            // JAX goes by the versions in its own files, which a vendor's metadata need not show.
            let is_judged = |requirement: &UnmetRequirement| {
                let is_its_other_part =
                    requirement.name == "jaxlib" || requirement.name.starts_with("jax-");
                package.name != "jax" || !is_its_other_part || is_broken_jax(context, index)
            };
            for requirement in unmet(context, package).into_iter().filter(is_judged) {
                match shared_with_another_rule(package, &requirement) {
                    Some(casualty) => faults.extend(
                        fault(context, &[(package, requirement)])
                            .map(|fault| fault.unless_explained(casualty)),
                    ),
                    None => broken.push((package, requirement)),
                }
            }
        }
        faults.extend(fault(context, &broken));
    }
    faults
}

/// What breaks, for a requirement that a more exact rule may report. It then gets a fault of its own.
fn shared_with_another_rule(package: &Package, requirement: &UnmetRequirement) -> Option<Casualty> {
    if package.name == "jax" && requirement.name.starts_with("jax") {
        return Some(Casualty::Package("jax".into()));
    }
    let is_pjrt =
        plugin_family(package, "-plugin").is_some() && requirement.name.ends_with("-pjrt");
    (is_pjrt || is_about_binaries(package, requirement))
        .then(|| Casualty::requirement(package, requirement))
}

/// Whether this Python's jax lacks a jaxlib that it accepts.
fn is_broken_jax(context: &Context, python: usize) -> bool {
    installations(context).iter().any(|jax| {
        jax.python_index == python && (jax.jaxlib.is_none() || jax.version_problem().is_some())
    })
}

/// One fault for all that is broken in one Python.
fn fault(context: &Context, broken: &[(&Package, UnmetRequirement)]) -> Option<Fault> {
    let ((package, first), others) = broken.split_first()?;
    let mut message = first.describe(package);
    if !others.is_empty() {
        message += &format!(" (and {} more)", others.len());
    }
    let wanted: BTreeSet<String> = broken
        .iter()
        .map(|(_, requirement)| requirement.text())
        .collect();
    let fault = Fault::new(&package.name, message)
        .details(
            others
                .iter()
                .map(|(package, requirement)| requirement.describe(package)),
        )
        .effect("an import may fail")
        .cured_by(
            context,
            package.python(),
            [Remedy::Require(wanted.into_iter().collect())],
        );
    Some(fault)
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
            "num-py[all-]>=1",
        ] {
            case(met).spares(&RULE);
        }
        assert_snapshot(&RULE);
    }
}
