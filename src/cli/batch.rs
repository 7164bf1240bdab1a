//! `sifready batch`.

use std::path::PathBuf;

use super::args::{Common, Repairs, Reporting};
use super::console::Console;
use super::status::Status;
use crate::common::error::{Result, ResultExt};
use crate::common::text;
use crate::model::output::OutputFormat;
use crate::output::report;
use crate::pipeline::batch::shard::Shard;
use crate::pipeline::batch::{Batch, list, made_from};
use crate::rules::catalogue::pages;

#[derive(clap::Args)]
pub struct Args {
    /// A file with one input a line, each with an optional output name, or -
    list: PathBuf,
    /// The folder for the outputs, which are SIFs unless --to says otherwise
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// Take every Nth line from the Ith on [default: this task's share of a Slurm job array]
    #[arg(long, value_name = "I/N", value_parser = Shard::parse)]
    shard: Option<Shard>,
    #[command(flatten)]
    repairs: Repairs,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    reporting: Reporting,
}

pub(super) fn run(args: &Args, console: &Console) -> Result<Status> {
    let mut options = args.repairs.options(args.common.options(console));
    let format = *options.format.get_or_insert(OutputFormat::Sif);
    let items = list::parse(&read_list(args)?, format, |output| {
        made_from(&args.out_dir, output)
    })
    .with_context(|| args.list.display())?;
    let shard = args.shard.map_or_else(
        || Shard::of_slurm_task(|name| options.common.environment.get(name)?.parse().ok()),
        Ok,
    )?;
    let batch = Batch::new(&options, &args.out_dir)?;
    batch.ensure_inputs_are_spared(&items, &args.list)?;
    let (mut reports, mut skipped) = (Vec::new(), 0);
    for (_, item) in items
        .iter()
        .enumerate()
        .filter(|(position, _)| shard.takes(*position))
    {
        let outcome = batch.run(item);
        outcome
            .report
            .error
            .iter()
            .for_each(|error| console.error(error));
        if args.reporting.is_text() {
            let in_full = if args.reporting.verbose {
                report::render(
                    std::slice::from_ref(&outcome.report),
                    args.reporting.format(),
                    &pages(),
                )
            } else {
                String::new()
            };
            console.print(
                &(in_full
                    + &report::summary(
                        &outcome.report,
                        if outcome.was_finished {
                            " (skipped: already finished)"
                        } else {
                            ""
                        },
                    )),
            )?;
        }
        skipped += usize::from(outcome.was_finished);
        reports.push(outcome.report);
    }
    let failed = reports
        .iter()
        .filter(|report| report.error.is_some())
        .count();
    let totals = format!(
        "{} of {}: {} written, {skipped} skipped, {failed} failed\n",
        reports.len(),
        text::count(items.len(), "input"),
        reports.len() - skipped - failed
    );
    console.print(&if args.reporting.is_text() {
        totals
    } else {
        report::render(&reports, args.reporting.format(), &pages())
    })?;
    Ok(args.reporting.status(&reports))
}

fn read_list(args: &Args) -> Result<String> {
    if args.list.as_os_str() != "-" {
        return text::read_text_file(&args.list);
    }
    text::read_text(std::io::stdin()).with_context(|| "cannot read the list")
}
