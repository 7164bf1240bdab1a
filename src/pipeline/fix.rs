//! `fix` from start to end.

use std::path::{Path, PathBuf};

use super::definition;
use super::job::{Job, WayToSif, title};
use super::options::FixOptions;
use super::report::masked;
use crate::analysis::context::RepairSettings;
use crate::analysis::run_command::build_command;
use crate::analysis::secrets::{Mask, Secret};
use crate::analysis::startup::environment::Environment;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::globs::Globs;
use crate::formats::sif::SifObject;
use crate::image::Image;
use crate::input::layer::Layer;
use crate::input::name::local_paths;
use crate::input::source::{Opened, Source};
use crate::input::stamp::strict_stamp;
use crate::model::output::{Output, OutputFormat, SifCompression};
use crate::model::report::{Change, Report};
use crate::output::archive;
use crate::output::atomic::Partial;
use crate::output::request::OutputRequest;
use crate::output::sif::{self, SifWriter};
use crate::repair::requests::EnvRequests;
use crate::repair::{plan, provenance, runtime_files};
use crate::rules::engine::matching_rules;
use crate::target::site::Site;

/// A job with what `fix` adds to it, ready for any number of inputs.
pub struct Fixer {
    pub job: Job,
    requests: EnvRequests,
    format: Option<OutputFormat>,
    compression: SifCompression,
    dry_run: bool,
    /// The profile, logins and certificates, which an output must not replace either.
    pub settings_files: Vec<PathBuf>,
}

impl Fixer {
    pub fn new(options: &FixOptions) -> Result<Self> {
        let common = &options.common;
        let requests = EnvRequests {
            rename: options.rename_env.clone(),
            drop: Globs::parse(&options.drop_env)?,
            set: options.set_env.clone(),
        };
        requests.validate()?;
        let mut job = Job::new(common)?;
        job.engine.repairs = RepairSettings {
            keep_env: Globs::parse(common.keep_env.iter().chain(requests.names_to_keep()))?,
            unsafe_fixes: options.unsafe_fixes,
            apply: matching_rules(&options.apply)?
                .into_iter()
                .map(str::to_owned)
                .collect(),
        };
        if options.compression == SifCompression::Zstd
            && let Some(runtime) = &job.engine.site.runtime
            && !runtime.reads_zstd_sif()
        {
            bail!(
                "--compression zstd needs Apptainer 1.4 or later, and the target's runtime is {runtime}"
            );
        }
        let named_files = [&common.site, &common.authfile, &common.ca_file]
            .into_iter()
            .flatten();
        let settings_files = named_files.filter(|path| path.is_file()).cloned().collect();
        Ok(Self {
            job,
            requests,
            format: options.format,
            compression: options.compression,
            dry_run: options.dry_run,
            settings_files,
        })
    }

    pub fn fix(&self, input: &Path, path: &Path, force: bool) -> Result<Report> {
        let (report, files) = self.stage(input, path, force)?;
        for file in files {
            file.commit(force)?;
        }
        Ok(report)
    }

    /// Does everything but give the written files their names.
    pub fn stage(&self, input: &Path, path: &Path, force: bool) -> Result<(Report, Vec<Partial>)> {
        let job = &self.job;
        let format = self.format_for(path)?;
        // Before the input is opened, which may mean a long download.
        let protected = [local_paths(input), self.settings_files.clone()].concat();
        let request = OutputRequest {
            path,
            format,
            compression: self.compression,
            force,
            dry_run: self.dry_run,
            inputs: &protected,
        };
        request.ensure_free()?;

        let opened = job.open(input, true)?;
        ensure_convertible(&opened, format).with_context(|| title(input))?;
        let inputs = opened.paths.clone();
        let request = OutputRequest {
            inputs: &inputs,
            ..request
        };
        request.ensure_free()?;
        let stamps_before = unverified_stamps(&opened.source, &inputs);
        let (mut image, sif_writer) = self.read(opened, request, input)?;

        let as_read = job.engine.context(&image, None);
        let mut secrets = Secret::all(&as_read).to_vec();
        let is_base_of_a_build =
            format == OutputFormat::Def && definition::can_build_from(&as_read);
        let original_config = is_base_of_a_build.then(|| image.config.clone());
        let name = input.to_string_lossy();
        let (changes, mut notes) = self.repair(&mut image, format, &name)?;

        let staged = match format {
            OutputFormat::Sif => {
                runtime_files::install_everything(&mut image)?;
                provenance::record(&mut image, &changes)?;
                sif::finish(sif_writer, request, &image, &job.resources)?
            }
            OutputFormat::Def => definition::stage(job, request, &mut image, original_config)?,
            OutputFormat::DockerArchive | OutputFormat::OciArchive | OutputFormat::Oci => {
                runtime_files::install_exact_values(&mut image)?;
                archive::write(request, &image, job.reads_zstd_layers(), &job.resources)?
            }
        };
        if unverified_stamps(&image.source, &inputs) != stamps_before {
            bail!(
                "{}: the input changed while it was read; run again when nothing writes to it",
                title(input)
            );
        }

        let as_written = job.engine.context(&image, Some(format));
        secrets.extend_from_slice(Secret::all(&as_written));
        notes.extend(staged.notes);
        let output = Output {
            path: path.to_string_lossy().into(),
            format,
            written: !self.dry_run,
            notes,
        };
        let report = job.report(&as_written, &name, |_| {
            way_to_sif(&job.engine.site, path, format)
        });
        let report = Report {
            changes,
            output: Some(output),
            ..report
        };
        Ok((masked(&report, &Mask::new(&secrets)?)?, staged.files))
    }

