//! `sifready site`.

use std::path::{Path, PathBuf};

use super::console::Console;
use crate::common::error::Result;
use crate::common::text::printable;
use crate::output::atomic;
use crate::rules::engine::load_checked_site;
use crate::target::built_in::{BUILT_IN, load_site, profile_text};
use crate::target::probe::Machine;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in sites
    List,
    /// Check a profile and print it, with its sources
    Show {
        /// A built-in site or a profile's file
        #[arg(value_name = "NAME|FILE")]
        site: PathBuf,
    },
    /// Print a profile of this machine; run it on a compute node
    Probe {
        /// The site's name [default: the host's name]
        #[arg(long)]
        name: Option<String>,
        /// Write it to this file
        #[arg(long, short)]
        output: Option<PathBuf>,
        /// Replace that file if it exists
        #[arg(long)]
        force: bool,
    },
}

pub fn run(command: &Command, console: &Console) -> Result<()> {
    match command {
        Command::List => {
            let row = |(name, _): &(&str, &str)| {
                Ok(format!(
                    "{name:10} {}\n",
                    load_site(Path::new(name))?.description
                ))
            };
            console.print(&BUILT_IN.iter().map(row).collect::<Result<String>>()?)
        }
        Command::Show { site } => {
            load_checked_site(site)?;
            console.print(
                &profile_text(site)?
                    .lines()
                    .map(|line| printable(&line.replace('\t', " ")) + "\n")
                    .collect::<String>(),
            )
        }
        Command::Probe {
            name,
            output,
            force,
        } => {
            let today = jiff::Timestamp::now().strftime("%Y-%m-%d").to_string();
            let profile = Machine {
                root: Path::new("/"),
                run: &output_of,
            }
            .profile(name.as_deref(), &today);
            output.as_ref().map_or_else(
                || console.print(&profile),
                |path| atomic::write_file(path, profile.as_bytes(), *force),
            )
        }
    }
}

fn output_of(command_line: &str) -> Option<String> {
    let mut words = command_line.split(' ');
    let output = std::process::Command::new(words.next()?)
        .args(words)
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
