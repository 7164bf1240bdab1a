//! What `check` and `fix` share: options that have been resolved, and the steps that need them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::options::{Options, SITE_VARIABLE};
use crate::additions::bytecode;
use crate::additions::bytecode::{Compiled, Compiling};
use crate::additions::plan::AdditionPlan;
use crate::additions::request::AdditionRequest;
use crate::additions::transaction::Transaction;
use crate::analysis::context::RepairSettings;
use crate::analysis::python::interpreters::Python;
use crate::analysis::secrets::mask;
use crate::analysis::slim::plan::SlimPlan;
use crate::analysis::workload::{JobCommand, Workflow, Workload};
use crate::analysis::{INTERESTS, INTERESTS_FOR_COMPILING};
use crate::cluster::cpu::Cpu;
use crate::cluster::driver::Driver;
use crate::cluster::gpu::Gpu;
use crate::cluster::runtime::Runtime;
use crate::cluster::site::{Site, parse_glibc};
use crate::common::error::{Error, ErrorKind, Result, ResultExt};
use crate::common::globs::Globs;
use crate::common::process_limits;
use crate::common::resources::Resources;
use crate::formats::oci::platform::Platform;
use crate::http::settings::Settings;
use crate::image::Image;
use crate::input::name::definition_named;
use crate::input::open::Opener;
use crate::input::recipe::RecipeFlags;
use crate::input::scan::Sink;
use crate::input::select::ImageChoice;
use crate::input::source::Opened;
use crate::repair::slim::{self, Slimmed};
use crate::rules::engine::{Engine, load_checked_site};
use crate::running::runner::Permission;

/// Options that have been checked and resolved, ready for any number of inputs.
pub struct Job {
    pub engine: Engine,
    pub resources: Resources,
    pub registry: Settings,
    pub additions: AdditionRequest,
    pub recipe: RecipeFlags,
    /// The user has allowed running code.
    pub may_run: bool,
    pub compiling: Compiling,
    pub slims: bool,
    /// What a search leaves out of a folder.
    pub exclude: Globs,
    selection: ImageChoice,
    /// As they were given, for a command that is suggested.
    pub options: Options,
}

impl Job {
    pub fn new(options: &Options) -> Result<Self> {
        let site = target_site(options)?;
        let selection = selection(options, &site)?;
        let repairs = RepairSettings {
            keep_env: Globs::parse(&options.keep_env)?,
            ..RepairSettings::default()
        };
        let mut engine = Engine::new(site, repairs, &options.select, &options.ignore)?;
        engine.workload = workload(options)?;
        let resources = resources(options);
        engine.threads = resources.jobs;
        Ok(Self {
            engine,
            resources,
            registry: Settings {
                no_https: options.no_https,
                authfile: options.authfile.clone(),
                ca_files: Vec::from_iter(options.ca_file.clone()),
                unverified_hosts: Vec::new(),
                environment: options.environment.clone(),
            },
            additions: addition_request(options)?,
            recipe: RecipeFlags::new(&options.post, &options.build_args, &options.build_arg_files)?,
            may_run: options.run,
            compiling: Compiling::None,
            slims: options.slim,
            exclude: Globs::parse(
                options
                    .exclude
                    .iter()
                    .map(|pattern| pattern.trim_start_matches("./").trim_end_matches('/')),
            )?,
            selection,
            options: options.clone(),
        })
    }

    /// Finds the image in an input. Without `wants_layers`, a registry is asked only for its config.
    pub fn open(&self, input: &Path, wants_layers: bool) -> Result<Opened> {
        self.opener(wants_layers)
            .open(input)
            .with_context(|| input_label(input))
    }

    /// Opens the image that a stage of a definition file names.
    pub fn open_base(&self, base: &str) -> Result<Opened> {
        self.opener(true).open_base(base)
    }

    /// The image that the last stage builds on, if that is open already or no definition file names it.
    pub fn base_of(&self, input: &Path, opened: Option<Opened>) -> Result<Option<Opened>> {
        match opened {
            None if definition_named(input)?.is_none() => self.open(input, true).map(Some),
            opened => Ok(opened),
        }
    }

