//! Whether the installed packages satisfy one another's `Requires-Dist`.

use pep508_rs::pep440_rs::Version;
use pep508_rs::{
    ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, Requirement, VersionOrUrl,
};

use super::interpreters::Python;
use super::packages::{Package, Packages};
use crate::analysis::context::Context;

/// jax's extras that pin other versions on purpose.
const TEST_EXTRAS: [&str; 2] = ["ci", "minimum-jaxlib"];
const VARIANTS: [&str; 6] = ["headless", "binary", "cpu", "gpu", "rocm", "nightly"];
/// Longer lines are not requirements that a person wrote, and nesting in them could exhaust the parser's stack.
const LONGEST_REQUIREMENT: usize = 1024;

pub struct UnmetRequirement<'a> {
    pub name: String,
    pub wanted: String,
    pub installed: Option<&'a Package>,
}

impl UnmetRequirement<'_> {
    pub fn describe(&self, by: &Package) -> String {
        let found = self
            .installed
            .map_or("which is not installed".into(), |package| {
                format!("but {} is installed", package.version)
            });
        format!(
            "{} requires {}{}, {found}",
            by.title(),
            self.name,
            self.wanted
        )
    }
}

pub fn unmet<'a>(context: &'a Context, package: &Package) -> Vec<UnmetRequirement<'a>> {
    let Some(python) = package.python().map(|index| &Python::all(context)[index]) else {
        return Vec::new();
    };
    let Some(environment) = python
        .version_text()
        .and_then(|version| markers(context, &version))
    else {
        return Vec::new();
    };
    let installed = |name: &str| Packages::of(context).installed(python, name);
    let lines = package
        .requires
        .iter()
        .filter(|line| line.len() < LONGEST_REQUIREMENT);
    let requirements: Vec<Requirement> = lines.filter_map(|line| line.parse().ok()).collect();
    let is_met = |requirement: &Requirement, found: &Package| match (
        &requirement.version_or_url,
        found.version.parse::<Version>(),
    ) {
        (Some(VersionOrUrl::VersionSpecifier(specifiers)), Ok(version)) => {
            specifiers.contains(&version)
        }
        _ => true,
    };
    // An install does not record its extras. jax's name accelerator packages, so one that is present must fit some pin.
    let extras: Vec<ExtraName> = (package.requires.iter().filter(|_| package.name == "jax"))
        .filter_map(|line| line.split_once("extra == ")?.1.split(['"', '\'']).nth(1))
        .filter(|extra| !TEST_EXTRAS.contains(extra))
        .filter_map(|extra| extra.parse().ok())
        .collect();
    let mut unmet: Vec<UnmetRequirement> = Vec::new();
    for requirement in requirements
        .iter()
        .filter(|requirement| requirement.evaluate_markers(&environment, &extras))
    {
        let (name, is_optional) = (
            requirement.name.to_string(),
            !requirement.evaluate_markers(&environment, &[]),
        );
        let found = installed(&name);
        let is_satisfied = match found {
            Some(found) if is_optional => requirements
                .iter()
                .any(|other| other.name == requirement.name && is_met(other, found)),
            Some(found) => is_met(requirement, found),
            // Another distribution may provide it, as opencv-python-headless does for opencv-python.
            None => {
                is_optional
                    || python
                        .find_package(context.rootfs, &name.replace('-', "_"))
                        .is_some()
                    || VARIANTS
                        .iter()
                        .any(|variant| installed(&format!("{name}-{variant}")).is_some())
            }
        };
        if !is_satisfied && !unmet.iter().any(|known| known.name == name) {
            let wanted = if let Some(VersionOrUrl::VersionSpecifier(specifiers)) =
                &requirement.version_or_url
            {
                specifiers.to_string()
            } else {
                String::new()
            };
            unmet.push(UnmetRequirement {
                name,
                wanted,
                installed: found,
            });
        }
    }
    unmet
}

fn markers(context: &Context, python_version: &str) -> Option<MarkerEnvironment> {
    // The patch level is not known; a late one suits markers that exclude early, faulty releases.
    let full_version = format!("{python_version}.99");
    MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &full_version,
        os_name: "posix",
        platform_machine: context
            .image
            .architecture()
            .map_or("x86_64", |architecture| architecture.machine),
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system: "Linux",
        platform_version: "",
        python_full_version: &full_version,
        python_version,
        sys_platform: "linux",
    })
    .ok()
}
