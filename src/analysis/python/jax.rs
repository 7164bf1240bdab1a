//! jax and jaxlib as an import would find them: by their folders, since vendors rename the distribution.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use super::interpreters::Python;
use super::packages::{Package, Packages};
use crate::analysis::context::Context;
use crate::common::version::Version;

/// jax or jaxlib.
pub struct Part {
    pub folder: PathBuf,
    /// Only the leading numbers, which is all that JAX compares.
    pub version: Option<Version>,
}

/// What one Python has of the two.
pub struct Jax<'a> {
    context: &'a Context<'a>,
    python: &'a Python,
    pub jax: Option<Part>,
    pub jaxlib: Option<Part>,
}

/// One for each Python that has either, and none twice.
pub fn installations<'a>(context: &'a Context<'a>) -> Vec<Jax<'a>> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    for python in Python::all(context) {
        let jax = Part::find(context, python, "jax");
        let jaxlib = Part::find(context, python, "jaxlib");
        let folders = [&jax, &jaxlib].map(|part| part.as_ref().map(|part| part.folder.clone()));
        if folders != [None, None] && seen.insert(folders) {
            found.push(Jax {
                context,
                python,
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

impl Part {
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

static JAXLIB_IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(?:(?:from|import) jaxlib\.(\w+)|from jaxlib import ([^#\n]+))")
        .expect("the pattern is valid")
});

impl<'a> Jax<'a> {
    /// Whether `import jax` fails for want of a jaxlib that fits.
    pub fn is_mismatched(&self) -> bool {
        self.jaxlib.is_none()
            || self.version_problem().is_some()
            || !self.missing_modules().is_empty()
    }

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

    /// jaxlib stays, since a vendor's GPU plugin is built for it.
    pub fn advice_on_versions(&self) -> String {
        match self
            .jaxlib
            .as_ref()
            .and_then(|jaxlib| jaxlib.version.as_ref())
        {
            Some(version) => format!("give both the same version: `pip install jax=={version}`"),
            None => "pin jax and jaxlib to the same version".into(),
        }
    }

    /// The jaxlib modules that `import jax` imports unconditionally and that are not there.
    pub fn missing_modules(&self) -> Vec<String> {
        let (Some(jax), Some(jaxlib)) = (&self.jax, &self.jaxlib) else {
            return Vec::new();
        };
        let rootfs = self.context.rootfs;
        let is_there = |module: &str| {
            let mut files = rootfs.names_in(&jaxlib.folder);
            files.any(|name| name.split('.').next() == Some(module) && !name.ends_with(".pyi"))
        };
        let mut missing = Vec::new();
        for file in ["lib/__init__.py", "_src/lib/__init__.py"] {
            let source = rootfs.text(jax.folder.join(file)).unwrap_or_default();
            for found in JAXLIB_IMPORT.captures_iter(&source) {
                let names = found
                    .get(1)
                    .or(found.get(2))
                    .map_or("", |names| names.as_str());
                for module in names
                    .split(',')
                    .filter_map(|item| item.trim_matches(['(', ')', ' ']).split(' ').next())
                {
                    if !module.is_empty() && !module.starts_with("__") && !is_there(module) {
                        missing.push(module.to_owned());
                    }
                }
            }
        }
        missing.dedup();
        missing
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
