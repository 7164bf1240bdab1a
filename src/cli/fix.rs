//! `sifready fix`.

use std::path::PathBuf;

use super::args::{Common, Repairs, Reporting};
use super::console::Console;
use super::status::Status;
use crate::common::error::Result;
use crate::output::report;
use crate::pipeline::fix::Fixer;
use crate::pipeline::options::FixOptions;
use crate::rules::catalogue::pages;

#[derive(clap::Args)]
pub struct Args {
    /// An image archive or folder, SIF, sandbox, definition file, docker://NAME, or -
    input: PathBuf,
    /// A .sif, a .def, or a .tar that loads as docker-archive: and as oci-archive:
    #[arg(long, short)]
    output: PathBuf,
    /// Print the changes and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    repairs: Repairs,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    reporting: Reporting,
}

pub(super) fn run(args: &Args, console: &Console) -> Result<Status> {
    let options = FixOptions {
        dry_run: args.dry_run,
        ..args.repairs.options(args.common.options(console))
    };
    let reports = [Fixer::new(&options)?.fix(&args.input, &args.output, options.force)?];
    console.print(&report::render(&reports, args.reporting.format(), &pages()))?;
    Ok(args.reporting.status(&reports))
}
