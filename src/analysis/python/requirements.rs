//! Whether the installed packages satisfy one another's `Requires-Dist`.

use pep508_rs::pep440_rs::{Operator, VersionSpecifier, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, Requirement, VersionOrUrl};

use super::interpreters::Python;
use super::packages::{Package, Packages};
use crate::analysis::context::Context;
use crate::formats::pip::requirement::{is_met_by, parse_pep508};

/// jax's extras that pin other versions on purpose.
const TEST_EXTRAS: [&str; 2] = ["ci", "minimum-jaxlib"];
/// A distribution with one of these endings provides the one without, as opencv-python-headless does.
const VARIANTS: [&str; 6] = ["headless", "binary", "cpu", "gpu", "rocm", "nightly"];

/// A requirement that no installed package meets.
pub struct UnmetRequirement<'a> {
    pub name: String,
    /// Such as `>=2`. Empty where any version will do.
    pub wanted: String,
    /// It asks for one release, with `==`.
    pub is_exact: bool,
    /// It comes from an extra, so it holds only for a package that is there.
    pub is_of_an_extra: bool,
    pub installed: Option<&'a Package>,
}

impl UnmetRequirement<'_> {
    pub fn describe(&self, by: &Package) -> String {
        let found = match self.installed {
            Some(package) => format!("but {} is installed", package.version),
            None => "which is not installed".into(),
        };
        format!("{} requires {}, {found}", by.title(), self.text())
    }

    /// As pip takes it.
    pub fn text(&self) -> String {
        format!("{}{}", self.name, self.wanted)
    }
}

fn parsed(package: &Package) -> Vec<Requirement> {
    let lines = package.requires.iter();
    lines.filter_map(|line| parse_pep508(line).ok()).collect()
}

fn specifiers(requirement: &Requirement) -> Option<&VersionSpecifiers> {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(specifiers)) => Some(specifiers),
        _ => None,
    }
}

/// Whether it asks for one release, with `==`.
pub fn is_pinned(requirement: &Requirement) -> bool {
    let is_exact = |one: &VersionSpecifier| *one.operator() == Operator::Equal;
    specifiers(requirement).is_some_and(|all| all.iter().any(is_exact))
}

/// The distributions that installing this one brings along.
pub fn required_names(context: &Context, package: &Package) -> Vec<String> {
    let Some((_, markers)) = markers(context, package) else {
        return Vec::new();
    };
    let plain = package
        .requires
        .iter()
        .filter(|line| !line.contains("extra"));
    let requirements = plain.filter_map(|line| parse_pep508(line).ok());
    requirements
        .filter(|requirement| requirement.evaluate_markers(&markers, &[]))
        .map(|requirement| requirement.name.to_string())
        .collect()
}

/// An install does not record its extras. Those of JAX's packages name the accelerator libraries that they were built
/// for, so one that is present must fit some pin.
fn binding_extras(package: &Package) -> Vec<ExtraName> {
    let is_plugin = package.is_part_of_jax() && package.name.ends_with("-plugin");
    if package.name != "jax" && !is_plugin {
        return Vec::new();
    }
    let names = package
        .requires
        .iter()
        .filter_map(|line| line.split_once("extra == ")?.1.split(['"', '\'']).nth(1));
    names
        .filter(|name| !TEST_EXTRAS.contains(name))
        .filter_map(|name| name.parse().ok())
        .collect()
}

pub fn unmet<'a>(context: &'a Context, package: &Package) -> Vec<UnmetRequirement<'a>> {
    let Some((python, markers)) = markers(context, package) else {
        return Vec::new();
    };
    let requirements = parsed(package);
    let extras = binding_extras(package);
    let mut unmet: Vec<UnmetRequirement> = Vec::new();
    for requirement in &requirements {
        let name = requirement.name.to_string();
        if !requirement.evaluate_markers(&markers, &extras)
            || unmet.iter().any(|known| known.name == name)
        {
            continue;
        }
        let is_of_an_extra = !requirement.evaluate_markers(&markers, &[]);
        let installed = Packages::of(context).installed(python, &name);
        let is_met = match installed {
            Some(found) if is_of_an_extra => {
                let mut pins = requirements
                    .iter()
                    .filter(|other| other.name == requirement.name);
                pins.any(|pin| is_met_by(pin, &found.parsed_version()))
            }
            Some(found) => is_met_by(requirement, &found.parsed_version()),
            None => is_of_an_extra || is_provided_otherwise(context, python, &name),
        };
        if !is_met {
            unmet.push(UnmetRequirement {
                name,
                wanted: specifiers(requirement)
                    .map(|all| all.to_string().replace(' ', ""))
                    .unwrap_or_default(),
                is_exact: is_pinned(requirement),
                is_of_an_extra,
                installed,
            });
        }
    }
    unmet
}

fn is_provided_otherwise(context: &Context, python: &Python, name: &str) -> bool {
    let is_installed = |variant: &&str| {
        Packages::of(context)
            .installed(python, &format!("{name}-{variant}"))
            .is_some()
    };
    python
        .find_package(context.rootfs, &name.replace('-', "_"))
        .is_some()
        || VARIANTS.iter().any(is_installed)
}

/// The Python that a package is installed for, and the values of the markers there.
fn markers<'a>(context: &'a Context, package: &Package) -> Option<(&'a Python, MarkerEnvironment)> {
    let python = &Python::all(context)[package.python()?];
    Some((python, python.markers()?))
}