    fn format_for(&self, path: &Path) -> Result<OutputFormat> {
        let Some(format) = self.format.or_else(|| OutputFormat::of_path(path)) else {
            bail!(
                "cannot tell what to write to {}: end it in .sif, .def or .tar, or pass --to",
                path.display()
            )
        };
        if self.compression == SifCompression::Zstd && format != OutputFormat::Sif {
            bail!(
                "--compression is for a SIF, and the output is {}",
                format.name()
            );
        }
        Ok(format)
    }

    /// A SIF takes the files' bytes during the scan, so that each layer is read once.
    fn read(
        &self,
        opened: Opened,
        request: OutputRequest,
        input: &Path,
    ) -> Result<(Image, Option<SifWriter>)> {
        let mut writer = None;
        if request.format == OutputFormat::Sif && !request.dry_run {
            writer = Some(SifWriter::new(request, &self.job.resources)?);
        }
        let image = self.job.read(opened, writer.as_mut().map(SifWriter::sink));
        // A scan can fail because of the input, or because the SIF could not be written.
        if let Some(error) = writer.as_mut().and_then(SifWriter::failure) {
            return Err(error);
        }
        let image = image.with_context(|| title(input))?;
        if let Some((path, cause)) = image.rootfs.unreadable.first() {
            bail!(
                "{}: {} would be lost, because it cannot be read: {cause}",
                title(input),
                path.display()
            );
        }
        Ok((image, writer))
    }

    /// Returns the changes, and notes on requests that came to nothing.
    fn repair(
        &self,
        image: &mut Image,
        format: OutputFormat,
        input: &str,
    ) -> Result<(Vec<Change>, Vec<String>)> {
        let engine = &self.job.engine;
        let (mut changes, mut notes) = self.requests.apply(image, &engine.repairs.keep_env)?;
        changes.extend(plan::repair(image, |image| {
            engine.offers(&engine.context(image, Some(format)), input)
        })?);
        for (name, script) in &Environment::of(&engine.context(image, Some(format))).set_by_scripts
        {
            if self.requests.drop.matches(name)
                || self.requests.names_to_keep().any(|kept| kept == name)
            {
                notes.push(format!("{} still sets {name}, after Env", script.display()));
            }
        }
        Ok((changes, notes))
    }
}

/// Where no digest vouches for an input, only its times can show that a file was torn by a write.
fn unverified_stamps(source: &Source, paths: &[PathBuf]) -> Vec<Option<String>> {
    if source.layers().iter().all(Layer::has_digest) {
        return Vec::new();
    }
    paths.iter().map(|path| strict_stamp(path).ok()).collect()
}

fn ensure_convertible(opened: &Opened, format: OutputFormat) -> Result<()> {
    if opened.definition.is_some() && format != OutputFormat::Def {
        bail!("a definition file is fixed into a .def, since its sections need `apptainer build`");
    }
    match &opened.source {
        Source::Wheels(_) => bail!("wheels can be checked, but not fixed"),
        Source::Built(_) if !matches!(format, OutputFormat::Sif | OutputFormat::Def) => {
            bail!(
                "a SIF or sandbox is fixed into a .sif or .def: a build from an archive would replace its scripts"
            )
        }
        Source::Built(built) if built.objects.iter().any(SifObject::is_overlay) => {
            bail!(
                "it has an overlay partition, whose files sifready cannot read; remove it with `apptainer sif del` first"
            )
        }
        _ => Ok(()),
    }
}

/// The commands that turn an output into a SIF.
fn way_to_sif(site: &Site, path: &Path, format: OutputFormat) -> WayToSif {
    let output = path.to_string_lossy().into_owned();
    let sif = path.with_extension("sif").to_string_lossy().into_owned();
    let build = match format {
        OutputFormat::Sif => {
            return WayToSif {
                commands: Vec::new(),
                sif: output,
            };
        }
        OutputFormat::Def => build_command(site, &sif, &output, true),
        _ => build_command(site, &sif, &format!("{}:{output}", format.name()), false),
    };
    WayToSif {
        commands: vec![build],
        sif,
    }
}
