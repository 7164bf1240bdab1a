//! Whether a path may take an output, and how open that output may be.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::common::error::{Error, Result, ResultExt, bail};

const OWNER: u32 = 0o700;
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

pub fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// The path with the links in its folder resolved. The file itself need not exist.
fn location(path: &Path) -> Option<PathBuf> {
    let folder = folder_of(path).canonicalize().ok()?;
    Some(folder.join(path.file_name()?))
}

/// What all names of one file share.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

/// The files and folders that a job reads. No output may replace one, under any of its names.
#[derive(Default)]
pub struct Protected {
    by_location: HashMap<PathBuf, PathBuf>,
    by_identity: HashMap<(u64, u64), PathBuf>,
    /// The folders that hold an input, at any depth.
    by_ancestor: HashMap<PathBuf, PathBuf>,
}

impl Protected {
    pub fn new<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let mut protected = Self::default();
        for input in inputs {
            if let Some(identity) = identity(input) {
                protected.by_identity.insert(identity, input.clone());
            }
            for real in [location(input), input.canonicalize().ok()]
                .into_iter()
                .flatten()
            {
                for folder in real.ancestors().skip(1) {
                    protected
                        .by_ancestor
                        .insert(folder.to_owned(), input.clone());
                }
                protected.by_location.insert(real, input.clone());
            }
        }
        protected
    }

    /// The input that is `output`, lies inside it, or holds it.
    pub fn input_at(&self, output: &Path) -> Option<&PathBuf> {
        if let Some(input) = identity(output).and_then(|identity| self.by_identity.get(&identity)) {
            return Some(input);
        }
        let real = location(output)?;
        let holding = real.ancestors().find_map(|path| self.by_location.get(path));
        holding.or(self.by_ancestor.get(&real))
    }
}

/// Refuses a path that an output must not take, before any work is spent on that output.
pub fn ensure_free(path: &Path, is_folder: bool, force: bool, inputs: &[PathBuf]) -> Result<()> {
    let shown = path.display();
    if path.file_name().is_none_or(|name| name == "-") {
        bail!("{shown} is not a name for the output");
    }
    folder_of(path)
        .canonicalize()
        .with_context(|| format!("cannot write {shown}"))?;
    if Protected::new(inputs).input_at(path).is_some() {
        bail!("the output {shown} is the input, or one is inside the other; choose another name");
    }
    let Ok(existing) = path.metadata().or_else(|_| path.symlink_metadata()) else {
        return Ok(());
    };
    let is_empty_folder = path
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_none());
    if is_folder && !is_empty_folder && !path.join("oci-layout").exists() {
        bail!("{shown} exists and is not an OCI layout, so it will not be replaced");
    }
    if !is_folder && !existing.is_file() && !existing.is_symlink() {
        bail!("{shown} exists and is not a regular file, so it will not be replaced");
    }
    if !force && !is_empty_folder {
        return Err(already_exists(path));
    }
    Ok(())
}

pub fn already_exists(path: &Path) -> Error {
    Error::new(format!(
        "{} already exists; pass --force to replace it",
        path.display()
    ))
}

/// The permission bits that an output may have, if it is to be no more open than the file that it replaces or any
/// of its inputs. `group` is the group that the output belongs to.
pub fn widest_mode(destination: &Path, inputs: &[PathBuf], group: u32) -> u32 {
    let mut mode = OWNER | GROUP | OTHERS;
    for input in inputs {
        // A pipe's mode says nothing about what flows through it.
        if let Some(metadata) = input
            .metadata()
            .ok()
            .filter(|found| found.is_file() || found.is_dir())
        {
            mode &= classes_that_read(&metadata, group);
        }
    }
    if let Ok(replaced) = destination.metadata() {
        mode &= classes_that_read(&replaced, group) & (replaced.mode() | 0o600);
    }
    mode
}

/// All bits of each class of the output's users that may read this file.
fn classes_that_read(file: &Metadata, output_group: u32) -> u32 {
    if file.mode() & 0o004 != 0 {
        OWNER | GROUP | OTHERS
    } else if file.mode() & 0o040 != 0 && file.gid() == output_group {
        OWNER | GROUP
    } else {
        OWNER
    }
}
