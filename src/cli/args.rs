//! The flags that several commands share, and their translation into the library's options.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::console::{Console, terminal_width};
use super::status::Status;
use crate::analysis::workload::Workflow;
use crate::model::finding::Severity;
use crate::model::output::{OutputFormat, SifCompression};
use crate::model::report::Report;
use crate::output::report::{self, Format};
use crate::pipeline::options::{FixOptions, Options, SITE_VARIABLE};
use crate::rules::catalogue::pages;

/// Where the folder for `--tmpdir` is looked up, in order.
const TMPDIR_VARIABLES: [&str; 3] = ["APPTAINER_TMPDIR", "SINGULARITY_TMPDIR", "TMPDIR"];

/// A flag whose values are words for the variants of a type that need not know about clap.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    let words = PossibleValuesParser::new(choices.map(|(word, _)| word));
    let values = BTreeMap::from(choices);
    // clap has refused every other word by then.
    words.map(move |word| values[word.as_str()])
}

/// The variables whose name and value are UTF-8.
pub fn process_environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// An empty variable counts as not set.
fn first_path_in(variables: &[&str], environment: &BTreeMap<String, String>) -> Option<PathBuf> {
    variables
        .iter()
        .filter_map(|name| environment.get(*name))
        .find(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// The flags of `check`, `fix` and `batch` that say what to read and what to judge it against.
#[derive(clap::Args)]
pub struct CommonArgs {
    /// A built-in site (see `sifready site list`) or a profile's file [default: SIFREADY_SITE]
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
    /// The cluster's GPU driver, such as 535.274.02 or amdgpu-6.3
    #[arg(long, value_name = "VERSION", help_heading = "Target")]
    driver: Option<String>,
    /// The processors of the cluster's nodes, such as x86-64-v3 or zen3
    #[arg(
        long,
        value_name = "LEVEL",
        value_delimiter = ',',
        help_heading = "Target"
    )]
    cpu: Vec<String>,
    /// The cluster's kernel, as `uname -r` prints it
    #[arg(long, value_name = "VERSION", help_heading = "Target")]
    kernel: Option<String>,
    /// The cluster's runtime, such as apptainer-1.3.6
    #[arg(long, value_name = "NAME-VERSION", help_heading = "Target")]
    runtime: Option<String>,

    /// What the job will run; it is judged as CMD is, and goes into the printed command
    #[arg(long = "command", value_name = "LINE", help_heading = "The job")]
    commands: Vec<String>,
    /// How many nodes the job spans; above 1, MPI is judged and the printed command has srun
    #[arg(long, value_name = "N", help_heading = "The job")]
    nodes: Option<NonZeroU32>,
    /// Judge the image as this engine starts it; `batch` also names the SIFs as its cache does
    #[arg(long, value_name = "ENGINE", value_parser = Workflow::ALL.map(Workflow::name), help_heading = "The job")]
    workflow: Option<String>,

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

    /// Put a file or folder into the image, as in ./project:/opt/project
    #[arg(long, value_name = "SRC:DEST", value_parser = parse_copy, help_heading = "Contents")]
    add: Vec<(PathBuf, PathBuf)>,
    /// Install a wheel, or a folder of wheels, into the image's Python
    #[arg(long, value_name = "PATH", help_heading = "Contents")]
    add_wheels: Vec<PathBuf>,
    /// Install a package, a project's folder or a Git URL with what it needs, and keep all that the image has (needs uv)
    #[arg(
        long,
        value_name = "REQUIREMENT",
        allow_hyphen_values = true,
        help_heading = "Contents"
    )]
    pip: Vec<String>,
    /// The same for a requirements file or pyproject.toml, or install exactly what a uv.lock or pylock.toml lists
    #[arg(long, short, value_name = "FILE", help_heading = "Contents")]
    requirement: Vec<PathBuf>,
    /// Uninstall a Python package
    #[arg(long, value_name = "NAME", help_heading = "Contents")]
    pip_remove: Vec<String>,
    /// Add a conda environment, from environment.yml or an explicit lock, and activate it (needs micromamba)
    #[arg(long, value_name = "FILE", help_heading = "Contents")]
    conda: Option<PathBuf>,
    /// A line of %post, such as 'apt-get update && apt-get install -y gcc'; most need --run
    #[arg(long, value_name = "LINE", help_heading = "Contents")]
    post: Vec<String>,
    /// The value for {{ NAME }} in a definition file
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment, help_heading = "Contents")]
    build_arg: Vec<(String, String)>,
    /// A file of such values, one a line
    #[arg(long, value_name = "FILE", help_heading = "Contents")]
    build_arg_file: Vec<PathBuf>,
    /// Allow running code: %post, a package's build, and the image's imports (needs Apptainer or Singularity)
    #[arg(long, help_heading = "Contents")]
    run: bool,
    /// Change the image's packages until what was found is cured; with --run, also install system packages
    #[arg(long, help_heading = "Contents")]
    mend: bool,
    /// Leave out ROCm's files for GPUs that the target lacks, and pip's, apt's and conda's download caches
    #[arg(long, help_heading = "Contents")]
    slim: bool,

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

