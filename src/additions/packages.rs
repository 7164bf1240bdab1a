//! Gathers what flags and `%post` ask pip for, so that as much as possible is resolved and installed together.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::python::request::PipRequest;
use super::python::resolve;
use super::python::selection::Selection;
use super::python::wheel_file::WheelFile;
use super::python::wheelhouse::Wheelhouse;
use super::transaction::Transaction;
use crate::analysis::python::interpreters::Python;
use crate::analysis::secrets::Mask;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::suggestion;
use crate::formats::pip::requirement::normalise_name;
use crate::model::report::Change;

/// The wheels that flags name outright, in folders and locks.
#[derive(Clone, Default)]
pub struct Supplies {
    pub wheelhouses: Vec<Wheelhouse>,
    pub locks: PipRequest,
}

/// The packages that have been asked for. They are in the image only after `install`.
#[derive(Clone, Default)]
pub struct PendingPackages {
    /// They are chosen just before the first request is, so that they can supply what `%post` asks for.
    supplies: Option<Supplies>,
    /// On wheels that were left out.
    pub notes: Vec<String>,
    selection: Option<Selection>,
    /// Not resolved yet, since the next request may join it. With what a message calls it.
    request: Option<(PipRequest, String)>,
    /// All that have been installed so far.
    pub installed: Vec<WheelFile>,
    /// The commands of the Pythons that got them.
    pub changed_pythons: BTreeSet<PathBuf>,
}

impl PendingPackages {
    pub fn new(supplies: Supplies) -> Self {
        let mut packages = Self::default();
        packages.supply(supplies);
        packages
    }

    /// Takes the wheels that flags name outright, to be chosen before the next request.
    pub fn supply(&mut self, supplies: Supplies) {
        let has_packages = supplies
            .locks
            .locks
            .iter()
            .any(|file| !file.lock.packages.is_empty());
        if !supplies.wheelhouses.is_empty() || has_packages {
            self.supplies = Some(supplies);
        }
    }

    /// Uninstalls packages from the job's Python, and returns the changes. One that it lacks is a note, as for pip.
    pub fn uninstall(
        &mut self,
        transaction: &mut Transaction,
        names: &[String],
    ) -> Result<Vec<Change>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        self.install(transaction)?;
        let selection = Selection::new(&transaction.context(), &python_of_the_job(transaction)?)?;
        for name in names
            .iter()
            .filter(|name| !selection.installed.contains_key(&normalise_name(name)))
        {
            let hint = suggestion(name, selection.installed.keys().map(String::as_str));
            self.notes.push(format!(
                "{name} is not installed, so nothing was removed{hint}"
            ));
        }
        let removed = selection.uninstall(names, transaction)?;
        let image = &mut *transaction.image;
        image
            .removed_packages
            .extend(removed.iter().map(|package| package.name.clone()));
        image.added.retain(|addition| {
            addition
                .name
                .as_ref()
                .is_none_or(|name| !image.removed_packages.contains(name))
        });
        self.installed
            .retain(|wheel| !image.removed_packages.contains(&wheel.name));
        Ok(removed
            .iter()
            .map(|package| Change {
                rule: None,
                description: format!("remove {}", package.title()),
            })
            .collect())
    }

    /// The packages that have been installed, chosen or asked for by name so far.
    pub fn names(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<String> = self
            .installed
            .iter()
            .map(|wheel| wheel.name.clone())
            .collect();
        if let Some(selection) = &self.selection {
            names.extend(selection.wheels.keys().cloned());
        }
        if let Some((request, _)) = &self.request {
            names.extend(request.wanted.iter().map(|wanted| wanted.name().to_owned()));
            let locked = request.locks.iter().flat_map(|file| &file.lock.packages);
            names.extend(locked.map(|package| normalise_name(&package.name)));
        }
        names
    }

    /// Whether any package has been asked for and is not installed yet.
    pub fn is_waiting(&self) -> bool {
        self.selection.is_some()
    }

    /// Chooses the wheels that flags name, unless that has been done.
    pub fn take_supplies(&mut self, transaction: &mut Transaction) -> Result<()> {
        let Some(Supplies { wheelhouses, locks }) = self.supplies.take() else {
            return Ok(());
        };
        let python = python_of_the_job(transaction)?;
        for wheelhouse in &wheelhouses {
            let notes = wheelhouse.choose(self.selection_for(transaction, &python)?)?;
            self.notes.extend(notes);
        }
        self.ask(transaction, &python, locks, "cannot add the packages")
    }

    /// The selection for the Python that this program starts. What was chosen for another Python is installed first.
    pub fn selection_for(
        &mut self,
        transaction: &mut Transaction,
        python: &Python,
    ) -> Result<&mut Selection> {
        if self
            .selection
            .as_ref()
            .is_some_and(|selection| selection.python.scheme != python.scheme)
        {
            self.install(transaction)?;
        }
        let selection = match self.selection.take() {
            Some(selection) => selection,
            None => Selection::new(&transaction.context(), python)?,
        };
        Ok(self.selection.insert(selection))
    }

    /// Notes a request. `label` is what an error calls it.
    pub fn ask(
        &mut self,
        transaction: &mut Transaction,
        python: &Python,
        request: PipRequest,
        label: &str,
    ) -> Result<()> {
        self.selection_for(transaction, python)?;
        transaction
            .image
            .logins
            .extend(resolve::logins_of(&request, transaction.network));
        if let Some((earlier, labels)) = &mut self.request
            && earlier.can_join(&request)
        {
            earlier.wanted.extend(request.wanted);
            *labels += &format!(" and {label}");
            return Ok(());
        }
        self.resolve(transaction)?;
        self.request = Some((request, label.to_owned()));
        Ok(())
    }

    fn resolve(&mut self, transaction: &mut Transaction) -> Result<()> {
        let (Some((request, label)), Some(selection)) = (self.request.take(), &mut self.selection)
        else {
            return Ok(());
        };
        let chosen = resolve::choose(&request, selection, transaction).with_context(|| label);
        // uv and the server quote URLs.
        let mask = Mask::new(&[], &transaction.image.logins)?;
        chosen.map_err(|error| error.map_text(|text| mask.apply(text)))
    }

    pub fn install(&mut self, transaction: &mut Transaction) -> Result<()> {
        self.resolve(transaction)?;
        if let Some(mut selection) = self.selection.take() {
            self.notes.append(&mut selection.notes);
            self.changed_pythons
                .extend((!selection.wheels.is_empty()).then(|| selection.python.command.clone()));
            self.installed.extend(selection.install(transaction)?);
        }
        Ok(())
    }
}

/// The Python that flags install packages for.
pub fn python_of_the_job(transaction: &Transaction) -> Result<Python> {
    match Python::of_the_job(&transaction.context()) {
        Some(python) => Ok(python.clone()),
        None => bail!("the image has no Python to install packages for"),
    }
}
