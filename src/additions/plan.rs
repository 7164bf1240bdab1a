//! All that is to be added to one input. What can be found wrong is found here, before any layer is read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::copy::{CopyStyle, FileCopy};
use super::definition::build::Build;
use super::definition::files;
use super::listing::{Links, Listing};
use super::packages::PendingPackages;
use super::python::lock::{LocalWheels, lock_of};
use super::python::place::Place;
use super::python::request::{PipRequest, RequestReader};
use super::python::target::TargetPython;
use super::python::wheel_file::WheelFile;
use super::python::wheelhouse::Wheelhouse;
use super::request::AdditionRequest;
use super::workbench::Workbench;
use crate::common::error::{Result, ResultExt};
use crate::formats::definition::Definition;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::formats::pip::pylock::Lock;
use crate::image::Image;
use crate::input::registry::settings::Settings;

/// Where the image records the wheels that were added to it.
const LOCK_IN_IMAGE: &str = "/.singularity.d/pylock.toml";

/// The additions, with the files on this machine listed and the requirements read.
pub struct AdditionPlan {
    /// Those of `%files` come first.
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
}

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
        let mut reader = RequestReader::new(Place::Host, &settings.environment);
        for line in &request.pip {
            reader.add_line(line).with_context(|| "--pip")?;
        }
        for path in &request.requirements {
            reader.add_file(path)?;
        }
        Ok(Self {
            copies,
            wheelhouses: wheelhouses.collect::<Result<_>>()?,
            pip: reader.finish(),
            build: None,
            output: output.map(Path::to_owned),
        })
    }

    /// Takes on the whole of a definition file, or refuses it. `path` is that of the file, for the advice.
    pub fn add_definition(&mut self, definition: &Definition, path: &str) -> Result<()> {
        let build = Build::new(definition, path)?;
        self.add_files_section(&build.definition)?;
        self.build = Some(build);
        Ok(())
    }

    /// Takes on a definition file's `%files` alone. Its build arguments must have been replaced.
    pub fn add_files_section(&mut self, definition: &Definition) -> Result<()> {
        let copies = files::copies(definition, self.output.as_deref())?;
        self.copies.splice(0..0, copies);
        Ok(())
    }

    fn listings(&self) -> impl Iterator<Item = &Listing> {
        let of_copies = self.copies.iter().map(|copy| &copy.listing);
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
        self.copies
            .iter()
            .flat_map(FileCopy::possible_paths)
            .collect()
    }

    /// Changes when any file on this machine that the plan reads does. Nothing where it reads none.
    pub fn stamp(&self) -> Result<Option<Digest>> {
        if self.listings().next().is_none() && self.pip.paths.is_empty() {
            return Ok(None);
        }
        let mut hasher = Hasher::new(None);
        for listing in self.listings() {
            listing.stamp(&mut hasher);
        }
        for path in &self.pip.paths {
            Listing::read(path, Links::Keep, self.output.as_deref())?.stamp(&mut hasher);
        }
        hasher.finish().map(Some)
    }

    /// Packages that flags name come before `%post`, so that a lock can supply all that it asks for.
    pub fn apply(self, bench: &mut Workbench) -> Result<Applied> {
        for copy in &self.copies {
            copy.apply(bench)?;
        }
        let mut notes = Vec::new();
        let mut packages = PendingPackages::default();
        for wheelhouse in &self.wheelhouses {
            let python = TargetPython::in_use(&bench.context())?;
            notes.extend(wheelhouse.choose(packages.selection_for(bench, python)?)?);
        }
        if self.pip.is_empty() && !self.pip.paths.is_empty() {
            notes.push("the requirements name no package".into());
        }
        if !self.pip.is_empty() {
            let python = TargetPython::in_use(&bench.context())?;
            packages.ask(bench, python, self.pip, "cannot add the packages")?;
        }
        if let Some(build) = &self.build {
            let copies = bench.resources.scratch_folder()?;
            build.apply(bench, &mut packages, copies.path())?;
            packages.install(bench)?;
        }
        packages.install(bench)?;

        record_in_image(bench.image, &packages.installed)?;
        let lock = lock_of(Vec::new(), &packages.installed, LocalWheels::ByPath).text()?;
        Ok(Applied { notes, lock })
    }
}

/// The lock keeps what an earlier `fix` added.
fn record_in_image(image: &mut Image, wheels: &[WheelFile]) -> Result<()> {
    if wheels.is_empty() {
        return Ok(());
    }
    let earlier = match image.rootfs.text(LOCK_IN_IMAGE) {
        Some(text) => Lock::parse(&text).with_context(|| LOCK_IN_IMAGE)?.packages,
        None => Vec::new(),
    };
    let lock = lock_of(earlier, wheels, LocalWheels::ByFileName);
    image.rootfs.put_file(LOCK_IN_IMAGE, 0o644, lock.text()?)?;
    Ok(())
}
