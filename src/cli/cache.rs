//! `sifready cache`.

use super::args::process_environment;
use super::console::Console;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::common::text::{count, size};
use crate::http::cache::Cache;
use crate::http::settings::Settings;

/// The subcommands of `sifready cache`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the cache is and what it holds; SIFREADY_CACHEDIR moves it
    Show,
    /// Remove every blob that is not being downloaded
    Clean,
}

pub fn run(command: &Command, console: &Console) -> Result<()> {
    let settings = Settings {
        environment: process_environment(),
        ..Settings::default()
    };
    let cache = Cache::locate(&settings, &Resources::default());
    let (verb, usage) = match command {
        Command::Show => ("holds", cache.usage()),
        Command::Clean => ("removed", cache.clean()?),
    };
    let folder = cache.folder.display();
    let blobs = count(usage.blobs, "blob");
    let partial = count(usage.partial, "partial download");
    let size = size(usage.bytes);
    console.print(&format!("{folder}: {verb} {blobs} and {partial}, {size}\n"))
}
