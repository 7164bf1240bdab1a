//! `fix` from start to end.

use std::path::{Path, PathBuf};

use tracing::debug;

use super::conclusion::{StepsToSif, conclude};
use super::hand_over::HandOver;
use super::job::{Job, input_label};
use super::mend::{Mended, add_and_mend};
use super::options::{FixOptions, Options};
use super::refusals::{ensure_convertible, ensure_output_keeps_additions, ensure_target_reads};
use super::repairing::repair;
use super::report::masked;
use super::{definition, privacy};
use crate::additions::bytecode::Compiling;
use crate::additions::definition::scripts;
use crate::additions::plan::AdditionPlan;
use crate::additions::sparing::SparingSink;
use crate::analysis::context::RepairSettings;
use crate::analysis::python::interpreters::Python;
use crate::analysis::secrets::{Mask, Secret};
use crate::analysis::slim::other_gpus::seems_for_others;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::globs::Globs;
use crate::formats::definition::Definition;
use crate::formats::oci::digest::Digest;
use crate::image::Image;
use crate::input::layer::Layer;
use crate::input::name::{definition_named, local_paths};
use crate::input::scan::Sink;
use crate::input::source::{Form, Opened, Source};
use crate::input::stamp::strict_stamp;
use crate::model::output::{Output, OutputFormat, SifCompression};
use crate::model::report::Report;
use crate::output::atomic::Partial;
use crate::output::request::OutputRequest;
use crate::output::sif::{self, SifWriter};
use crate::output::{archive, place};
use crate::repair::requests::{EnvRequests, Log};
use crate::repair::{provenance, runtime_files, self_test};
use crate::rules::engine::matching_rules;

/// A job with what `fix` adds to it, ready for any number of inputs.
pub struct Fixer {
    pub job: Job,
    requests: EnvRequests,
    format: Option<OutputFormat>,
    compression: SifCompression,
    reuse: Option<PathBuf>,
    write_lock: Option<PathBuf>,
    dry_run: bool,
    replaces_its_input: bool,
    /// The profile, logins and certificates, which an output must not replace either.
    pub settings_files: Vec<PathBuf>,
}

/// A `fix` that is done, except that its files still have their hidden names.
pub struct StagedFix {
    /// Masked already.
    pub report: Report,
    /// In the order in which they must appear.
    pub files: Vec<Partial>,
}

impl Fixer {
    pub fn new(options: &FixOptions) -> Result<Self> {
        let requests = EnvRequests {
            rename: options.rename_env.clone(),
            drop: Globs::parse(&options.drop_env)?,
            set: options.set_env.clone(),
        };
        requests.validate()?;
        let mut job = Job::new(&options.common)?;
        job.engine.repairs = repair_settings(options, &requests)?;
        job.compiling = match options.bytecode {
            None => Compiling::Changed,
            Some(true) => Compiling::All,
            Some(false) => Compiling::None,
        };
        ensure_target_reads(options.compression, &job.engine.site)?;
        Ok(Self {
            job,
            requests,
            format: options.format,
            compression: options.compression,
            reuse: options.reuse.clone(),
            write_lock: options.write_lock.clone(),
            dry_run: options.dry_run,
            replaces_its_input: false,
            settings_files: settings_files(&options.common),
        })
    }

    /// Replaces a SIF by its repaired self, whole or not at all. A link keeps leading to it.
    pub fn fix_in_place(mut self, sif: &Path) -> Result<Report> {
        let is_a_sif = sif.is_file() && self.job.open(sif, true)?.source.form() == Form::Sif;
        if !is_a_sif || definition_named(sif)?.is_some() {
            bail!(
                "--in-place is for a SIF on this machine, and {} is none; name an output with -o",
                input_label(sif)
            );
        }
        let real = if sif.is_symlink() {
            sif.canonicalize()?
        } else {
            sif.to_owned()
        };
        self.format = Some(OutputFormat::Sif);
        self.replaces_its_input = true;
        self.fix(&real, &real, true)
    }

