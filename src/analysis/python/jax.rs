//! jax and jaxlib as an import would find them: by their folders, since vendors rename the distribution.

use std::collections::HashSet;
use std::path::PathBuf;

use super::failure::Cause;
use super::imports::Imports;
use super::interpreters::Python;
use super::packages::{Package, Packages};
use crate::analysis::context::Context;
use crate::common::version::Version;

/// jax or jaxlib.
pub struct JaxPart {
    pub folder: PathBuf,
    /// Only the leading numbers, which is all that JAX compares.
    pub version: Option<Version>,
}

/// What one Python has of the two.
pub struct Jax<'a> {
    context: &'a Context<'a>,
    python: &'a Python,
    /// Indexes the context's Pythons.
    pub python_index: usize,
    pub jax: Option<JaxPart>,
    pub jaxlib: Option<JaxPart>,
}

/// One for each Python that has either, and none twice.
pub fn installations<'a>(context: &'a Context<'a>) -> Vec<Jax<'a>> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    for (python_index, python) in Python::all(context).iter().enumerate() {
        let jax = JaxPart::find(context, python, "jax");
        let jaxlib = JaxPart::find(context, python, "jaxlib");
        let folders = [&jax, &jaxlib].map(|part| part.as_ref().map(|part| part.folder.clone()));
        if folders != [None, None] && seen.insert(folders) {
            found.push(Jax {
                context,
                python,
                python_index,
                jax,
                jaxlib,
            });
        }
    }
    found
}

/// The version that a file assigns to a variable, as in `_version = "0.4.30"`.
fn assigned_version(source: &str, variable: &str) -> Option<Version> {
    source.lines().find_map(|line| {
        let after_name = line
            .strip_prefix(variable)
            .filter(|rest| rest.starts_with([' ', ':', '=']))?;
        let (_, value) = after_name.split_once('=')?;
        Version::leading(value.trim().strip_prefix(['"', '\''])?)
    })
}

impl JaxPart {
    fn find(context: &Context, python: &Python, name: &str) -> Option<Self> {
        let folder = python.find_package(context.rootfs, name)?;
        let source = context
            .rootfs
            .get(folder.join("version.py"))?
            .text()
            .unwrap_or_default();
        let variables = ["_release_version", "_version", "__version__"];
        let version = variables
            .iter()
            .find_map(|variable| assigned_version(&source, variable));
        Some(Self { folder, version })
    }

    pub fn title(&self) -> String {
        let name = self.folder.file_name().unwrap_or_default().display();
        match &self.version {
            Some(version) => format!("{name} {version}"),
            None => name.to_string(),
        }
    }
}

impl<'a> Jax<'a> {
    /// What JAX's own test of the two versions finds, as a clause about jax.
    pub fn version_problem(&self) -> Option<String> {
        let jax = self.jax.as_ref()?;
        let present = self.jaxlib.as_ref()?.version.as_ref()?;
        let source = self.context.rootfs.text(jax.folder.join("version.py"))?;
        match assigned_version(&source, "_minimum_jaxlib_version") {
            Some(minimum) if *present < minimum => {
                Some(format!("needs jaxlib {minimum} or later, not {present}"))
            }
            _ if present > jax.version.as_ref()? => Some(format!("is older than jaxlib {present}")),
            _ => None,
        }
    }

    /// The requirement that gives jax the version of jaxlib. jaxlib stays, since a vendor's GPU plugin is built for it.
    pub fn matching_jax(&self) -> Option<String> {
        Some(format!("jax=={}", self.jaxlib.as_ref()?.version.as_ref()?))
    }

    /// What a module of jax fails to import from jaxlib, by its dotted name. That may be `jaxlib` itself.
    pub fn failed_import(&self) -> Option<String> {
        let failed = Imports::of(self.context).failed.iter();
        let mut in_jax = failed.filter(|failed| {
            failed.python == self.python_index
                && failed.failure.module.split('.').next() == Some("jax")
        });
        in_jax.find_map(|failed| match &failed.failure.cause {
            Cause::NoModule(module) if module.split('.').next() == Some("jaxlib") => {
                Some(module.clone())
            }
            Cause::NoImportedName { module, name } if module == "jaxlib" => {
                Some(format!("jaxlib.{name}"))
            }
            _ => None,
        })
    }

    /// Whether `import jax` was followed. It is not for loose wheels.
    pub fn is_followed(&self) -> bool {
        Imports::of(self.context).pythons[self.python_index]
            .main_modules
            .iter()
            .any(|main| main.name == "jax")
    }

    pub fn packages(&self) -> impl Iterator<Item = &'a Package> {
        let visible = Packages::of(self.context).visible_to(self.python);
        visible.map(|(_, package)| package)
    }
}

/// `jax-rocm60` of `jax-rocm60-plugin`, for the ending that is asked for.
pub fn plugin_family<'a>(package: &'a Package, ending: &str) -> Option<&'a str> {
    let family = package.name.strip_suffix(ending)?;
    (family.starts_with("jax-rocm") || family.starts_with("jax-cuda")).then_some(family)
}
