//! What `fix` is asked to do, and whether an input is converted directly or built by a runtime first.

use std::path::{Path, PathBuf};

use tracing::debug;

use super::conversion::{Conversion, StagedFix};
use super::hand_over::HandOver;
use super::job::{Job, input_label};
use super::options::{FixOptions, Options};
use super::refusals::{ensure_convertible, ensure_target_reads};
use crate::additions::bytecode::Compiling;
use crate::additions::plan::AdditionPlan;
use crate::analysis::context::RepairSettings;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::globs::Globs;
use crate::formats::definition::Definition;
use crate::formats::oci::digest::Digest;
use crate::input::name::{definition_named, local_paths};
use crate::input::source::{Form, Opened};
use crate::model::output::{OutputFormat, SifCompression};
use crate::model::report::Report;
use crate::output::place;
use crate::output::request::OutputRequest;
use crate::repair::requests::EnvRequests;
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
                let plan = self.job.plan_additions(Some(left_out))?;
                let conversion = Conversion {
                    built: Some(&built),
                    ..self.conversion(request, input)
                };
                conversion.run(built.opened(), plan)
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
        self.conversion(request, input).run(opened, plan)
    }

    fn conversion<'a>(&'a self, request: OutputRequest<'a>, input: &'a Path) -> Conversion<'a> {
        Conversion {
            job: &self.job,
            env_requests: &self.requests,
            write_lock: self.write_lock.as_deref(),
            request,
            input,
            built: None,
        }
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
