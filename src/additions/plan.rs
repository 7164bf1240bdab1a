//! All that is to be added to one input. What can be found wrong is found here, before any layer is read.

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::conda::CondaRequest;
use super::copy::{CopyStyle, FileCopy};
use super::definition::build::Build;
use super::definition::files;
use super::last_step::LastStep;
use super::listing::{Links, Listing};
use super::locks::AddedPackages;
use super::packages::{PendingPackages, Supplies};
use super::python::reader::RequestReader;
use super::python::request::PipRequest;
use super::python::source::tree::files_of;
use super::python::wheelhouse::Wheelhouse;
use super::request::AdditionRequest;
use super::system;
use super::transaction::Transaction;
use crate::common::error::{Error, Result, ResultExt};
use crate::formats::definition::Definition;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::http::settings::Settings;
use crate::image::Image;
use crate::image::launcher::paths::CONDA_PREFIX;

/// The additions, with the files on this machine listed and the requirements read.
pub struct AdditionPlan {
    /// Those of `%files`.
    definition_copies: Vec<FileCopy>,
    /// Those of `--add`.
    copies: Vec<FileCopy>,
    wheelhouses: Vec<Wheelhouse>,
    conda: Option<CondaRequest>,
    /// The Python packages to uninstall.
    removed: Vec<String>,
    pip: PipRequest,
    build: Option<Build>,
    /// It is no part of any folder that is added.
    output: Option<PathBuf>,
}

/// Makes the changes to variables that the user asked for.
pub type EditVariables<'a> = dyn FnMut(&mut Image) -> Result<()> + 'a;

impl AdditionPlan {
    pub fn new(
        request: &AdditionRequest,
        settings: &Settings,
        output: Option<&Path>,
    ) -> Result<Self> {
        let mut copies = Vec::new();
        for (source, destination) in &request.files {
            copies.push(FileCopy {
                listing: Listing::read(source, Links::Keep, output)?,
                destination: destination.clone(),
                style: CopyStyle::Docker,
            });
        }
        let wheelhouses = request.wheels.iter().map(|path| Wheelhouse::read(path));
        let (pip, conda) = read_requirements(request, settings)?;
        Ok(Self {
            copies,
            conda,
            removed: request.removed.clone(),
            definition_copies: Vec::new(),
            wheelhouses: wheelhouses.collect::<Result<_>>()?,
            pip,
            build: None,
            output: output.map(Path::to_owned),
        })
    }

    /// Takes on the whole of a definition file, or refuses it.
    pub fn add_definition(&mut self, definition: &Definition) -> Result<()> {
        let build = Build::new(definition).map_err(Error::in_direct_build)?;
        self.add_files_section(&build.definition)
            .map_err(Error::in_direct_build)?;
        self.build = Some(build);
        Ok(())
    }

    /// Takes on a definition file's `%files` alone. Its build arguments must have been replaced.
    pub fn add_files_section(&mut self, definition: &Definition) -> Result<()> {
        self.definition_copies = files::copies(definition, self.output.as_deref())?;
        Ok(())
    }

    /// Makes `stamp` cover the files that a stage's `%files` copies, whoever builds it.
    pub fn watch_files_of(&mut self, stage: &Definition) {
        self.definition_copies
            .extend(files::of_this_machine(stage, self.output.as_deref()));
    }

    fn all_copies(&self) -> impl Iterator<Item = &FileCopy> {
        self.definition_copies.iter().chain(&self.copies)
    }

    fn listings(&self) -> impl Iterator<Item = &Listing> {
        let of_copies = self.all_copies().map(|copy| &copy.listing);
        of_copies.chain(self.wheelhouses.iter().map(|house| &house.listing))
    }