    pub fn fix(&self, input: &Path, output: &Path, force: bool) -> Result<Report> {
        let staged = self.stage(input, output, output, force)?;
        for file in staged.files {
            file.commit(force)?;
        }
        Ok(staged.report)
    }

    /// Does everything but give the written files their names. `left_out` is no part of any folder that is added.
    pub fn stage(
        &self,
        input: &Path,
        output: &Path,
        left_out: &Path,
        force: bool,
    ) -> Result<StagedFix> {
        let format = self.format_for(output)?;
        let mut plan = self.job.plan_additions(Some(left_out))?;
        let definition = self.definition_to_build(input, format)?;
        let refusal = match definition.as_ref().map(|definition| {
            plan.add_definition(definition)
                .with_context(|| input_label(input))
        }) {
            Some(Err(error)) if !self.job.hands_over_after(&error) => return Err(error),
            direct => direct.and_then(Result::err),
        };

        let named_inputs = [
            local_paths(input),
            self.settings_files.clone(),
            plan.named_files(),
        ]
        .concat();
        let request = OutputRequest {
            path: output,
            format,
            compression: self.compression,
            reuse: self.reuse.as_deref(),
            force,
            dry_run: self.dry_run,
            replaces_its_input: self.replaces_its_input,
            inputs: &named_inputs,
        };
        // Before the input is opened, which may mean a long download.
        request.ensure_free()?;
        self.ensure_lock_is_free(request)?;

        let mut base = None;
        let direct = refusal.map_or_else(
            || {
                self.convert_input(
                    base.insert(self.job.open(input, true)?).clone(),
                    plan,
                    request,
                    input,
                )
            },
            Err,
        );
        match (direct, definition) {
            (Err(error), Some(definition)) if self.job.hands_over_after(&error) => {
                debug!("the real builder takes over: {error}");
                let (renames, _) = self.requests.split_for_a_base();
                let built = HandOver::build(
                    &self.job,
                    &definition,
                    self.job.base_of(input, base)?,
                    &renames,
                )
                .with_context(|| input_label(input))?;
                let inputs = [&named_inputs[..], &built.paths].concat();
                let request = OutputRequest {
                    inputs: &inputs,
                    ..request
                };
                request.ensure_free()?;
                self.convert(
                    built.opened(),
                    self.job.plan_additions(Some(left_out))?,
                    request,
                    input,
                    Some(&built),
                )
            }
            (direct, _) => direct,
        }
    }

    /// Converts an input without the real builder.
    fn convert_input(
        &self,
        opened: Opened,
        plan: AdditionPlan,
        request: OutputRequest,
        input: &Path,
    ) -> Result<StagedFix> {
        ensure_convertible(&opened, request.format).with_context(|| input_label(input))?;
        // Again, since an input can lead to further files, as a definition file does to its image.
        let inputs = opened.paths.clone();
        let request = OutputRequest {
            inputs: &inputs,
            ..request
        };
        request.ensure_free()?;
        self.convert(opened, plan, request, input, None)
    }

    /// The definition file that is built for this output. Only a SIF is built: a `.def` keeps its sections for later.
    fn definition_to_build(
        &self,
        input: &Path,
        format: OutputFormat,
    ) -> Result<Option<Definition>> {
        let definition = self
            .job
            .recipe
            .definition_of(input)
            .with_context(|| input_label(input))?;
        Ok(definition.filter(|_| format == OutputFormat::Sif))
    }

    /// A digest that changes when a file on this machine does which would be added to the input.
    pub fn stamp_of_additions(
        &self,
        input: &Path,
        output: &Path,
        left_out: &Path,
    ) -> Result<Option<Digest>> {
        let mut plan = self.job.plan_additions(Some(left_out))?;
        if let Some(definition) = self.definition_to_build(input, self.format_for(output)?)? {
            for stage in definition.stages() {
                plan.watch_files_of(
                    &stage
                        .with_arguments_replaced()
                        .with_context(|| input_label(input))?,
                );
            }
        }
        plan.stamp()
    }

