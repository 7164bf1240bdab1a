//! The last step of the additions, which installs what `--pip` asks for. It can be made again, with other requirements.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::copy::PlacedCopy;
use super::locks::AddedPackages;
use super::packages::PendingPackages;
use super::python::releases::Releases;
use super::python::request::{PipRequest, Wanted};
use super::python::selection::Selection;
use super::python::uv;
use super::transaction::Transaction;
use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::common::error::{Result, bail};
use crate::common::resources::{Resources, ScratchFolder};
use crate::http::settings::Settings;
use crate::model::report::Change;

/// What is left of a plan once its files are in the image.
pub struct LastStep<'p> {
    pub(super) packages: PendingPackages,
    pub(super) pip: &'p PipRequest,
    /// What has been added apart from wheels.
    pub(super) added: AddedPackages,
    pub(super) placed: Vec<PlacedCopy<'p>>,
    /// Where the files of flags begin in `placed`.
    pub(super) first_of_flags: usize,
    pub(super) removals: Vec<Change>,
    pub(super) notes: Vec<String>,
    /// It holds the wheels that `%post` took from the image.
    pub(super) _scratch: Option<ScratchFolder>,
}

/// What a cure adds to the user's own requirements.
#[derive(Clone, Default)]
pub struct Amendment {
    /// By normalised name.
    pub requirements: BTreeMap<String, Wanted>,
    /// The installed packages that may change with them.
    pub movable: BTreeSet<String>,
    /// The packages that are built from a source release.
    pub built: BTreeSet<String>,
    /// What the image's own package manager has installed for it.
    pub system: Vec<String>,
}

/// What came of a plan, beyond the changed image.
#[derive(Clone, Default)]
pub struct Applied {
    pub notes: Vec<String>,
    pub packages: AddedPackages,
    /// The packages whose release the resolver chose for `--pip` and `-r`.
    pub resolved: BTreeSet<String>,
    /// The commands of the Pythons that got packages.
    pub changed_pythons: BTreeSet<PathBuf>,
    /// The packages that were uninstalled.
    pub removals: Vec<Change>,
}

impl<'p> LastStep<'p> {
    /// The requirements that the user wrote.
    pub fn wanted(&self) -> &'p [Wanted] {
        &self.pip.wanted
    }

    /// Whether it asks the resolver for anything.
    pub fn resolves(&self) -> bool {
        !self.pip.is_empty()
    }

    /// Installs the packages. A file that a flag has added has the last word over them.
    pub fn apply(&self, transaction: &mut Transaction, amendment: &Amendment) -> Result<Applied> {
        let mut packages = self.packages.clone();
        let mut request = self.pip.clone();
        request
            .wanted
            .extend(amendment.requirements.values().cloned());
        request.movable.clone_from(&amendment.movable);
        request.options.no_binary.extend(amendment.built.clone());
        if !request.is_empty() {
            let python = packages.python_for_flags(transaction)?;
            packages.ask(transaction, &python, request, "cannot add the packages")?;
        }
        let first_of_packages = transaction.image.source.layers().len() as u32;
        packages.install(transaction)?;

        let mut added = self.added.clone();
        added.wheels = packages.installed;
        added.system.extend_from_slice(&amendment.system);
        added.record_in(transaction.image)?;
        restore_displaced(
            transaction,
            &self.placed[self.first_of_flags..],
            first_of_packages,
        )?;
        for copy in &self.placed {
            copy.note_private_files(transaction.image)?;
        }
        let image = &mut *transaction.image;
        // `%post` often removes what `%files` brought for it.
        image
            .added
            .retain(|addition| image.rootfs.get_link(&addition.path).is_some());
        Ok(Applied {
            notes: [packages.notes, self.notes.clone()].concat(),
            resolved: self.resolved_among(&added),
            packages: added,
            changed_pythons: packages.changed_pythons,
            removals: self.removals.clone(),
        })
    }

    /// The wheels that came from an index, and that neither `%post` nor a lock nor `--add-wheels` has named.
    fn resolved_among(&self, added: &AddedPackages) -> BTreeSet<String> {
        if self.pip.is_empty() {
            return BTreeSet::new();
        }
        let named_elsewhere = self.packages.names();
        let from_indexes = added.wheels.iter().filter(|wheel| wheel.index.is_some());
        from_indexes
            .map(|wheel| wheel.name.clone())
            .filter(|name| !named_elsewhere.contains(name))
            .collect()
    }

    /// The indexes of the request, as the job's Python sees them. Fails where there is no uv to ask them.
    pub fn releases(
        &self,
        context: &Context,
        network: &Settings,
        resources: &'p Resources,
    ) -> Result<Releases<'p>> {
        uv::program(network)?;
        let Some(python) = Python::of_the_job(context) else {
            bail!("the image has no Python to install packages for")
        };
        Ok(Releases {
            selection: Selection::new(context, python)?,
            options: &self.pip.options,
            settings: self.pip.options.network(network),
            resources,
        })
    }
}

/// Adds the user's files again, from the first one that a layer of packages has replaced or removed.
fn restore_displaced(
    transaction: &mut Transaction,
    copies: &[PlacedCopy],
    first_of_packages: u32,
) -> Result<()> {
    let first_displaced = copies
        .iter()
        .position(|copy| copy.is_displaced(&transaction.image.rootfs, first_of_packages));
    for copy in &copies[first_displaced.unwrap_or(copies.len())..] {
        copy.write_layer(transaction)?;
    }
    Ok(())
}
