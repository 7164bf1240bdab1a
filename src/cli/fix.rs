//! `sifready fix`.

use std::path::PathBuf;

use super::args::{CommonArgs, RepairArgs, ReportArgs};
use super::console::Console;
use super::status::Status;
use crate::common::error::Result;
use crate::pipeline::fix::Fixer;

/// The arguments of `sifready fix`.
#[derive(clap::Args)]
pub struct Args {
    /// An image archive or folder, SIF, sandbox, definition file, docker://NAME, or -
    input: PathBuf,
    /// A .sif, a .def, or a .tar that loads as docker-archive: and as oci-archive:
    #[arg(long, short, required_unless_present = "in_place")]
    output: Option<PathBuf>,
    /// Replace the input, which is a SIF, whole or not at all
    #[arg(long, conflicts_with_all = ["output", "to"])]
    in_place: bool,
    /// Print the changes and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Also write a pylock.toml of the added packages, with which --requirement repeats this build
    #[arg(long, value_name = "FILE", help_heading = "Contents")]
    write_lock: Option<PathBuf>,
    #[command(flatten)]
    repairs: RepairArgs,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    reporting: ReportArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<Status> {
    let mut options = args.repairs.options(args.common.options(console));
    options.dry_run = args.dry_run;
    options.write_lock.clone_from(&args.write_lock);
    let fixer = Fixer::new(&options)?;
    let reports = [match &args.output {
        Some(output) => fixer.fix(&args.input, output, options.force)?,
        None => fixer.fix_in_place(&args.input)?,
    }];
    console.print(&args.reporting.render(&reports))?;
    Ok(args.reporting.status(&reports))
}
