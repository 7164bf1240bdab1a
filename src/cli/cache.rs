//! `sifready cache`.

use super::args::process_environment;
use super::console::Console;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::common::text::{count, size};
use crate::input::registry::cache::Cache;
use crate::input::registry::settings::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the cache is and what it holds; SIFREADY_CACHEDIR moves it
    Show,
    /// Remove every blob that is not being downloaded
    Clean,
}

pub fn run(command: &Command, console: &Console) -> Result<()> {
    let cache = Cache::locate(
        &Settings {
            environment: process_environment(),
            ..Settings::default()
        },
        &Resources::default(),
    );
    let (verb, usage) = match command {
        Command::Show => ("holds", cache.usage()),
        Command::Clean => ("removed", cache.clean()?),
    };
    let (blobs, partial) = (
        count(usage.blobs, "blob"),
        count(usage.partial, "partial download"),
    );
    console.print(&format!(
        "{}: {verb} {blobs} and {partial}, {}\n",
        cache.folder.display(),
        size(usage.bytes)
    ))
}
