//! `sifready check`.

use std::path::PathBuf;

use super::Status;
use super::args::{Common, Reporting};
use super::console::Console;
use crate::error::Result;
use crate::job::Job;
use crate::report::{self, Report};
use crate::source::input;

#[derive(clap::Args)]
pub struct Args {
    /// Image archives or folders, SIFs, sandboxes, definition files, wheels, folders of these, docker://NAME, or -
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    reporting: Reporting,
}

pub(super) fn run(args: &Args, console: &Console) -> Result<Status> {
    let (job, format) = (Job::new(&args.common.options(console))?, args.reporting.format());
    let inputs: Vec<PathBuf> = args.inputs.iter().flat_map(|typed| input::expand(typed)).collect();
    let mut reports = Vec::new();
    for input in &inputs {
        let report = job.check(input).unwrap_or_else(|error| {
            console.error(&error.to_string());
            Report::failed(&input.to_string_lossy(), &error)
        });
        if args.reporting.is_text() && report.error.is_none() {
            console.print(
                &(report::render(std::slice::from_ref(&report), format) + if inputs.len() > 1 { "\n" } else { "" }),
            )?;
        }
        reports.push(report);
    }
    if !args.reporting.is_text() {
        console.print(&report::render(&reports, format))?;
    } else if reports.len() > 1 {
        console.print(&reports.iter().map(|report| report::summary(report, "")).collect::<String>())?;
    }
    Ok(args.reporting.status(&reports))
}
