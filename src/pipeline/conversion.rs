//! One opened image on its way to an output: read, add, repair, write, and check the result.

use std::path::{Path, PathBuf};

use super::conclusion::{StepsToSif, conclude};
use super::hand_over::HandOver;
use super::job::{Job, input_label};
use super::mend::{Mended, add_and_mend};
use super::refusals::ensure_output_keeps_additions;
use super::repairing::repair;
use super::report::masked;
use super::{definition, privacy};
use crate::additions::bytecode::{Compiled, Compiling};
use crate::additions::definition::scripts;
use crate::additions::last_step::Applied;
use crate::additions::plan::AdditionPlan;
use crate::additions::sparing::SparingSink;
use crate::analysis::python::interpreters::Python;
use crate::analysis::secrets::{Mask, Secret};
use crate::analysis::slim::other_gpus::seems_for_others;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::oci::config::Config;
use crate::image::Image;
use crate::input::layer::Layer;
use crate::input::scan::Sink;
use crate::input::source::{Opened, Source};
use crate::input::stamp::strict_stamp;
use crate::model::output::{Output, OutputFormat};
use crate::model::report::{Change, Report};
use crate::output::archive;
use crate::output::atomic::Partial;
use crate::output::request::{OutputRequest, Staged};
use crate::output::sif::{self, SifWriter};
use crate::repair::provenance::Changes;
use crate::repair::requests::{EnvRequests, Log};
use crate::repair::{provenance, runtime_files, self_test};
use crate::running::runner::Permission;

/// What the steps for one input and one output share.
pub struct Conversion<'a> {
    pub job: &'a Job,
    pub env_requests: &'a EnvRequests,
    pub write_lock: Option<&'a Path>,
    pub request: OutputRequest<'a>,
    pub input: &'a Path,
    /// The real builder's result, where that is what is converted.
    pub built: Option<&'a HandOver>,
}

/// A `fix` that is done, except that its files still have their hidden names.
pub struct StagedFix {
    /// Masked already.
    pub report: Report,
    /// In the order in which they must appear.
    pub files: Vec<Partial>,
}

