//! `sifready site`.

use std::path::{Path, PathBuf};
use std::process;

use super::console::Console;
use crate::cluster::built_in::BUILT_IN;
use crate::cluster::load::{load_site, profile_text};
use crate::cluster::probe::Machine;
use crate::common::error::Result;
use crate::common::text::printable;
use crate::output::atomic;
use crate::rules::engine::load_checked_site;

/// The subcommands of `sifready site`.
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
        Command::List => console.print(&built_in_sites()?),
        Command::Show { site } => console.print(&checked_profile(site)?),
        Command::Probe {
            name,
            output,
            force,
        } => {
            let profile = probe(name.as_deref());
            match output {
                Some(path) => atomic::write_file(path, profile.as_bytes(), *force),
                None => console.print(&profile),
            }
        }
    }
}

fn built_in_sites() -> Result<String> {
    let mut text = String::new();
    for site in BUILT_IN {
        let description = load_site(Path::new(site.name))?.description;
        text += &format!("{:10} {description}\n", site.name);
    }
    Ok(text)
}

/// The text of a valid profile, made safe for a terminal.
fn checked_profile(name_or_file: &Path) -> Result<String> {
    let site = load_checked_site(name_or_file)?;
    let mut text = String::new();
    for line in profile_text(name_or_file)?.lines() {
        text += &printable(&line.replace('\t', " "));
        text.push('\n');
    }
    if let Some(base) = &site.extends {
        text += &format!("\n# With what `sifready site show {base}` prints, its facts are:\n");
        for (key, value) in site.known_facts() {
            text += &format!("#   {key}: {}\n", printable(&value));
        }
    }
    Ok(text)
}

fn probe(name: Option<&str>) -> String {
    let machine = Machine {
        root: Path::new("/"),
        run: &command_output,
    };
    let today = jiff::Timestamp::now().strftime("%Y-%m-%d").to_string();
    machine.profile(name, &today)
}

/// `None` where the program is missing or fails.
fn command_output(command_line: &str) -> Option<String> {
    let mut words = command_line.split(' ');
    let program = words.next()?;
    let output = process::Command::new(program).args(words).output().ok()?;
    if !output.status.success() {
        return None;
    }
    // Older releases of Slurm answer on standard error.
    let answer = if output.stdout.is_empty() {
        output.stderr
    } else {
        output.stdout
    };
    Some(String::from_utf8_lossy(&answer).into_owned())
}