    fn ensure_lock_is_free(&self, request: OutputRequest) -> Result<()> {
        let Some(lock) = &self.write_lock else {
            return Ok(());
        };
        if lock.extension().is_none_or(|ending| ending != "toml")
            && self.job.additions.conda.is_none()
        {
            bail!(
                "--write-lock: end the name in .toml, as in pylock.toml, or --requirement will not know it"
            );
        }
        let taken = [request.inputs, &[request.path.to_owned()]].concat();
        place::ensure_free(lock, false, request.force || request.dry_run, &taken)
    }

    /// Reads, adds, repairs, writes and checks the result.
    fn convert(
        &self,
        opened: Opened,
        additions: AdditionPlan,
        request: OutputRequest,
        input: &Path,
        built: Option<&HandOver>,
    ) -> Result<StagedFix> {
        let job = &self.job;
        let format = request.format;
        let input_name = input.to_string_lossy();
        let stamps_before = unverified_stamps(&opened.source, request.inputs);
        let (mut image, sif_writer) = self.read(opened, &additions, request, input)?;
        built.map_or(Ok(()), |built| built.tidy(&mut image))?;
        let requests = built.map_or(self.requests.clone(), |_| {
            self.requests.split_for_a_base().1
        });
        let mut permission = job.permission();
        let as_read = job.engine.context(&image, None);
        let mut secrets = Secret::all(&as_read).to_vec();
        let original_config = (format == OutputFormat::Def && definition::can_build_from(&as_read))
            .then(|| image.config.clone());

        let mut requested = Log::default();
        let Mended {
            applied: mut added,
            changes: cures,
            failed_trials,
        } = add_and_mend(
            job,
            additions,
            &mut image,
            &mut permission,
            input,
            &mut |image| {
                requested = requests.apply(image, &job.engine.repairs.keep_env)?;
                Ok(())
            },
        )?;
        ensure_output_keeps_additions(&image, format)?;
        requested.changes.append(&mut added.removals);
        if built.is_some_and(HandOver::has_installed_packages) {
            added.changed_pythons.extend(
                Python::of_the_job(&job.engine.context(&image, None))
                    .map(|python| python.command.clone()),
            );
        }
        if !request.dry_run {
            added
                .notes
                .extend(job.compile(&mut image, &mut permission, &added.changed_pythons)?);
        }
        if !image.added.is_empty() {
            secrets.extend_from_slice(Secret::all(&job.engine.context(&image, None)));
        }
        let mut repairs = repair(
            job,
            &self.requests,
            &mut image,
            requested,
            format,
            &input_name,
        )?;
        repairs.changes.cures = cures;

        let mut staged = match format {
            OutputFormat::Sif => {
                runtime_files::install_everything(&mut image)?;
                scripts::install(&mut image)?;
                let test = self_test::script(&job.engine.context(&image, Some(format)));
                if let Some(script) = test {
                    self_test::install(&mut image.rootfs, script)?;
                }
                provenance::record(&mut image, &repairs.changes)?;
                sif::finish(sif_writer, request, &image, &job.resources)?
            }
            OutputFormat::Def => definition::stage(job, request, &mut image, original_config)?,
            OutputFormat::DockerArchive | OutputFormat::OciArchive | OutputFormat::Oci => {
                runtime_files::install_exact_values(&mut image)?;
                let keeps_zstd = job.target_reads_zstd_layers();
                archive::write(request, &image, keeps_zstd, &job.resources)?
            }
        };
        if unverified_stamps(&image.source, request.inputs) != stamps_before {
            bail!(
                "{}: the input changed while it was read; run again when nothing writes to it",
                input_label(input)
            );
        }

        let as_written = job.engine.context(&image, Some(format));
        permission.try_out(&as_written);
        secrets.extend_from_slice(Secret::all(&as_written));
        staged
            .notes
            .extend(privacy::protect(&as_written, &mut staged.files)?);
        if let Some(path) = &self.write_lock
            && !self.dry_run
        {
            let text = added.packages.lock_text(path)?;
            let mut lock = Partial::with_bytes(path, text.as_bytes(), &[])?;
            if added.packages.is_lock_private(&text, &image) {
                lock.make_private();
                staged.notes.push(format!(
                    "only you can read {}, since a URL in it holds a token",
                    path.display()
                ));
            }
            staged.files.insert(0, lock);
        }

        let mut report = conclude(job, &as_written, &input_name, &failed_trials, |_, cure| {
            StepsToSif::after_fix(job, &as_written, request.path, format, cure)
        });
        report.changes = [
            built.map(HandOver::changes).unwrap_or_default().into_list(),
            repairs.changes.into_list(),
        ]
        .concat();
        built.inspect(|built| built.name_base_in(&mut report));
        let build_note = Vec::from_iter(built.map(HandOver::note));
        report.output = Some(Output {
            path: request.path.to_string_lossy().into(),
            format,
            written: !self.dry_run,
            notes: [build_note, added.notes, repairs.notes, staged.notes].concat(),
            details: staged.details,
        });
        Ok(StagedFix {
            report: masked(&report, &Mask::new(&secrets, &image.logins)?)?,
            files: staged.files,
        })
    }

