//! `sifready check`.

use std::path::{Path, PathBuf};
use std::slice;

use super::args::{CommonArgs, ReportArgs};
use super::console::{Console, terminal_width};
use super::status::Status;
use crate::common::error::{Error, Result};
use crate::output::report;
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
    let has_several_inputs = inputs.len() + reports.len() > 1;
    for input in &inputs {
        let report = check(&job, input).unwrap_or_else(|error| failure(input, error));
        if reporting.is_text() && report.error.is_none() {
            let mut text = reporting.render(slice::from_ref(&report));
            if has_several_inputs {
                text.push('\n');
            }
            console.print(&text)?;
        }
        reports.push(report);
    }

    if !reporting.is_text() {
        console.print(&reporting.render(&reports))?;
    } else if has_several_inputs {
        let summaries = reports
            .iter()
            .map(|report| report::summary(report, "", terminal_width()));
        console.print(&summaries.collect::<String>())?;
    }
    Ok(reporting.status(&reports))
}
