//! `sifready constraints`.

use std::path::PathBuf;

use super::args::CommonArgs;
use super::console::Console;
use crate::common::error::Result;
use crate::pipeline::constraints::constraints;
use crate::pipeline::job::Job;

/// The arguments of `sifready constraints`.
#[derive(clap::Args)]
pub struct Args {
    /// An image archive or folder, SIF, sandbox, definition file, docker://NAME, or -
    input: PathBuf,
    #[command(flatten)]
    common: CommonArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let job = Job::new(&args.common.options(console))?;
    console.print(&constraints(&job, &args.input)?)
}
