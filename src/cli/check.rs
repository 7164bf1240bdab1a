//! `sifready check`.

use std::path::PathBuf;
use std::slice;

use super::args::{CommonArgs, ReportArgs};
use super::console::Console;
use super::status::Status;
use crate::common::error::Result;
use crate::input::search::expand;
use crate::output::report;
use crate::pipeline::check::check;
use crate::pipeline::job::Job;
use crate::pipeline::report::failure_report;

/// The arguments of `sifready check`.
#[derive(clap::Args)]
pub struct Args {
    /// Image archives or folders, SIFs, sandboxes, definition files, wheels, folders of these, docker://NAME, or -
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    reporting: ReportArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<Status> {
    let reporting = &args.reporting;
    let job = Job::new(&args.common.options(console))?;
    let inputs: Vec<PathBuf> = args.inputs.iter().flat_map(|path| expand(path)).collect();
    let has_several_inputs = inputs.len() > 1;

    let mut reports = Vec::new();
    for input in &inputs {
        let report = check(&job, input).unwrap_or_else(|error| {
            console.error(&error.to_string());
            failure_report(&input.to_string_lossy(), &error)
        });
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
        let summaries = reports.iter().map(|report| report::summary(report, ""));
        console.print(&summaries.collect::<String>())?;
    }
    Ok(reporting.status(&reports))
}
