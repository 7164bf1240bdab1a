//! The wheels that have been chosen for one Python, until they are installed together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pep508_rs::MarkerEnvironment;
use pep508_rs::pep440_rs::Version;

use super::install::install;
use super::uninstall::paths_to_remove;
use super::wheel_file::WheelFile;
use crate::additions::transaction::Transaction;
use crate::analysis::context::Context;
use crate::analysis::gpu::frameworks::is_of_the_gpu_stack;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::pip::compatibility::SupportedTags;
use crate::formats::pip::requirement::normalise_name;
use crate::image::privacy::Privacy;
use crate::model::addition::{Addition, AdditionKind};

/// A Python's packages as they will be. The layer depends only on the wheels, and not on how they were chosen.
///
/// It borrows nothing, so that the image can change while it is used.
#[derive(Clone)]
pub struct Selection {
    pub python: Python,
    pub full_version: Version,
    pub tags: SupportedTags,
    pub markers: MarkerEnvironment,
    /// By normalised name, the package that an import would find.
    pub installed: BTreeMap<String, Package>,
    /// The folders from which a replaced package is removed. One elsewhere belongs to the distribution or to a venv's
    /// base, and the new version only goes in front of it.
    own_sites: Vec<PathBuf>,
    /// By normalised name.
    pub wheels: BTreeMap<String, WheelFile>,
    /// The packages that sifready has added to the image, in this job or an earlier one.
    pub added_earlier: BTreeSet<String>,
    /// What the report is to say about the choice.
    pub notes: Vec<String>,
}

impl Selection {
    /// Starts with what the Python has, and no wheel.
    pub fn new(context: &Context, python: &Python) -> Result<Self> {
        let rootfs = context.rootfs;
        let (Some(tags), Some(markers), Some(full_version)) = (
            python.supported_tags(rootfs),
            python.markers(),
            python.full_version(),
        ) else {
            bail!(
                "{} is not a Python 3 for a known processor, so no package can be installed for it",
                python.command.display()
            )
        };

        let mut installed = BTreeMap::new();
        for (_, package) in Packages::of(context).visible_to(python) {
            if !package.version.is_empty() {
                installed
                    .entry(package.name.clone())
                    .or_insert_with(|| package.clone());
            }
        }

        // What comes before the new version on the search path would hide it, so that must go too.
        let scheme = &python.scheme;
        let mut own_sites: Vec<PathBuf> = [&scheme.purelib, &scheme.platlib]
            .iter()
            .filter_map(|site| rootfs.canonical(site))
            .collect();
        let position = python
            .sites
            .iter()
            .position(|site| own_sites.contains(site));
        own_sites
            .extend_from_slice(&python.sites[..position.unwrap_or(python.sites_from_variable)]);
        Ok(Self {
            python: python.clone(),
            full_version,
            tags,
            markers,
            installed,
            own_sites,
            wheels: BTreeMap::new(),
            added_earlier: context.image.added_packages(),
            notes: Vec::new(),
        })
    }

    /// Whether an installed package is part of the GPU software that the image came with.
    pub fn is_the_vendors(&self, package: &Package) -> bool {
        is_of_the_gpu_stack(package) && !self.added_earlier.contains(&package.name)
    }

    /// Makes a layer that uninstalls these packages. Returns those that the Python has.
    pub fn uninstall(
        &self,
        names: &[String],
        transaction: &mut Transaction,
    ) -> Result<Vec<&Package>> {
        let packages: Vec<&Package> = names
            .iter()
            .filter_map(|name| self.installed.get(&normalise_name(name)))
            .collect();
        self.remove(&packages, transaction)?;
        Ok(packages)
    }

    /// Takes the wheel, in place of any version that was installed or chosen before.
    pub fn choose(&mut self, wheel: WheelFile) -> Result<()> {
        self.ensure_python_is(wheel.requires_python())
            .with_context(|| &wheel.file_name)?;
        self.wheels.insert(wheel.name.clone(), wheel);
        Ok(())
    }

