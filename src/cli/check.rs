//! `sifready check`.

use std::path::PathBuf;

use super::args::{Common, Reporting};
use super::console::Console;
use super::status::Status;
use crate::common::error::Result;
use crate::input::search::expand;
use crate::output::report;
use crate::pipeline::check::check;
use crate::pipeline::job::Job;
use crate::pipeline::report::of_failure;
use crate::rules::catalogue::pages;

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
    let (job, format) = (
        Job::new(&args.common.options(console))?,
        args.reporting.format(),
    );
    let inputs: Vec<PathBuf> = args.inputs.iter().flat_map(|typed| expand(typed)).collect();
    let mut reports = Vec::new();
    for input in &inputs {
        let report = check(&job, input).unwrap_or_else(|error| {
            console.error(&error.to_string());
            of_failure(&input.to_string_lossy(), &error)
        });
        if args.reporting.is_text() && report.error.is_none() {
            console.print(
                &(report::render(std::slice::from_ref(&report), format, &pages())
                    + if inputs.len() > 1 { "\n" } else { "" }),
            )?;
        }
        reports.push(report);
    }
    if !args.reporting.is_text() {
        console.print(&report::render(&reports, format, &pages()))?;
    } else if reports.len() > 1 {
        console.print(
            &reports
                .iter()
                .map(|report| report::summary(report, ""))
                .collect::<String>(),
        )?;
    }
    Ok(args.reporting.status(&reports))
}
