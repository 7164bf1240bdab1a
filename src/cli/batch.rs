//! `sifready batch`.

use std::path::PathBuf;
use std::slice;

use super::args::{CommonArgs, RepairArgs, ReportArgs};
use super::console::{Console, terminal_width};
use super::status::Status;
use crate::analysis::workload::Workflow;
use crate::common::error::{Error, Result, ResultExt};
use crate::common::text;
use crate::model::output::OutputFormat;
use crate::model::report::Report;
use crate::output::report;
use crate::pipeline::batch::list::{self, BatchItem};
use crate::pipeline::batch::shard::Shard;
use crate::pipeline::batch::{Batch, ItemOutcome, made_from};
use crate::pipeline::inputs::images_to_convert;
use crate::pipeline::job::Job;

/// The arguments of `sifready batch`.
#[derive(clap::Args)]
pub struct Args {
    /// A folder of images, a file with one input a line and an optional output name after it, or -
    #[arg(value_name = "LIST|FOLDER")]
    list: PathBuf,
    /// Leave this out of a folder's search; it matches a name, or a path below the folder
    #[arg(long, value_name = "GLOB", help_heading = "Input")]
    exclude: Vec<String>,
    /// The folder for the outputs, which are SIFs unless --to says otherwise
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// Take every Nth line from the Ith on [default: this task's share of a Slurm job array]
    #[arg(long, value_name = "I/N", value_parser = Shard::parse)]
    shard: Option<Shard>,
    #[command(flatten)]
    repairs: RepairArgs,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    reporting: ReportArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<Status> {
    let mut options = args.repairs.options(args.common.options(console));
    let format = options.format.unwrap_or(OutputFormat::Sif);
    options.format = Some(format);
    options.common.exclude.clone_from(&args.exclude);
    let engine = options
        .common
        .workflow
        .as_deref()
        .map(Workflow::parse)
        .transpose()?;
    let items = if args.list.is_dir() {
        let images = images_to_convert(&Job::new(&options.common)?, &args.list, &args.out_dir)?;
        list::of_paths(&images, format, |output| made_from(&args.out_dir, output))?
    } else {
        read_items(args, format, engine)?
    };
    let shard = match args.shard {
        Some(shard) => shard,
        None => Shard::of_slurm_task(|name| options.common.environment.get(name)?.parse().ok())?,
    };
    let batch = Batch::new(&options, &args.out_dir)?;
    batch.ensure_inputs_are_spared(&items, &args.list)?;

    let mut reports = Vec::new();
    let mut skipped = 0;
    for (position, item) in items.iter().enumerate() {
        if !shard.takes(position) {
            continue;
        }
        if engine.is_some() && item.output.ends_with(".sif") && !item.input.contains("://") {
            let BatchItem { input, output } = item;
            console.warn(&format!("{input} has no address after it, so the pipeline must name the file {output} itself"));
        }
        let outcome = batch.run(item);
        if let Some(error) = &outcome.report.error {
            let mut lines = error.lines().map(String::from);
            console.error(&Error::new(lines.next().unwrap_or_default()).with_rows(lines));
        }
        if args.reporting.is_text() {
            console.print(&outcome_text(&outcome, &args.reporting))?;
        }
        if outcome.was_skipped {
            skipped += 1;
        }
        reports.push(outcome.report);
    }

    if args.reporting.is_text() {
        console.print(&report::fitted(
            &totals(&reports, skipped, items.len()),
            terminal_width(),
        ))?;
    } else {
        console.print(&args.reporting.render(&reports))?;
    }
    Ok(args.reporting.status(&reports))
}

fn read_items(
    args: &Args,
    format: OutputFormat,
    engine: Option<Workflow>,
) -> Result<Vec<BatchItem>> {
    let text = if args.list.as_os_str() == "-" {
        text::read_text(std::io::stdin()).with_context(|| "cannot read the list")?
    } else {
        text::read_text_file(&args.list)?
    };
    list::parse(&text, format, engine, |output| {
        made_from(&args.out_dir, output)
    })
    .with_context(|| args.list.display())
}

/// One line, which `--verbose` puts the whole report in front of.
fn outcome_text(outcome: &ItemOutcome, reporting: &ReportArgs) -> String {
    let mut text = String::new();
    if reporting.verbose {
        text += &reporting.render(slice::from_ref(&outcome.report));
    }
    let remark = if outcome.was_skipped {
        " (skipped: already finished)"
    } else {
        ""
    };
    text + &report::summary(&outcome.report, remark, terminal_width())
}

/// `reports` are those of this task's share, and `listed` counts the whole list.
fn totals(reports: &[Report], skipped: usize, listed: usize) -> String {
    let taken = reports.len();
    let failed = reports
        .iter()
        .filter(|report| report.error.is_some())
        .count();
    let written = taken - skipped - failed;
    let inputs = text::count(listed, "input");
    format!("{taken} of {inputs}: {written} written, {skipped} skipped, {failed} failed")
}
