//! `check` and `fix` from start to end: open, scan, merge, check, plan, write.

use std::path::{Path, PathBuf};

use crate::analysis::secrets::{self, Mask, Secret};
use crate::analysis::{Wishes, launch};
use crate::engine::{Engine, matching_rules};
use crate::error::{Doing, Result, bail};
use crate::image::platform::Platform;
use crate::layer::Layer;
use crate::options::{FixOptions, Options, OutputFormat, SifCompression};
use crate::output::atomic::Partial;
use crate::output::{self, Writer};
use crate::plan::{self, Requests};
use crate::process_limits;
use crate::report::Report;
use crate::resources::Resources;
use crate::shell::quote_if_needed;
use crate::site::gpu::Gpu;
use crate::site::policy::Globs;
use crate::site::runtime::Runtime;
use crate::site::{Site, parse_glibc};
use crate::source::{Choice, Form, Opener, Source, input, registry};
use crate::subject::Subject;

/// Options that have been checked and resolved, ready for any number of inputs.
pub struct Job {
    pub engine: Engine,
    pub resources: Resources,
    pub registry: registry::Settings,
    choice: Choice,
    /// The flags that name the target, for a command that is suggested.
    target_flags: String,
}

fn target(options: &Options) -> Result<Site> {
    let mut site = options.site.as_deref().map_or_else(|| Ok(Site::default()), Site::load)?;
    site.glibc = options.glibc.as_deref().map(parse_glibc).transpose()?.or(site.glibc);
    site.runtime = options.runtime.as_deref().map(Runtime::parse).transpose()?.or(site.runtime);
    if !options.gpus.is_empty() {
        site.gpus = Some(options.gpus.iter().map(|gpu| Gpu::parse(gpu)).collect::<Result<_>>()?);
    }
    Ok(site)
}

impl Job {
    pub fn new(options: &Options) -> Result<Self> {
        let (site, defaults) = (target(options)?, Resources::default());
        let choice = Choice {
            image: options.image.clone(),
            platform: options.platform.as_deref().map(Platform::parse).transpose()?,
            site_platform: site.architecture.map(|architecture| Platform::linux(architecture.oci)),
        };
        let wishes = Wishes { keep_env: Globs::parse(&options.keep_env)?, ..Wishes::default() };
        let gpus = Some(options.gpus.join(",")).filter(|gpus| !gpus.is_empty());
        let site_name = options.site.as_ref().map(|site| site.to_string_lossy().into_owned());
        let flags = [
            ("image", &options.image),
            ("platform", &options.platform),
            ("site", &site_name),
            ("glibc", &options.glibc),
            ("gpu", &gpus),
            ("runtime", &options.runtime),
        ];
        let flags = flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!(" --{flag} {}", quote_if_needed(value.as_ref()?))));
        Ok(Self {
            engine: Engine::new(site, wishes, &options.select, &options.ignore)?,
            resources: Resources {
                jobs: options.jobs.unwrap_or(defaults.jobs).clamp(1, process_limits::most_jobs()),
                tmpdir: options.tmpdir.clone().unwrap_or(defaults.tmpdir),
                progress: options.progress.clone(),
            },
            registry: registry::Settings {
                no_https: options.no_https,
                authfile: options.authfile.clone(),
                ca_file: options.ca_file.clone(),
                environment: options.environment.clone(),
            },
            choice,
            target_flags: flags.chain(options.no_https.then(|| " --no-https".into())).collect(),
        })
    }

    pub fn open(&self, input: &Path, wants_layers: bool) -> Result<Source> {
        Opener { choice: self.choice.clone(), registry: &self.registry, resources: &self.resources, wants_layers }
            .open(input)
    }

    pub fn check(&self, input: &Path) -> Result<Report> {
        let read = || Subject::read(self.open(input, self.engine.needs_layers())?, &self.resources, None);
        let (subject, typed) = (read().doing(|| title(input))?, input.to_string_lossy());
        let is_built = subject.source.form.is_built();
        let name =
            input::base_name(&typed) + if is_built || subject.source.definition.is_some() { "-fixed" } else { "" };
        let report = self.report(&subject, &typed, |report| {
            let can_repair = report.findings.iter().any(|finding| finding.fix.as_ref().is_some_and(|fix| fix.safe));
            let fix = |output: &str| {
                format!("sifready fix {} -o {}{}", quote_if_needed(&typed), quote_if_needed(output), self.target_flags)
            };
            match (&subject.source.definition, format!("{name}.sif"), format!("{name}.def")) {
                (Some(_), sif, recipe) => {
                    (vec![fix(&recipe), launch::build_command(&self.engine.site, &sif, &recipe, true)], sif)
                }
                (None, ..) if is_built && !can_repair => (Vec::new(), typed.to_string()),
                (None, sif, _) => (vec![fix(&sif)], sif),
            }
        });
        report.masked(&Mask::new(&secrets::find(&subject))?)
    }

    /// `lead_up` gives the commands that make the SIF, and its name.
    fn report(&self, subject: &Subject, input: &str, lead_up: impl FnOnce(&Report) -> (Vec<String>, String)) -> Report {
        let context = self.engine.context(subject);
        let mut report = Report::new(
            &context,
            input,
            self.engine.run(&context, input).into_iter().map(|(finding, _)| finding).collect(),
        );
        if !subject.is_wheels() && !subject.source.is_config_only {
            let (before, image) = lead_up(&report);
            let mut run = launch::run_command(&context, &image);
            run.commands.splice(0..0, before);
            report.run = Some(run);
        }
        report
    }
}

