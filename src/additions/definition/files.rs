//! The lines of `%files` as copies.

use std::path::{Path, PathBuf};

use super::pattern;
use crate::additions::copy::{CopyStyle, FileCopy};
use crate::additions::listing::{Links, Listing};
use crate::common::error::{Result, ResultExt};
use crate::formats::definition::{Definition, FilesEntry};

/// As for a runtime, a relative source starts at the working directory, and links are followed.
pub fn copies(definition: &Definition, output: Option<&Path>) -> Result<Vec<FileCopy>> {
    let mut copies = Vec::new();
    for entry in definition.files_entries()? {
        let sources = pattern::expand(&entry.source, names_on_this_machine);
        for source in &sources {
            let listing = Listing::read(source, Links::Follow, output)
                .with_context(|| format!("line {}", entry.number))?;
            copies.push(FileCopy {
                listing,
                destination: destination(&entry, source, sources.len()),
                style: CopyStyle::Cp,
            });
        }
    }
    Ok(copies)
}

fn destination(entry: &FilesEntry, source: &Path, source_count: usize) -> PathBuf {
    let root = Path::new("/");
    match &entry.destination {
        // Several can only go into a folder.
        Some(destination) if source_count > 1 => root.join(destination).join(""),
        Some(destination) => root.join(destination),
        None => root.join(source),
    }
}

fn names_on_this_machine(folder: &Path) -> Vec<String> {
    let Ok(entries) = Path::new(".").join(folder).read_dir() else {
        return Vec::new();
    };
    let names = entries.flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.into_string().ok()).collect()
}
