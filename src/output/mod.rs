//! Writes a repaired image in one of the output formats.

mod archive;
pub mod atomic;
mod definition;
mod launcher;
pub mod place;
mod repair_layer;
mod sif;
mod squashfs;

use std::path::{Path, PathBuf};

use crate::analysis::launch::build_command;
use crate::error::{Error, Result};
use crate::image::config::Config;
use crate::options::{OutputFormat, SifCompression};
use crate::report::{Change, Output};
use crate::resources::Resources;
use crate::scan::Sink;
use crate::site::Site;
use crate::subject::Subject;
use atomic::Partial;
pub use definition::clean_archive_beside;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub path: &'a Path,
    pub format: OutputFormat,
    pub compression: SifCompression,
    pub force: bool,
    pub dry_run: bool,
    /// What the job reads. The output replaces none of it, and is no more open than any of it.
    pub inputs: &'a [PathBuf],
}

/// Complete files that still have their hidden names, in the order in which they must appear.
#[derive(Default)]
pub struct Staged {
    pub files: Vec<Partial>,
    pub notes: Vec<String>,
}

impl Request<'_> {
    pub fn ensure_free(&self) -> Result<()> {
        place::ensure_free(self.path, self.format == OutputFormat::Oci, self.force || self.dry_run, self.inputs)
    }
}

pub struct Writer<'a> {
    request: Request<'a>,
    site: &'a Site,
    resources: &'a Resources,
    /// A SIF takes file contents during the scan, so that each layer is read once.
    sif: Option<sif::SifWriter>,
    /// For a definition file: the config that a build would embed, unless the input cannot be built from.
    buildable_config: Option<Config>,
}

impl<'a> Writer<'a> {
    pub fn new(request: Request<'a>, site: &'a Site, resources: &'a Resources) -> Result<Self> {
        let sif = (request.format == OutputFormat::Sif && !request.dry_run)
            .then(|| sif::SifWriter::new(request, resources))
            .transpose()?;
        Ok(Self { request, site, resources, sif, buildable_config: None })
    }

    pub fn sink(&mut self) -> Option<&mut dyn Sink> {
        self.sif.as_mut().map(|sif| sif.sink())
    }

    /// A scan can fail because of the input, or because the SIF could not be written.
    pub fn explain(&mut self, error: Error, input: &str) -> Error {
        self.sif.as_mut().and_then(sif::SifWriter::failure).unwrap_or_else(|| Error::new(format!("{input}: {error}")))
    }

    /// Tells the rules what the format mends by itself, before any repair is chosen.
    pub fn prepare(&mut self, subject: &mut Subject) {
        match self.request.format {
            OutputFormat::Sif => {
                subject.keeps_layers = false;
                subject.has_exact_runscript |= !subject.source.form.is_built();
            }
            OutputFormat::Def => {
                self.buildable_config =
                    definition::is_buildable(subject, self.site).then(|| subject.source.config.clone())
            }
            _ => {}
        }
    }

    pub fn finish(self, subject: &mut Subject, changes: &[Change]) -> Result<(Output, Vec<Partial>)> {
        let Self { request, site, resources, .. } = self;
        let Staged { files, notes } = match request.format {
            OutputFormat::Sif => sif::finish(self.sif, request, subject, changes, resources)?,
            OutputFormat::Def => definition::write(request, subject, self.buildable_config, site, resources)?,
            _ => archive::write(request, subject, site, resources)?,
        };
        let path = request.path.to_string_lossy().into();
        Ok((Output { path, format: request.format, written: !request.dry_run, notes }, files))
    }
}

/// The commands that turn an output into a SIF, and that SIF's name.
pub fn build_steps(site: &Site, path: &Path, format: OutputFormat) -> (Vec<String>, String) {
    let (output, sif) =
        (path.to_string_lossy().into_owned(), path.with_extension("sif").to_string_lossy().into_owned());
    match format {
        OutputFormat::Sif => (Vec::new(), output),
        OutputFormat::Def => (vec![build_command(site, &sif, &output, true)], sif),
        _ => (vec![build_command(site, &sif, &format!("{}:{output}", format.name()), false)], sif),
    }
}