/// What to call an input in an error. A mistyped reference may hold a password.
fn title(input: &Path) -> String {
    if input == Path::new("-") { "standard input".into() } else { secrets::mask(&input.to_string_lossy()) }
}

pub struct Fixer {
    pub job: Job,
    requests: Requests,
    format: Option<OutputFormat>,
    compression: SifCompression,
    dry_run: bool,
    /// The profile, logins and certificates, which an output must not replace either.
    pub settings_files: Vec<PathBuf>,
}

impl Fixer {
    pub fn new(options: &FixOptions) -> Result<Self> {
        let requests = Requests {
            rename: options.rename_env.clone(),
            drop: Globs::parse(&options.drop_env)?,
            set: options.set_env.clone(),
        };
        requests.validate()?;
        let mut job = Job::new(&options.common)?;
        job.engine.wishes = Wishes {
            keep_env: Globs::parse(options.common.keep_env.iter().chain(requests.names_to_keep()))?,
            unsafe_fixes: options.unsafe_fixes,
            apply: matching_rules(&options.apply)?.into_iter().map(str::to_owned).collect(),
        };
        if let Some(runtime) = job
            .engine
            .site
            .runtime
            .as_ref()
            .filter(|runtime| options.compression == SifCompression::Zstd && !runtime.reads_zstd_sif())
        {
            bail!("--compression zstd needs Apptainer 1.4 or later, and the target's runtime is {runtime}");
        }
        let common = &options.common;
        let settings_files = [&common.site, &common.authfile, &common.ca_file]
            .into_iter()
            .flatten()
            .filter(|path| path.is_file())
            .cloned()
            .collect();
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
        let Some(format) = self.format.or_else(|| OutputFormat::of_path(path)) else {
            bail!("cannot tell what to write to {}: end it in .sif, .def or .tar, or pass --to", path.display())
        };
        if self.compression == SifCompression::Zstd && format != OutputFormat::Sif {
            bail!("--compression is for a SIF, and the output is {}", format.name());
        }
        let (job, typed) = (&self.job, input.to_string_lossy());
        let protected = [input::local_paths(input), self.settings_files.clone()].concat();
        let request = output::Request {
            path,
            format,
            compression: self.compression,
            force,
            dry_run: self.dry_run,
            inputs: &protected,
        };
        // Before the input is opened, which may mean a long download.
        request.ensure_free()?;
        let source = job
            .open(input, true)
            .and_then(|source| ensure_convertible(&source, format).map(|()| source))
            .doing(|| title(input))?;
        let inputs = source.paths.clone();
        let request = output::Request { inputs: &inputs, ..request };
        request.ensure_free()?;
        let stamps_before = unverified_stamps(&source);
        let mut writer = Writer::new(request, &job.engine.site, &job.resources)?;
        let mut subject = Subject::read(source, &job.resources, writer.sink())
            .map_err(|error| writer.explain(error, &title(input)))?;
        if let Some((path, cause)) = subject.rootfs.unreadable.first() {
            bail!("{}: {} would be lost, because it cannot be read: {cause}", title(input), path.display());
        }
        let secrets: Vec<Secret> = secrets::find(&subject);
        writer.prepare(&mut subject);
        let (mut changes, mut notes) = self.requests.apply(&mut subject, &job.engine.wishes.keep_env)?;
        changes.extend(plan::repair(&mut subject, &job.engine, &typed)?);
        let overridden = job.engine.context(&subject).environment().set_by_scripts.clone();
        let is_requested =
            |name: &String| self.requests.drop.matches(name) || self.requests.names_to_keep().any(|kept| kept == name);
        notes.extend(
            overridden
                .iter()
                .filter(|(name, _)| is_requested(name))
                .map(|(name, script)| format!("{} still sets {name}, after Env", script.display())),
        );
        let (mut written, files) = writer.finish(&mut subject, &changes)?;
        written.notes.splice(0..0, notes);
        if unverified_stamps(&subject.source) != stamps_before {
            bail!("{}: the input changed while it was read; run again when nothing writes to it", title(input));
        }
        let report = job.report(&subject, &typed, |_| output::build_steps(&job.engine.site, path, format));
        let report = Report { changes, output: Some(written), ..report };
        Ok((report.masked(&Mask::new(secrets.iter().chain(&secrets::find(&subject)))?)?, files))
    }
}

/// Where no digest vouches for an input, only its times can show that a file was torn by a write.
fn unverified_stamps(source: &Source) -> Vec<Option<String>> {
    if source.layers.iter().all(Layer::has_digest) {
        return Vec::new();
    }
    source.paths.iter().map(|path| input::strict_stamp(path).ok()).collect()
}

fn ensure_convertible(source: &Source, format: OutputFormat) -> Result<()> {
    if source.form == Form::Wheels {
        bail!("wheels can be checked, but not fixed");
    }
    if source.definition.is_some() && format != OutputFormat::Def {
        bail!("a definition file is fixed into a .def, since its sections need `apptainer build`");
    }
    if source.form.is_built() && !matches!(format, OutputFormat::Sif | OutputFormat::Def) {
        bail!("a SIF or sandbox is fixed into a .sif or .def: a build from an archive would replace its scripts");
    }
    if source.sif_objects.iter().any(|object| object.is_overlay()) {
        bail!(
            "it has an overlay partition, whose files sifready cannot read; remove it with `apptainer sif del` first"
        );
    }
    Ok(())
}