    fn format_for(&self, path: &Path) -> Result<OutputFormat> {
        let Some(format) = self.format.or_else(|| OutputFormat::from_extension(path)) else {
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
        if self.job.slims && format == OutputFormat::Def {
            bail!("--slim is for a SIF or an archive, and the output is a definition file");
        }
        if self.reuse.is_some() && format != OutputFormat::Sif {
            bail!("--reuse is for a SIF, and the output is {}", format.name());
        }
        Ok(format)
    }

    /// A SIF takes the files' bytes during the scan, so that each layer is read once.
    fn read(
        &self,
        mut opened: Opened,
        additions: &AdditionPlan,
        request: OutputRequest,
        input: &Path,
    ) -> Result<(Image, Option<SifWriter>)> {
        let mut writer = None;
        if request.format == OutputFormat::Sif && !request.dry_run {
            writer = Some(SifWriter::new(
                request,
                &mut opened.source,
                &self.job.resources,
            )?);
        }
        let gpus = self.job.engine.site.gpus();
        if let Some(writer) = &mut writer
            && self.job.slims
            && !gpus.is_empty()
        {
            let gpus = gpus.to_vec();
            writer.expect_to_lose(move |path| seems_for_others(path, &gpus));
        }
        let mut sink = writer.as_mut().map(|writer| SparingSink {
            sink: writer.sink(),
            spared: additions.replaced_paths(),
        });
        let image = self
            .job
            .read(opened, sink.as_mut().map(|sink| sink as &mut dyn Sink));
        // A scan can fail because of the input, or because the SIF could not be written.
        if let Some(error) = writer.as_mut().and_then(SifWriter::failure) {
            return Err(error);
        }
        let image = image.with_context(|| input_label(input))?;
        if let Some((path, cause)) = image.rootfs.unreadable.first() {
            bail!(
                "{}: {} would be lost, because it cannot be read: {cause}",
                input_label(input),
                path.display()
            );
        }
        Ok((image, writer))
    }
}

fn repair_settings(options: &FixOptions, requests: &EnvRequests) -> Result<RepairSettings> {
    let kept_by_flag = options.common.keep_env.iter();
    let keep_env = Globs::parse(kept_by_flag.chain(requests.names_to_keep()))?;
    let opted_in = matching_rules(&options.apply)?;
    Ok(RepairSettings {
        keep_env,
        unsafe_fixes: options.unsafe_fixes,
        apply: opted_in.into_iter().map(str::to_owned).collect(),
    })
}

fn settings_files(options: &Options) -> Vec<PathBuf> {
    let named = [&options.site, &options.authfile, &options.ca_file];
    let paths = named.into_iter().flatten();
    paths.filter(|path| path.is_file()).cloned().collect()
}

/// Where no digest vouches for an input, only its times can show that a file was torn by a write.
fn unverified_stamps(source: &Source, paths: &[PathBuf]) -> Vec<Option<String>> {
    if source.layers().iter().all(Layer::has_digest) {
        return Vec::new();
    }
    paths.iter().map(|path| strict_stamp(path).ok()).collect()
}
