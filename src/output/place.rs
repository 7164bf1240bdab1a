//! Whether a path may take an output, and how open that output may be.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::common::error::{Error, Result, ResultExt, bail};

pub const OWNER: u32 = 0o700;
pub const GROUP: u32 = 0o070;
pub const OTHERS: u32 = 0o007;
const OWNER_READ_WRITE: u32 = 0o600;
const GROUP_READ: u32 = 0o040;
const OTHERS_READ: u32 = 0o004;

/// Returns the parent of a path, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// Returns the path with the links in its folder resolved. The file itself need not exist.
pub fn location(path: &Path) -> Option<PathBuf> {
    let folder = folder_of(path).canonicalize().ok()?;
    Some(folder.join(path.file_name()?))
}

/// What all names of one file share.
#[derive(PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
}

fn file_id(path: &Path) -> Option<FileId> {
    let metadata = path.metadata().ok()?;
    Some(FileId {
        device: metadata.dev(),
        inode: metadata.ino(),
    })
}

/// The files and folders that a job reads. No output may replace one, under any of its names.
/// Each map leads to the input as it was given.
#[derive(Default)]
pub struct Protected {
    by_location: HashMap<PathBuf, PathBuf>,
    by_file_id: HashMap<FileId, PathBuf>,
    /// The folders that hold an input, at any depth.
    by_ancestor: HashMap<PathBuf, PathBuf>,
}

impl Protected {
    pub fn new<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let mut protected = Self::default();
        for input in inputs {
            if let Some(id) = file_id(input) {
                protected.by_file_id.insert(id, input.clone());
            }
            // The two differ where the input is a link.
            if let Some(link) = location(input) {
                protected.add_location(link, input);
            }
            if let Ok(target) = input.canonicalize() {
                protected.add_location(target, input);
            }
        }
        protected
    }

    fn add_location(&mut self, location: PathBuf, input: &Path) {
        for folder in location.ancestors().skip(1) {
            self.by_ancestor.insert(folder.to_owned(), input.to_owned());
        }
        self.by_location.insert(location, input.to_owned());
    }

    /// Returns the input that is `output`, lies inside it, or holds it.
    pub fn input_at(&self, output: &Path) -> Option<&PathBuf> {
        if let Some(id) = file_id(output)
            && let Some(input) = self.by_file_id.get(&id)
        {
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
        let other_way = if path.extension().is_some_and(|ending| ending == "sif") {
            ", or edit a SIF with --in-place"
        } else {
            ""
        };
        bail!(
            "the output {shown} is the input, or one is inside the other; choose another name{other_way}"
        );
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

/// Returns the permission bits that an output may have, if it is to be no more open than the file that it replaces or
/// any of its inputs. `group` is the group that the output belongs to.
pub fn widest_mode(destination: &Path, inputs: &[PathBuf], group: u32) -> u32 {
    let mut mode = OWNER | GROUP | OTHERS;
    for input in inputs {
        // A pipe's mode says nothing about what flows through it.
        if let Ok(metadata) = input.metadata()
            && (metadata.is_file() || metadata.is_dir())
        {
            mode &= classes_that_read(&metadata, group);
        }
    }
    if let Ok(replaced) = destination.metadata() {
        mode &= classes_that_read(&replaced, group);
        mode &= replaced.mode() | OWNER_READ_WRITE;
    }
    mode
}

/// Returns all the permission bits of each class of the output's users (owner, group, others) that may read this file.
fn classes_that_read(file: &Metadata, output_group: u32) -> u32 {
    if file.mode() & OTHERS_READ != 0 {
        OWNER | GROUP | OTHERS
    } else if file.mode() & GROUP_READ != 0 && file.gid() == output_group {
        OWNER | GROUP
    } else {
        OWNER
    }
}