impl CommonArgs {
    pub fn options(&self, console: &Console) -> Options {
        let environment = process_environment();
        Options {
            image: self.image.clone(),
            platform: self.platform.clone(),
            exclude: Vec::new(),
            site: self
                .site
                .clone()
                .or_else(|| first_path_in(&[SITE_VARIABLE], &environment)),
            glibc: self.glibc.clone(),
            gpus: self.gpu.clone(),
            runtime: self.runtime.clone(),
            driver: self.driver.clone(),
            cpus: self.cpu.clone(),
            kernel: self.kernel.clone(),
            commands: self.commands.clone(),
            nodes: self.nodes.map(u32::from),
            workflow: self.workflow.clone(),
            select: self.select.clone(),
            ignore: self.ignore.clone(),
            keep_env: self.keep_env.clone(),
            add: self.add.clone(),
            add_wheels: self.add_wheels.clone(),
            pip: self.pip.clone(),
            requirements: self.requirement.clone(),
            conda: self.conda.clone(),
            pip_remove: self.pip_remove.clone(),
            run: self.run,
            mend: self.mend,
            post: self.post.clone(),
            build_args: self.build_arg.clone(),
            build_arg_files: self.build_arg_file.clone(),
            slim: self.slim,
            jobs: self.jobs.map(usize::from),
            tmpdir: self
                .tmpdir
                .clone()
                .or_else(|| first_path_in(&TMPDIR_VARIABLES, &environment)),
            no_https: self.no_https,
            authfile: self.authfile.clone(),
            ca_file: self.ca_file.clone(),
            environment,
            progress: console.progress(),
        }
    }
}

/// Splits before the last `:/`, so that either path may hold other colons.
fn parse_copy(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    match text.rfind(":/") {
        Some(colon @ 1..) => Ok((text[..colon].into(), text[colon + 1..].into())),
        _ => Err(
            "write a path on this machine, a colon, and a path in the image that begins with `/`",
        ),
    }
}

const REPORT_FORMATS: [(&str, Format); 4] = [
    (
        "text",
        Format::Text {
            verbose: false,
            width: None,
        },
    ),
    ("json", Format::Json),
    ("sarif", Format::Sarif),
    ("html", Format::Html),
];

const FAIL_ON_LEVELS: [(&str, FailOn); 3] = [
    ("error", FailOn::AtLeast(Severity::Error)),
    ("warning", FailOn::AtLeast(Severity::Warning)),
    ("never", FailOn::Never),
];

/// The findings that make the exit status 1.
#[derive(Clone, Copy)]
enum FailOn {
    AtLeast(Severity),
    Never,
}