    fn opener(&self, wants_layers: bool) -> Opener<'_> {
        Opener {
            selection: self.selection.clone(),
            registry: &self.registry,
            resources: &self.resources,
            wants_layers,
            exclude: &self.exclude,
            recipe: &self.recipe,
        }
    }

    /// The permission to run code, for one input.
    pub fn permission(&self) -> Permission<'_> {
        Permission::new(self.may_run, &self.registry.environment, &self.resources)
    }

    /// Whether the real builder is to take over after this error of a direct build.
    pub fn hands_over_after(&self, error: &Error) -> bool {
        self.may_run && error.kind() != ErrorKind::Other
    }

    /// Scans and merges the layers. A `sink` gets the files' bytes on the way.
    pub fn read(&self, opened: Opened, sink: Option<&mut dyn Sink>) -> Result<Image> {
        let may_compile = match self.compiling {
            Compiling::None => false,
            Compiling::Changed => {
                self.may_run || opened.definition.is_some() || self.additions.has_packages()
            }
            Compiling::All => true,
        };
        Image::read(
            opened,
            if may_compile {
                &INTERESTS_FOR_COMPILING
            } else {
                INTERESTS
            },
            &self.resources,
            sink,
        )
    }

    /// Lists and reads what the flags add. `output` is no part of any folder that is added.
    pub fn plan_additions(&self, output: Option<&Path>) -> Result<AdditionPlan> {
        AdditionPlan::new(&self.additions, &self.registry, output)
    }

    /// Opens an image for additions.
    pub fn transaction<'a, 'p>(
        &'a self,
        image: &'a mut Image,
        permission: &'a mut Permission<'p>,
    ) -> Transaction<'a, 'p> {
        Transaction::new(
            image,
            permission,
            self.engine.target(),
            &self.registry,
            &self.resources,
        )
    }

    /// Compiles the bytecode that is asked for.
    /// `changed` are the commands of the Pythons that got packages.
    pub fn compile(
        &self,
        image: &mut Image,
        permission: &mut Permission,
        changed: &BTreeSet<PathBuf>,
    ) -> Result<Vec<Compiled>> {
        let commands: Vec<PathBuf> = match self.compiling {
            Compiling::None => Vec::new(),
            Compiling::Changed => changed.iter().cloned().collect(),
            Compiling::All => Python::all(&self.engine.context(image, None))
                .iter()
                .map(|python| python.command.clone())
                .collect(),
        };
        let mut transaction = self.transaction(image, permission);
        commands
            .iter()
            .filter_map(|command| bytecode::compile(&mut transaction, command).transpose())
            .collect()
    }

    /// Does nothing without `--slim`.
    pub fn slim(&self, image: &mut Image) -> Result<Slimmed> {
        if !self.slims {
            return Ok(Slimmed::default());
        }
        let plan = SlimPlan::make(&self.engine.context(image, None));
        slim::apply(plan, image)
    }

    /// False where the target's runtime is unknown.
    pub fn target_reads_zstd_layers(&self) -> bool {
        let runtime = self.engine.site.runtime.as_ref();
        runtime.is_some_and(Runtime::reads_zstd_layers)
    }
}

/// The site's profile, with single facts in place of its own.
fn target_site(options: &Options) -> Result<Site> {
    let default_site = options.environment.get(SITE_VARIABLE).map(Path::new);
    let mut site = match &options.site {
        Some(name_or_file) if default_site == Some(name_or_file) => {
            load_checked_site(name_or_file).with_context(|| SITE_VARIABLE)?
        }
        Some(name_or_file) => load_checked_site(name_or_file)?,
        None => Site::default(),
    };
    if let Some(glibc) = &options.glibc {
        site.glibc = Some(parse_glibc(glibc)?);
    }
    if let Some(runtime) = &options.runtime {
        site.runtime = Some(Runtime::parse(runtime)?);
    }
    if !options.gpus.is_empty() {
        let gpus = options.gpus.iter().map(|gpu| Gpu::parse(gpu));
        site.gpus = Some(gpus.collect::<Result<_>>()?);
    }
    if let Some(driver) = &options.driver {
        site.driver = Some(Driver::parse(driver)?);
    }
    if !options.cpus.is_empty() {
        let cpus = options.cpus.iter().map(|cpu| Cpu::parse(cpu));
        site.cpus = cpus.collect::<Result<_>>()?;
    }
    if let Some(kernel) = &options.kernel {
        site.set_kernel(kernel)?;
    }
    Ok(site)
}

fn workload(options: &Options) -> Result<Workload> {
    let commands = options.commands.iter().map(|line| JobCommand::parse(line));
    let workflow = options.workflow.as_deref().map(Workflow::parse);
    Ok(Workload {
        commands: commands.collect::<Result<_>>()?,
        nodes: options.nodes.unwrap_or(1),
        workflow: workflow.transpose()?,
    })
}

fn selection(options: &Options, site: &Site) -> Result<ImageChoice> {
    let platform = options.platform.as_deref().map(Platform::parse);
    Ok(ImageChoice {
        image: options.image.clone(),
        platform: platform.transpose()?,
        site_platform: site.architecture.map(|known| Platform::linux(known.oci)),
    })
}

fn addition_request(options: &Options) -> Result<AdditionRequest> {
    let request = AdditionRequest {
        files: options.add.clone(),
        wheels: options.add_wheels.clone(),
        pip: options.pip.clone(),
        requirements: options.requirements.clone(),
        conda: options.conda.clone(),
        removed: options.pip_remove.clone(),
        mends: options.mend,
    };
    request.validate()?;
    Ok(request)
}

fn resources(options: &Options) -> Resources {
    let defaults = Resources::default();
    let jobs = options.jobs.unwrap_or(defaults.jobs);
    Resources {
        jobs: jobs.clamp(1, process_limits::most_jobs()),
        tmpdir: options.tmpdir.clone().unwrap_or(defaults.tmpdir),
        progress: options.progress.clone(),
        stash: defaults.stash,
    }
}

/// What to call an input in an error. A mistyped reference may hold a password.
pub fn input_label(input: &Path) -> String {
    if input == Path::new("-") {
        "standard input".into()
    } else {
        mask(&input.to_string_lossy())
    }
}
