//! The wheels that have been chosen for one Python, until they are installed together.

use std::collections::BTreeMap;
use std::path::Path;

use pep508_rs::pep440_rs::Version;

use super::install::install;
use super::target::TargetPython;
use super::uninstall::paths_to_remove;
use super::wheel_file::WheelFile;
use crate::additions::workbench::Workbench;
use crate::common::error::{Result, ResultExt};
use crate::model::addition::{Addition, AdditionKind};

/// A Python's packages as they will be. The layer depends only on the wheels, and not on how they were chosen.
pub struct Selection {
    pub python: TargetPython,
    /// By normalised name.
    pub wheels: BTreeMap<String, WheelFile>,
}

impl Selection {
    pub fn new(python: TargetPython) -> Self {
        Self {
            python,
            wheels: BTreeMap::new(),
        }
    }

    /// It takes the place of any version that was installed or chosen before.
    pub fn choose(&mut self, wheel: WheelFile) -> Result<()> {
        wheel.ensure_runs_on(&self.python.interpreter)?;
        self.wheels.insert(wheel.name.clone(), wheel);
        Ok(())
    }

    /// The version that the Python will have. Nothing where it will not have the package.
    pub fn version_of(&self, name: &str) -> Option<Version> {
        match self.wheels.get(name) {
            Some(wheel) => Some(wheel.version.clone()),
            None => Some(self.python.installed.get(name)?.version()),
        }
    }

    /// Whether the Python will have that version. As for `==`, a vendor's `1.0+rocm` counts as `1.0`.
    pub fn has(&self, name: &str, version: &Version) -> bool {
        let Some(own) = self.version_of(name) else {
            return false;
        };
        own == *version || own.without_local() == *version
    }

    /// Each package that the Python will have, with its `Requires-Dist` lines.
    pub fn requirements(&self) -> BTreeMap<&str, Vec<String>> {
        let mut all = BTreeMap::new();
        for (name, package) in &self.python.installed {
            all.insert(name.as_str(), package.requires.clone());
        }
        for (name, wheel) in &self.wheels {
            all.insert(name.as_str(), wheel.requires());
        }
        all
    }

    /// Makes a layer that removes the replaced versions, if there are any, and one with the wheels. Returns those.
    pub fn install(self, bench: &mut Workbench) -> Result<Vec<WheelFile>> {
        if self.wheels.is_empty() {
            return Ok(Vec::new());
        }
        self.remove_replaced(bench)?;
        let additions = bench.add_layer("COPY wheels # sifready", |layer| {
            let mut additions = Vec::new();
            for wheel in self.wheels.values() {
                let site = install(layer, wheel, &self.python)
                    .with_context(|| format!("cannot install {}", wheel.file_name))?;
                additions.push(self.addition(wheel, &site));
            }
            Ok(additions)
        })?;
        bench.image.added.extend(additions);
        Ok(self.wheels.into_values().collect())
    }

    fn remove_replaced(&self, bench: &mut Workbench) -> Result<()> {
        let mut replaced = Vec::new();
        for (name, package) in &self.python.installed {
            if package.is_removable && self.wheels.contains_key(name) {
                replaced.push((name.as_str(), package));
            }
        }
        if replaced.is_empty() {
            return Ok(());
        }
        let paths = paths_to_remove(bench.image, &self.python, &replaced, bench.resources)?;
        bench.add_layer("sifready: remove replaced packages", |layer| {
            paths.iter().try_for_each(|path| layer.remove(path))
        })
    }

    fn addition(&self, wheel: &WheelFile, site: &Path) -> Addition {
        let replaced = self.python.installed.get(&wheel.name);
        Addition {
            kind: AdditionKind::Package,
            source: wheel.file_name.clone(),
            path: site.display().to_string(),
            digest: wheel.digest.to_string(),
            name: Some(wheel.name.clone()),
            version: Some(wheel.version.to_string()),
            replaces: replaced.map(|package| package.version_text.clone()),
        }
    }
}
