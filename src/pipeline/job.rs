//! What `check` and `fix` share: options that have been resolved, and the steps at either end.

use crate::analysis::run_command::run_command;
use std::path::Path;

use super::options::Options;
use super::report::of_findings;
use crate::analysis::INTERESTS;
use crate::analysis::context::{Context, RepairSettings};
use crate::analysis::secrets::mask;
use crate::common::error::{Result, ResultExt};
use crate::common::globs::Globs;
use crate::common::process_limits;
use crate::common::resources::Resources;
use crate::formats::oci::platform::Platform;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::Image;
use crate::input::open::Opener;
use crate::input::registry::settings::Settings;
use crate::input::scan::Sink;
use crate::input::select::Selection;
use crate::input::source::Opened;
use crate::model::report::Report;
use crate::rules::engine::{Engine, load_checked_site};
use crate::target::gpu::Gpu;
use crate::target::runtime::Runtime;
use crate::target::site::{Site, parse_glibc};

/// Options that have been checked and resolved, ready for any number of inputs.
pub struct Job {
    pub engine: Engine,
    pub resources: Resources,
    pub registry: Settings,
    selection: Selection,
    /// The flags that name the target, for a command that is suggested.
    pub target_flags: String,
}

/// The commands that lead up to a SIF, and that SIF's name.
pub struct WayToSif {
    pub commands: Vec<String>,
    pub sif: String,
}

/// The site's profile, with single facts in place of its own.
fn target(options: &Options) -> Result<Site> {
    let mut site = match &options.site {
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
        site.gpus = Some(
            options
                .gpus
                .iter()
                .map(|gpu| Gpu::parse(gpu))
                .collect::<Result<_>>()?,
        );
    }
    Ok(site)
}

fn target_flags(options: &Options) -> String {
    let site = options
        .site
        .as_ref()
        .map(|site| site.to_string_lossy().into_owned());
    let gpus = (!options.gpus.is_empty()).then(|| options.gpus.join(","));
    let values = [
        ("image", &options.image),
        ("platform", &options.platform),
        ("site", &site),
        ("glibc", &options.glibc),
        ("gpu", &gpus),
        ("runtime", &options.runtime),
    ];
    let mut flags = String::new();
    for (flag, value) in values {
        if let Some(value) = value {
            flags += &format!(" --{flag} {}", quote_if_needed(value));
        }
    }
    if options.no_https {
        flags += " --no-https";
    }
    flags
}

impl Job {
    pub fn new(options: &Options) -> Result<Self> {
        let site = target(options)?;
        let selection = Selection {
            image: options.image.clone(),
            platform: options
                .platform
                .as_deref()
                .map(Platform::parse)
                .transpose()?,
            site_platform: site
                .architecture
                .map(|architecture| Platform::linux(architecture.oci)),
        };
        let repairs = RepairSettings {
            keep_env: Globs::parse(&options.keep_env)?,
            ..RepairSettings::default()
        };
        let defaults = Resources::default();
        Ok(Self {
            engine: Engine::new(site, repairs, &options.select, &options.ignore)?,
            resources: Resources {
                jobs: options
                    .jobs
                    .unwrap_or(defaults.jobs)
                    .clamp(1, process_limits::most_jobs()),
                tmpdir: options.tmpdir.clone().unwrap_or(defaults.tmpdir),
                progress: options.progress.clone(),
            },
            registry: Settings {
                no_https: options.no_https,
                authfile: options.authfile.clone(),
                ca_file: options.ca_file.clone(),
                environment: options.environment.clone(),
            },
            selection,
            target_flags: target_flags(options),
        })
    }

    pub fn open(&self, input: &Path, wants_layers: bool) -> Result<Opened> {
        let opener = Opener {
            selection: self.selection.clone(),
            registry: &self.registry,
            resources: &self.resources,
            wants_layers,
        };
        opener.open(input).with_context(|| title(input))
    }

    /// Scans and merges the layers. A `sink` gets the files' bytes on the way.
    pub fn read(&self, opened: Opened, sink: Option<&mut dyn Sink>) -> Result<Image> {
        Image::read(opened, INTERESTS, &self.resources, sink)
    }

    pub fn reads_zstd_layers(&self) -> bool {
        self.engine
            .site
            .runtime
            .as_ref()
            .is_some_and(Runtime::reads_zstd_layers)
    }

    /// Runs the rules. The report is not masked yet.
    pub fn report(
        &self,
        context: &Context,
        input: &str,
        way_to_sif: impl FnOnce(&Report) -> WayToSif,
    ) -> Report {
        let findings = self
            .engine
            .run(context, input)
            .into_iter()
            .map(|(finding, _)| finding)
            .collect();
        let mut report = of_findings(context, input, findings);
        if !context.image.is_wheels() && !context.image.source.is_config_only() {
            let way = way_to_sif(&report);
            let mut run = run_command(context, &way.sif);
            run.commands.splice(0..0, way.commands);
            report.run = Some(run);
        }
        report
    }
}

/// What to call an input in an error. A mistyped reference may hold a password.
pub fn title(input: &Path) -> String {
    if input == Path::new("-") {
        "standard input".into()
    } else {
        mask(&input.to_string_lossy())
    }
}