    /// Refuses a `Requires-Python` that excludes this Python. As for pip, one that is not valid excludes nothing.
    pub fn ensure_python_is(&self, required: Option<&str>) -> Result<()> {
        match required.map(str::parse::<pep508_rs::pep440_rs::VersionSpecifiers>) {
            Some(Ok(specifiers)) if !specifiers.contains(&self.full_version) => {
                bail!(
                    "it requires Python {specifiers}, and the image has {}",
                    self.python.full_version_text()
                )
            }
            _ => Ok(()),
        }
    }

    /// The version that the Python will have. `None` where it will not have the package.
    pub fn version_of(&self, name: &str) -> Option<Version> {
        match self.wheels.get(name) {
            Some(wheel) => Some(wheel.version.clone()),
            None => Some(self.installed.get(name)?.parsed_version()),
        }
    }

    /// Whether the Python will have that version. As for `==`, a vendor's `1.0+rocm` counts as `1.0`.
    pub fn has(&self, name: &str, version: &Version) -> bool {
        self.version_of(name)
            .is_some_and(|own| own == *version || own.without_local() == *version)
    }

    /// Each package that the Python will have, with its `Requires-Dist` lines.
    pub fn requirements(&self) -> BTreeMap<&str, Vec<String>> {
        let mut all = BTreeMap::new();
        for (name, package) in &self.installed {
            all.insert(name.as_str(), package.requires.clone());
        }
        for (name, wheel) in &self.wheels {
            all.insert(name.as_str(), wheel.requires());
        }
        all
    }

    /// Makes a layer that removes the replaced versions, if there are any, and one with the wheels. Returns those.
    pub fn install(self, transaction: &mut Transaction) -> Result<Vec<WheelFile>> {
        if self.wheels.is_empty() {
            return Ok(Vec::new());
        }
        self.remove_replaced(transaction)?;
        let additions = transaction.add_layer("COPY wheels # sifready", |layer| {
            let mut additions = Vec::new();
            for wheel in self.wheels.values() {
                let site = install(layer, wheel, &self.python)
                    .with_context(|| format!("cannot install {}", wheel.file_name))?;
                additions.push(self.addition(wheel, &site));
            }
            Ok(additions)
        })?;

        let image = &mut *transaction.image;
        for (wheel, addition) in self.wheels.values().zip(additions) {
            // An earlier command of `%post` may have added the version that this one replaces.
            image
                .added
                .retain(|earlier| earlier.name != addition.name || earlier.path != addition.path);
            if let Some(original) = &wheel.restricted_original {
                let metadata = Path::new(&addition.path).join(&wheel.dist_info);
                image
                    .private_files
                    .push((metadata, Privacy::Restricted(original.clone())));
            }
            image.added.push(addition);
        }
        Ok(self.wheels.into_values().collect())
    }

    fn remove_replaced(&self, transaction: &mut Transaction) -> Result<()> {
        let mut replaced: Vec<&Package> = self
            .wheels
            .keys()
            .filter_map(|name| self.installed.get(name))
            .collect();
        replaced.retain(|package| self.own_sites.iter().any(|site| site == package.location()));
        self.remove(&replaced, transaction)
    }

    fn remove(&self, packages: &[&Package], transaction: &mut Transaction) -> Result<()> {
        if packages.is_empty() {
            return Ok(());
        }
        let paths = paths_to_remove(
            transaction.image,
            &self.python,
            packages,
            transaction.resources,
        )?;
        transaction.add_layer("sifready: remove replaced packages", |layer| {
            paths.iter().try_for_each(|path| layer.remove(path))
        })
    }

    fn addition(&self, wheel: &WheelFile, site: &Path) -> Addition {
        Addition {
            name: Some(wheel.name.clone()),
            version: Some(wheel.version.to_string()),
            replaces: self
                .installed
                .get(&wheel.name)
                .map(|package| package.version.clone()),
            python: Some(self.python.command.display().to_string()),
            index: wheel.index.clone(),
            ..Addition::new(
                AdditionKind::Package,
                wheel.file_name.clone(),
                site,
                &wheel.digest,
            )
        }
    }
}
