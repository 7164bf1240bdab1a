//! All that is to be added to one input. What can be found wrong is found here, before any layer is read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::copy::{CopyStyle, FileCopy, PlacedCopy};
use super::definition::build::Build;
use super::definition::files;
use super::listing::{Links, Listing};
use super::packages::{PendingPackages, Supplies, python_of_the_job};
use super::python::lock::{LockUse, has_token, lock_of};
use super::python::reader::RequestReader;
use super::python::request::PipRequest;
use super::python::wheel_file::WheelFile;
use super::python::wheelhouse::Wheelhouse;
use super::request::AdditionRequest;
use super::transaction::Transaction;
use crate::common::error::{Error, Result, ResultExt};
use crate::formats::definition::Definition;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::formats::pip::pylock::Lock;
use crate::http::settings::Settings;
use crate::image::Image;

/// Where the image records the wheels that were added to it.
const LOCK_IN_IMAGE: &str = "/.singularity.d/pylock.toml";

/// The additions, with the files on this machine listed and the requirements read.
pub struct AdditionPlan {
    /// Those of `%files`.
    definition_copies: Vec<FileCopy>,
    /// Those of `--add`.
    copies: Vec<FileCopy>,
    wheelhouses: Vec<Wheelhouse>,
    pip: PipRequest,
    build: Option<Build>,
    /// It is no part of any folder that is added.
    output: Option<PathBuf>,
}

/// What came of a plan, beyond the changed image.
#[derive(Default)]
pub struct Applied {
    pub notes: Vec<String>,
    /// Of the packages that were added, with local wheels by their paths.
    pub lock: String,
    /// A URL in the lock holds a token.
    pub is_lock_private: bool,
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
        Ok(Self {
            copies,
            definition_copies: Vec::new(),
            wheelhouses: wheelhouses.collect::<Result<_>>()?,
            pip: read_requirements(request, settings)?,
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
        if self.listings().next().is_none()
            && self.pip.paths.is_empty()
            && self.pip.expanded_lines.is_empty()
        {
            return Ok(None);
        }
        let mut hasher = Hasher::new(None);
        for listing in self.listings() {
            listing.stamp(&mut hasher);
        }
        for path in &self.pip.paths {
            Listing::read(path, Links::Keep, self.output.as_deref())?.stamp(&mut hasher);
        }
        for line in &self.pip.expanded_lines {
            hasher.update(format!("{line}\n").as_bytes());
        }
        hasher.finish().map(Some)
    }

    /// Makes the additions: the definition file's, then the files of flags, then their packages.
    /// A file that a flag adds has the last word over all of them.
    pub fn apply(
        mut self,
        transaction: &mut Transaction,
        edit_variables: &mut EditVariables,
    ) -> Result<Applied> {
        let names_nothing = self.pip.is_empty() && !self.pip.paths.is_empty();
        let supplies = Supplies {
            wheelhouses: self.wheelhouses,
            locks: self.pip.take_locks(),
        };
        let mut packages = PendingPackages::new(supplies);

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

        // Before the packages, since a file may be the Python that they are for, or the script that chooses it.
        let first_of_flags = placed.len();
        for copy in &self.copies {
            placed.push(copy.apply(transaction)?);
        }
        edit_variables(transaction.image)?;
        packages.take_supplies(transaction)?;
        if !self.pip.is_empty() {
            let python = python_of_the_job(transaction)?;
            packages.ask(transaction, &python, self.pip, "cannot add the packages")?;
        }
        let first_of_packages = transaction.image.source.layers().len() as u32;
        packages.install(transaction)?;
        record_in_image(transaction.image, &packages.installed)?;
        restore_displaced(transaction, &placed[first_of_flags..], first_of_packages)?;

        for copy in &placed {
            copy.note_private_files(transaction.image)?;
        }
        let image = &mut *transaction.image;
        // `%post` often removes what `%files` brought for it.
        image
            .added
            .retain(|addition| image.rootfs.get_link(&addition.path).is_some());

        let mut notes = packages.notes;
        if names_nothing {
            notes.push("the requirements name no package".into());
        }
        drop(scratch);
        let lock = lock_of(Vec::new(), &packages.installed, LockUse::Repeating).text()?;
        let is_lock_private = packages.installed.iter().any(has_token)
            || image.logins.iter().any(|login| lock.contains(login));
        Ok(Applied {
            notes,
            lock,
            is_lock_private,
        })
    }
}

fn read_requirements(request: &AdditionRequest, settings: &Settings) -> Result<PipRequest> {
    if request.pip.is_empty() && request.requirements.is_empty() {
        return Ok(PipRequest::default());
    }
    let mut reader = RequestReader::with_host_settings(settings)?;
    for line in &request.pip {
        reader.add_line(line).with_context(|| "--pip")?;
    }
    for path in &request.requirements {
        reader.add_file(path);
    }
    reader.finish()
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

/// Stores the lock in the image. It keeps what an earlier `fix` added.
fn record_in_image(image: &mut Image, wheels: &[WheelFile]) -> Result<()> {
    if wheels.is_empty() {
        return Ok(());
    }
    let earlier = match image.rootfs.text(LOCK_IN_IMAGE) {
        Some(text) => Lock::parse(&text).with_context(|| LOCK_IN_IMAGE)?.packages,
        None => Vec::new(),
    };
    let lock = lock_of(earlier, wheels, LockUse::InImage);
    image.rootfs.put_file(LOCK_IN_IMAGE, 0o644, lock.text()?)?;
    Ok(())
}