    /// The files that are named themselves. An output must not replace one.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let roots = self.listings().map(|listing| &listing.root);
        roots
            .chain(&self.pip.paths)
            .chain(self.conda.iter().map(|conda| &conda.path))
            .filter(|path| path.is_file())
            .cloned()
            .collect()
    }

    /// The paths at which the image's own files will probably be replaced.
    pub fn replaced_paths(&self) -> HashSet<PathBuf> {
        self.all_copies()
            .flat_map(FileCopy::possible_paths)
            .collect()
    }

    /// Changes when any file on this machine that the plan reads does. `None` where it reads none.
    pub fn stamp(&self) -> Result<Option<Digest>> {
        let paths: Vec<&PathBuf> = self
            .pip
            .paths
            .iter()
            .chain(self.conda.iter().map(|conda| &conda.path))
            .collect();
        if self.listings().next().is_none()
            && paths.is_empty()
            && self.pip.project_folders.is_empty()
            && self.pip.expanded_lines.is_empty()
        {
            return Ok(None);
        }
        let mut hasher = Hasher::new(None);
        for listing in self.listings() {
            listing.stamp(&mut hasher);
        }
        let output = self
            .output
            .as_deref()
            .and_then(|output| std::path::absolute(output).ok());
        let mut in_projects = Vec::new();
        for folder in &self.pip.project_folders {
            in_projects.extend(files_of(folder)?.iter().map(|file| folder.join(file)));
        }
        in_projects.retain(|file| {
            output
                .as_ref()
                .is_none_or(|output| !file.starts_with(output))
        });
        for path in paths.into_iter().chain(&in_projects) {
            Listing::read(path, Links::Keep, self.output.as_deref())?.stamp(&mut hasher);
        }
        for line in &self.pip.expanded_lines {
            hasher.update(format!("{line}\n").as_bytes());
        }
        hasher.finish().map(Some)
    }

    /// Makes the definition file's additions, and then those of flags, apart from the step that it returns.
    pub fn begin(
        &mut self,
        transaction: &mut Transaction,
        edit_variables: &mut EditVariables,
    ) -> Result<LastStep<'_>> {
        let system = system::install_locked(transaction, &self.pip.locks)?;
        let names_nothing =
            self.pip.is_empty() && !self.pip.paths.is_empty() && self.conda.is_none();
        let supplies = Supplies {
            wheelhouses: mem::take(&mut self.wheelhouses),
            locks: self.pip.take_locks(),
        };
        // They supply `%post` too, unless they are for the Python that a conda environment or a removal is about to change.
        let (early, late) = if self.conda.is_some() || !self.removed.is_empty() {
            (Supplies::default(), supplies)
        } else {
            (supplies, Supplies::default())
        };
        let mut packages = PendingPackages::new(early);

        let mut placed = Vec::new();
        for copy in &self.definition_copies {
            placed.push(copy.apply(transaction).map_err(Error::in_direct_build)?);
        }
        let scratch = self
            .build
            .as_ref()
            .map(|_| transaction.resources.scratch_folder())
            .transpose()?;
        if let (Some(build), Some(scratch)) = (&self.build, &scratch) {
            build
                .apply(transaction, &mut packages, scratch.path())
                .map_err(Error::in_direct_build)?;
            // The real builder takes over from a `%post` that fails here, but not from a flag that does.
            if transaction.permission.may_run {
                packages
                    .install(transaction)
                    .map_err(Error::in_direct_build)?;
            }
        }

        let conda = match &self.conda {
            Some(request) => {
                packages.install(transaction)?;
                let locked = request
                    .apply(transaction)
                    .with_context(|| request.path.display())?;
                packages
                    .changed_pythons
                    .insert(Path::new(CONDA_PREFIX).join("bin/python3"));
                Some(Rc::new(locked))
            }
            None => None,
        };
        // Before the packages, since a file may be the Python that they are for, or the script that chooses it.
        let first_of_flags = placed.len();
        for copy in &self.copies {
            placed.push(copy.apply(transaction)?);
        }
        edit_variables(transaction.image)?;
        let removals = packages.uninstall(transaction, &self.removed)?;
        packages.supply(late);
        packages.take_supplies(transaction)?;
        Ok(LastStep {
            packages,
            pip: &self.pip,
            added: AddedPackages {
                wheels: Vec::new(),
                conda,
                system,
            },
            placed,
            first_of_flags,
            removals,
            notes: Vec::from_iter(names_nothing.then(|| "the requirements name no package".into())),
            _scratch: scratch,
        })
    }
}

/// Reads what the flags ask of pip and of conda. A conda file may list packages for pip, and a lock those for conda.
fn read_requirements(
    request: &AdditionRequest,
    settings: &Settings,
) -> Result<(PipRequest, Option<CondaRequest>)> {
    if request.pip.is_empty()
        && request.requirements.is_empty()
        && request.conda.is_none()
        && !request.mends
    {
        return Ok((PipRequest::default(), None));
    }
    let mut reader = RequestReader::with_host_settings(settings)?;
    let conda = request
        .conda
        .as_ref()
        .map(|path| CondaRequest::read(path, &mut reader))
        .transpose()?;
    for line in &request.pip {
        reader.add_line(line).with_context(|| "--pip")?;
    }
    for path in &request.requirements {
        reader.add_file(path);
    }
    let pip = reader.finish()?;
    let conda = conda.or_else(|| {
        pip.locks
            .iter()
            .find_map(|file| CondaRequest::in_lock(&file.path, &file.lock))
    });
    Ok((pip, conda))
}
