//! The command line: the only code that prints, or reads the process's environment.

mod args;
mod batch;
mod cache;
mod check;
mod console;
mod constraints;
mod explain;
mod fix;
mod log;
mod meter;
mod signals;
mod site;
mod status;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use console::Console;
use status::Status;

use crate::common::error::{Result, ResultExt};

/// Makes a Docker image work under Apptainer and Singularity, and tells you before the upload whether it will run on
/// your cluster
#[derive(Parser)]
#[command(name = "sifready", version, max_term_width = 110, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Exit status: 0 nothing at the --fail-on level, 1 such findings remain, 2 the job could not be done.

Examples:
  sifready check image.tar --site adastra
  sifready fix docker://rocm/jax -o jax.sif --pip diffrax --add train.py:/opt/
  docker save rocm/jax | sifready fix - -o jax.sif";

#[derive(Subcommand)]
enum Command {
    /// Report what will go wrong, and why
    Check(check::Args),
    /// Write a repaired image, SIF or definition file
    Fix(fix::Args),
    /// Fix many images, resumably
    Batch(batch::Args),
    /// Print an image's Python packages as a pip constraints file
    Constraints(constraints::Args),
    /// List the rules, or explain one
    Explain(explain::Args),
    /// List, show or write cluster profiles
    #[command(subcommand)]
    Site(site::Command),
    /// Show or clean the downloaded blobs
    #[command(subcommand)]
    Cache(cache::Command),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
}

/// Runs the command with the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let console = Console::new();
    signals::clean_up_on_signals();
    // A bug must not look like a verdict: a panic would exit with a status of its own.
    let status = match catch_unwind(AssertUnwindSafe(|| run(cli.command, &console))) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => {
            console.error(&error);
            Status::Failed
        }
        Err(_panic) => Status::Failed,
    };
    ExitCode::from(status as u8)
}

fn run(command: Command, console: &Console) -> Result<Status> {
    log::start()?;
    match command {
        Command::Check(args) => return check::run(&args, console),
        Command::Fix(args) => return fix::run(&args, console),
        Command::Batch(args) => return batch::run(&args, console),
        Command::Constraints(args) => constraints::run(&args, console)?,
        Command::Explain(args) => explain::run(&args, console)?,
        Command::Site(command) => site::run(&command, console)?,
        Command::Cache(command) => cache::run(&command, console)?,
        Command::Completions { shell } => console.print(&completions(shell))?,
        Command::Man { folder } => write_man_pages(&folder)?,
    }
    Ok(Status::Clean)
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sifready", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn write_man_pages(folder: &Path) -> Result<()> {
    clap_mangen::generate_to(Cli::command(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}
