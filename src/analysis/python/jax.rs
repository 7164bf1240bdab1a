//! jax and jaxlib as an import would find them: by their folders, since vendors rename the distribution.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use super::interpreters::Python;
use super::packages::{Package, Packages};
use crate::analysis::context::Context;
use crate::common::version::Version;

pub struct Part {
    pub folder: PathBuf,
    /// Only the leading numbers, which is all that JAX compares.
    pub version: Option<Version>,
}

pub struct Jax<'a> {
    context: &'a Context<'a>,
    python: &'a Python,
    pub jax: Option<Part>,
    pub jaxlib: Option<Part>,
}

/// One for each Python that has either, and none twice.
pub fn installations<'a>(context: &'a Context<'a>) -> Vec<Jax<'a>> {
    let mut found: Vec<Jax> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for python in Python::all(context) {
        let part = |name| {
            let folder = python
                .find_package(context.rootfs, name)
                .filter(|folder| context.rootfs.exists(folder.join("version.py")))?;
            let text = context
                .rootfs
                .text(folder.join("version.py"))
                .unwrap_or_default();
            let version = ["_release_version", "_version", "__version__"]
                .iter()
                .find_map(|variable| literal(&text, variable));
            Some(Part { folder, version })
        };
        let jax = Jax {
            context,
            python,
            jax: part("jax"),
            jaxlib: part("jaxlib"),
        };
        if jax.folders() != [None, None]
            && seen.insert(jax.folders().map(Option::<&PathBuf>::cloned))
        {
            found.push(jax);
        }
    }
    found
}

fn literal(source: &str, variable: &str) -> Option<Version> {
    let assigned = source.lines().filter_map(|line| {
        line.strip_prefix(variable)
            .filter(|rest| rest.starts_with([' ', ':', '=']))?
            .split_once('=')
    });
    assigned
        .into_iter()
        .find_map(|(_, value)| Version::leading(value.trim().strip_prefix(['"', '\''])?))
}

impl Part {
    pub fn title(&self) -> String {
        let name = self
            .folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        self.version
            .as_ref()
            .map_or(name.to_string(), |version| format!("{name} {version}"))
    }
}

impl<'a> Jax<'a> {
    fn folders(&self) -> [Option<&PathBuf>; 2] {
        [&self.jax, &self.jaxlib].map(|part| part.as_ref().map(|part| &part.folder))
    }

    pub fn minimum_jaxlib(&self) -> Option<Version> {
        literal(
            &self
                .context
                .rootfs
                .text(self.jax.as_ref()?.folder.join("version.py"))?,
            "_minimum_jaxlib_version",
        )
    }

    /// The jaxlib modules that `import jax` imports unconditionally and that are not there.
    pub fn missing_modules(&self) -> Vec<String> {
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^(?:(?:from|import) jaxlib\.(\w+)|from jaxlib import ([^#\n]+))")
                .expect("valid")
        });
        let (rootfs, Some((jax, jaxlib))) = (
            self.context.rootfs,
            self.jax.as_ref().zip(self.jaxlib.as_ref()),
        ) else {
            return Vec::new();
        };
        let source = ["lib/__init__.py", "_src/lib/__init__.py"]
            .iter()
            .filter_map(|file| rootfs.text(jax.folder.join(file)))
            .collect::<Vec<_>>()
            .join("\n");
        let lists = IMPORT
            .captures_iter(&source)
            .filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
        let modules = lists
            .flat_map(|list| list.split(','))
            .filter_map(|item| item.trim_matches(['(', ')', ' ']).split(' ').next());
        let is_absent = |module: &&str| {
            !rootfs
                .names_in(&jaxlib.folder)
                .any(|name| name.split('.').next() == Some(module) && !name.ends_with(".pyi"))
        };
        let mut missing: Vec<String> = modules
            .filter(|module| !module.is_empty() && !module.starts_with("__"))
            .filter(is_absent)
            .map(str::to_owned)
            .collect();
        missing.dedup();
        missing
    }

    pub fn packages(&self) -> impl Iterator<Item = &'a Package> {
        Packages::of(self.context)
            .visible_to(self.python)
            .map(|(_, package)| package)
    }
}

/// `jax-rocm60` of `jax-rocm60-plugin`, for the ending that is asked for.
pub fn plugin_family<'a>(package: &'a Package, ending: &str) -> Option<&'a str> {
    package
        .name
        .strip_suffix(ending)
        .filter(|family| family.starts_with("jax-rocm") || family.starts_with("jax-cuda"))
}
