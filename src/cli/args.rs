//! The flags that several commands share, and their translation into the library's options.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::console::Console;
use super::status::Status;
use crate::model::finding::Severity;
use crate::model::output::{OutputFormat, SifCompression};
use crate::model::report::Report;
use crate::output::report::Format;
use crate::pipeline::options::{FixOptions, Options};

/// A flag whose values are words for the variants of a type that need not know about clap.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(word, _)| word)).map(move |typed| {
        choices
            .iter()
            .find(|(word, _)| *word == typed)
            .unwrap_or(&choices[0])
            .1
    })
}

pub fn process_environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

#[derive(clap::Args)]
pub struct Common {
    /// A built-in site (see `sifready site list`) or a profile's file
    #[arg(long, value_name = "NAME|FILE", help_heading = "Target")]
    site: Option<PathBuf>,
    /// The cluster's glibc, such as 2.28
    #[arg(long, value_name = "X.Y", help_heading = "Target")]
    glibc: Option<String>,
    /// The cluster's GPUs, such as gfx90a, sm_80 or mi250x
    #[arg(
        long,
        value_name = "ARCH",
        value_delimiter = ',',
        help_heading = "Target"
    )]
    gpu: Vec<String>,
    /// The cluster's runtime, such as apptainer-1.3.6
    #[arg(long, value_name = "NAME-VERSION", help_heading = "Target")]
    runtime: Option<String>,

    /// The image to take where a file holds several
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    image: Option<String>,
    /// Default: the site's, else the only one present, else linux/amd64
    #[arg(long, value_name = "OS/ARCH", help_heading = "Input")]
    platform: Option<String>,
    /// Speak plain HTTP to the registry
    #[arg(long, help_heading = "Input")]
    no_https: bool,
    /// Registry logins, in Docker's format
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    authfile: Option<PathBuf>,
    /// A site's certificate authority for the registry, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    ca_file: Option<PathBuf>,

    /// Run only these rules: ids, families such as `env`, or globs
    #[arg(
        long,
        value_name = "RULE",
        value_delimiter = ',',
        help_heading = "Rules"
    )]
    select: Vec<String>,
    /// Leave these rules out, and their repairs
    #[arg(
        long,
        value_name = "RULE",
        value_delimiter = ',',
        help_heading = "Rules"
    )]
    ignore: Vec<String>,
    /// Keep these variables although they look build-only, secret or the scheduler's
    #[arg(long, value_name = "GLOB", help_heading = "Rules")]
    keep_env: Vec<String>,

    /// Threads to use [default: the CPUs that the process may use]
    #[arg(long, short, value_name = "N", help_heading = "Resources")]
    jobs: Option<NonZeroUsize>,
    /// Where to spool piped or compressed archives [default: APPTAINER_TMPDIR, then TMPDIR]
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    tmpdir: Option<PathBuf>,
}

impl Common {
    pub fn options(&self, console: &Console) -> Options {
        let environment = process_environment();
        let named = ["APPTAINER_TMPDIR", "SINGULARITY_TMPDIR", "TMPDIR"]
            .iter()
            .find_map(|name| environment.get(*name).filter(|folder| !folder.is_empty()));
        Options {
            image: self.image.clone(),
            platform: self.platform.clone(),
            site: self.site.clone(),
            glibc: self.glibc.clone(),
            gpus: self.gpu.clone(),
            runtime: self.runtime.clone(),
            select: self.select.clone(),
            ignore: self.ignore.clone(),
            keep_env: self.keep_env.clone(),
            jobs: self.jobs.map(usize::from),
            tmpdir: self.tmpdir.clone().or(named.map(PathBuf::from)),
            no_https: self.no_https,
            authfile: self.authfile.clone(),
            ca_file: self.ca_file.clone(),
            environment,
            progress: console.progress(),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub struct Reporting {
    /// The format of the report on standard output
    #[arg(long, default_value = "text", value_parser = one_of([("text", Format::Text { verbose: false }), ("json", Format::Json), ("sarif", Format::Sarif), ("html", Format::Html)]))]
    format: Format,
    /// The mildest finding that makes the exit status 1
    #[arg(long, value_name = "LEVEL", default_value = "error", value_parser = one_of([("error", Threshold(Some(Severity::Error))), ("warning", Threshold(Some(Severity::Warning))), ("never", Threshold(None))]))]
    fail_on: Threshold,
    /// Show notes and the inventory in full
    #[arg(long, short)]
    pub verbose: bool,
}

#[derive(Clone, Copy)]
struct Threshold(Option<Severity>);

impl Reporting {
    pub fn format(&self) -> Format {
        if self.is_text() {
            Format::Text {
                verbose: self.verbose,
            }
        } else {
            self.format
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.format, Format::Text { .. })
    }

    pub(super) fn status(&self, reports: &[Report]) -> Status {
        let of = |report: &Report| match self.fail_on.0 {
            _ if report.error.is_some() => Status::Failed,
            Some(level) if report.worst() >= Some(level) => Status::Findings,
            _ => Status::Clean,
        };
        reports.iter().map(of).max().unwrap_or(Status::Clean)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Repairs and output")]
pub struct Repairs {
    /// What to write, whatever the output's ending
    #[arg(long, value_name = "FORMAT", value_parser = one_of([OutputFormat::Sif, OutputFormat::Def, OutputFormat::DockerArchive, OutputFormat::OciArchive, OutputFormat::Oci].map(|format| (format.name(), format))))]
    to: Option<OutputFormat>,
    /// A SIF's compression; zstd needs Apptainer 1.4 or later
    #[arg(long, value_name = "CODEC", default_value = "gzip", value_parser = one_of([("gzip", SifCompression::Gzip), ("zstd", SifCompression::Zstd)]))]
    compression: SifCompression,
    /// Replace an existing output
    #[arg(long)]
    force: bool,
    /// Also make the repairs that change how a working program starts
    #[arg(long)]
    unsafe_fixes: bool,
    /// Make the opt-in repair of these rules
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    apply: Vec<String>,
    /// Drop these variables
    #[arg(long, value_name = "GLOB")]
    drop_env: Vec<String>,
    /// Set a variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = |text: &str| pair(text.split_once('=')))]
    set_env: Vec<(String, String)>,
    /// Rename a variable
    #[arg(long, value_name = "OLD=NEW", value_parser = |text: &str| pair(text.rsplit_once('=')))]
    rename_env: Vec<(String, String)>,
}

fn pair(halves: Option<(&str, &str)>) -> Result<(String, String), &'static str> {
    halves
        .map(|(left, right)| (left.into(), right.into()))
        .ok_or("it needs an `=`")
}

impl Repairs {
    pub fn options(&self, common: Options) -> FixOptions {
        FixOptions {
            common,
            format: self.to,
            compression: self.compression,
            force: self.force,
            dry_run: false,
            unsafe_fixes: self.unsafe_fixes,
            apply: self.apply.clone(),
            drop_env: self.drop_env.clone(),
            set_env: self.set_env.clone(),
            rename_env: self.rename_env.clone(),
        }
    }
}