/// The flags that say how reports become output and an exit status.
#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub struct ReportArgs {
    /// The format of the report on standard output
    #[arg(long, default_value = "text", value_parser = one_of(REPORT_FORMATS))]
    format: Format,
    /// The mildest finding that makes the exit status 1
    #[arg(long, value_name = "LEVEL", default_value = "error", value_parser = one_of(FAIL_ON_LEVELS))]
    fail_on: FailOn,
    /// Show the whole report: every note, what the image contains, and what was checked
    #[arg(long, short)]
    pub verbose: bool,
}

impl ReportArgs {
    /// Text is printed as each input is done. The other formats are one document for all inputs.
    pub fn is_text(&self) -> bool {
        matches!(self.format, Format::Text { .. })
    }

    pub fn render(&self, reports: &[Report]) -> String {
        let mut format = self.format;
        if let Format::Text { verbose, width } = &mut format {
            *verbose = self.verbose;
            *width = terminal_width();
        }
        report::render(reports, format, &pages())
    }

    /// The worst status among the reports.
    pub fn status(&self, reports: &[Report]) -> Status {
        if reports.iter().any(|report| report.error.is_some()) {
            return Status::Failed;
        }
        let worst = reports.iter().filter_map(Report::worst).max();
        match self.fail_on {
            FailOn::AtLeast(level) if worst >= Some(level) => Status::Findings,
            _ => Status::Clean,
        }
    }
}

const OUTPUT_FORMATS: [OutputFormat; 5] = [
    OutputFormat::Sif,
    OutputFormat::Def,
    OutputFormat::DockerArchive,
    OutputFormat::OciArchive,
    OutputFormat::Oci,
];

const COMPRESSIONS: [(&str, SifCompression); 2] = [
    ("gzip", SifCompression::Gzip),
    ("zstd", SifCompression::Zstd),
];

/// The flags that `fix` and `batch` add to those of `check`.
#[derive(clap::Args)]
#[command(next_help_heading = "Repairs and output")]
pub struct RepairArgs {
    /// What to write, whatever the output's ending
    #[arg(long, value_name = "FORMAT", value_parser = output_format_parser())]
    to: Option<OutputFormat>,
    /// A SIF's compression; zstd needs Apptainer 1.4 or later
    #[arg(long, value_name = "CODEC", default_value = "gzip", value_parser = one_of(COMPRESSIONS))]
    compression: SifCompression,
    /// Copy unchanged blocks from an earlier SIF, which is faster and gives the same bytes
    #[arg(long, value_name = "OLD.sif")]
    reuse: Option<PathBuf>,
    /// Compile every Python's modules, so that jobs start faster [default: those of a Python that gets a package]
    #[arg(long, overrides_with = "no_bytecode")]
    bytecode: bool,
    /// Compile none
    #[arg(long)]
    no_bytecode: bool,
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
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    set_env: Vec<(String, String)>,
    /// Rename a variable
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_rename)]
    rename_env: Vec<(String, String)>,
}

fn output_format_parser() -> impl TypedValueParser<Value = OutputFormat> {
    one_of(OUTPUT_FORMATS.map(|format| (format.name(), format)))
}

const NO_EQUALS_SIGN: &str = "it needs an `=`";

/// Splits at the first `=`, so that the value may hold more.
fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or(NO_EQUALS_SIGN)?;
    Ok((name.into(), value.into()))
}

/// Splits at the last `=`, since the old name may be an invalid one.
fn parse_rename(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) = text.rsplit_once('=').ok_or(NO_EQUALS_SIGN)?;
    Ok((old.into(), new.into()))
}

impl RepairArgs {
    pub fn options(&self, common: Options) -> FixOptions {
        FixOptions {
            common,
            format: self.to,
            compression: self.compression,
            reuse: self.reuse.clone(),
            bytecode: (self.bytecode || self.no_bytecode).then_some(self.bytecode),
            force: self.force,
            dry_run: false,
            write_lock: None,
            unsafe_fixes: self.unsafe_fixes,
            apply: self.apply.clone(),
            drop_env: self.drop_env.clone(),
            set_env: self.set_env.clone(),
            rename_env: self.rename_env.clone(),
        }
    }
}
