//! `sifready check`.

use std::path::{Path, PathBuf};

use super::args::{CommonArgs, ReportArgs};
use super::console::Console;
use super::status::Status;
use crate::common::error::{Error, Result};
use crate::pipeline::check::check;
use crate::pipeline::inputs::inputs_of;
use crate::pipeline::job::Job;
use crate::pipeline::report::failure_report;

/// The arguments of `sifready check`.
#[derive(clap::Args)]
pub struct Args {
    /// Image archives or folders, SIFs, sandboxes, definition files, wheels, folders or lists of these, docker://NAME, or -
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Leave this out of a folder's search; it matches a name, or a path below the folder
    #[arg(long, value_name = "GLOB", help_heading = "Input")]
    exclude: Vec<String>,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    reporting: ReportArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<Status> {
    let reporting = &args.reporting;
    let mut options = args.common.options(console);
    options.exclude.clone_from(&args.exclude);
    let job = Job::new(&options)?;
    let mut inputs = Vec::new();
    let mut reports = Vec::new();
    let failure = |input: &Path, error: Error| {
        console.error(&error);
        failure_report(&input.to_string_lossy(), &error)
    };
    for argument in &args.inputs {
        match inputs_of(&job, argument) {
            Ok(found) => inputs.extend(found),
            Err(error) => reports.push(failure(argument, error)),
        }
    }
    for (index, input) in inputs.iter().enumerate() {
        console.begin_input(index, inputs.len());
        reports.push(check(&job, input).unwrap_or_else(|error| failure(input, error)));
    }
    console.print(&reporting.render(&reports))?;
    Ok(reporting.status(&reports))
}