impl Conversion<'_> {
    /// Does everything but give the written files their names.
    pub fn run(&self, opened: Opened, additions: AdditionPlan) -> Result<StagedFix> {
        let (job, request) = (self.job, self.request);
        let format = request.format;
        let input_name = self.input.to_string_lossy();
        let stamps_before = unverified_stamps(&opened.source, request.inputs);
        let (mut image, sif_writer) = self.read(opened, &additions)?;
        if let Some(built) = self.built {
            built.tidy(&mut image)?;
        }
        let as_read = job.engine.context(&image, None);
        let mut secrets = Secret::all(&as_read).to_vec();
        let original_config = (format == OutputFormat::Def && definition::can_build_from(&as_read))
            .then(|| image.config.clone());

        let mut permission = job.permission();
        let (mended, requested) = self.add(additions, &mut image, &mut permission)?;
        if !image.added.is_empty() {
            secrets.extend_from_slice(Secret::all(&job.engine.context(&image, None)));
        }
        let requests = self.env_requests;
        let mut repairs = repair(job, requests, &mut image, requested, format, &input_name)?;
        repairs.changes.cures = mended.changes;

        let mut staged = self.write(&mut image, &repairs.changes, sif_writer, original_config)?;
        if unverified_stamps(&image.source, request.inputs) != stamps_before {
            bail!(
                "{}: the input changed while it was read; run again when nothing writes to it",
                input_label(self.input)
            );
        }

        let as_written = job.engine.context(&image, Some(format));
        permission.try_out(&as_written);
        secrets.extend_from_slice(Secret::all(&as_written));
        let privacy_notes = privacy::protect(&as_written, &mut staged.files)?;
        staged.notes.extend(privacy_notes);
        self.stage_lock(&mended.applied, &image, &mut staged)?;

        let mut report = conclude(
            job,
            &as_written,
            &input_name,
            &mended.failed_trials,
            |_, cure| StepsToSif::after_fix(job, &as_written, request.path, format, cure),
        );
        let mut notes = Vec::new();
        if let Some(built) = self.built {
            built.name_base_in(&mut report);
            report.changes = built.changes().into_list();
            notes.push(built.note());
        }
        report.changes.extend(repairs.changes.into_list());
        report.output = Some(Output {
            path: request.path.to_string_lossy().into(),
            format,
            written: !request.dry_run,
            notes: [notes, mended.applied.notes, repairs.notes, staged.notes].concat(),
            details: staged.details,
        });
        Ok(StagedFix {
            report: masked(&report, &Mask::new(&secrets, &image.logins)?)?,
            files: staged.files,
        })
    }

    /// Reads the image. A SIF takes the files' bytes during the scan, so that each layer is read once.
    fn read(
        &self,
        mut opened: Opened,
        additions: &AdditionPlan,
    ) -> Result<(Image, Option<SifWriter>)> {
        let (job, request) = (self.job, self.request);
        let mut writer = None;
        if request.format == OutputFormat::Sif && !request.dry_run {
            writer = Some(SifWriter::new(request, &mut opened.source, &job.resources)?);
        }
        let gpus = job.engine.site.gpus();
        if let Some(writer) = &mut writer
            && job.slims
            && !gpus.is_empty()
        {
            let gpus = gpus.to_vec();
            writer.expect_to_lose(move |path| seems_for_others(path, &gpus));
        }
        let mut sink = writer.as_mut().map(|writer| SparingSink {
            sink: writer.sink(),
            spared: additions.replaced_paths(),
        });
        let image = job.read(opened, sink.as_mut().map(|sink| sink as &mut dyn Sink));
        // A scan can fail because of the input, or because the SIF could not be written.
        if let Some(error) = writer.as_mut().and_then(SifWriter::failure) {
            return Err(error);
        }
        let image = image.with_context(|| input_label(self.input))?;
        if let Some((path, cause)) = image.rootfs.unreadable.first() {
            bail!(
                "{}: {} would be lost, because it cannot be read: {cause}",
                input_label(self.input),
                path.display()
            );
        }
        Ok((image, writer))
    }

    /// Edits the variables, makes the additions and the cures, and compiles the bytecode.
    /// The log has the edits and removals that the user asked for.
    fn add(
        &self,
        additions: AdditionPlan,
        image: &mut Image,
        permission: &mut Permission,
    ) -> Result<(Mended, Log)> {
        let job = self.job;
        // Invalid names were renamed in the base, before the builder ran.
        let requests = match self.built {
            Some(_) => self.env_requests.split_for_a_base().1,
            None => self.env_requests.clone(),
        };
        let mut requested = Log::default();
        let mut edit_variables = |image: &mut Image| {
            requested = requests.apply(image, &job.engine.repairs.keep_env)?;
            Ok(())
        };
        let mut mended = add_and_mend(
            job,
            additions,
            image,
            permission,
            self.input,
            &mut edit_variables,
        )?;
        ensure_output_keeps_additions(image, self.request.format)?;

        let added = &mut mended.applied;
        requested.changes.append(&mut added.removals);
        if self.built.is_some_and(HandOver::has_installed_packages) {
            let context = job.engine.context(image, None);
            let command = Python::of_the_job(&context).map(|python| python.command.clone());
            added.changed_pythons.extend(command);
        }
        if !self.request.dry_run {
            for compiled in job.compile(image, permission, &added.changed_pythons)? {
                match compiled {
                    Compiled::NoCompiler(note) => added.notes.push(note),
                    // By default, bytecode is a part of adding a package.
                    Compiled::Done(_) if job.compiling != Compiling::All => {}
                    Compiled::Done(description) => requested.changes.push(Change {
                        rule: None,
                        description,
                    }),
                }
            }
        }
        Ok((mended, requested))
    }

    /// Writes the output under its hidden name. `original_config` is that of an input which a `.def` can build from.
    fn write(
        &self,
        image: &mut Image,
        changes: &Changes,
        sif_writer: Option<SifWriter>,
        original_config: Option<Config>,
    ) -> Result<Staged> {
        let (job, request) = (self.job, self.request);
        match request.format {
            OutputFormat::Sif => {
                runtime_files::install_everything(image)?;
                scripts::install(image)?;
                runtime_files::remove_link_to_missing_runscript(&mut image.rootfs);
                let test = self_test::script(&job.engine.context(image, Some(request.format)));
                if let Some(script) = test {
                    self_test::install(&mut image.rootfs, script)?;
                }
                provenance::record(image, changes)?;
                sif::finish(sif_writer, request, image, &job.resources)
            }
            OutputFormat::Def => definition::stage(job, request, image, original_config),
            OutputFormat::DockerArchive | OutputFormat::OciArchive | OutputFormat::Oci => {
                runtime_files::install_exact_values(image)?;
                let keeps_zstd = job.target_reads_zstd_layers();
                archive::write(request, image, keeps_zstd, &job.resources)
            }
        }
    }

    /// Puts the file of `--write-lock` before the output's own, if that is asked for.
    fn stage_lock(&self, added: &Applied, image: &Image, staged: &mut Staged) -> Result<()> {
        let Some(path) = self.write_lock.filter(|_| !self.request.dry_run) else {
            return Ok(());
        };
        let text = added.packages.lock_text(path)?;
        let mut lock = Partial::with_bytes(path, text.as_bytes(), &[])?;
        if added.packages.is_lock_private(&text, image) {
            lock.make_private();
            staged.notes.push(format!(
                "only you can read {}, since a URL in it holds a token",
                path.display()
            ));
        }
        staged.files.insert(0, lock);
        Ok(())
    }
}

/// Where no digest vouches for an input, only its times can show that a file was torn by a write.
fn unverified_stamps(source: &Source, paths: &[PathBuf]) -> Vec<Option<String>> {
    if source.layers().iter().all(Layer::has_digest) {
        return Vec::new();
    }
    paths.iter().map(|path| strict_stamp(path).ok()).collect()
}
