//! What a package manager has changed between two unpacked roots, as layers.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::additions::layer::{FileBody, NewLayer};
use crate::additions::transaction::Transaction;
use crate::common::error::{Result, ResultExt};

/// The runtime's own folders, and what a package manager keeps only for itself.
const LEFT_OUT: [&str; 14] = [
    ".singularity.d",
    "dev",
    "proc",
    "run",
    "sys",
    "tmp",
    "var/tmp",
    "var/log",
    "var/lib/apt/lists",
    "var/cache/apk",
    "var/cache/apt",
    "var/cache/dnf",
    "var/cache/yum",
    "var/cache/zypp",
];
/// A runtime ignores the bits for setuid and setgid.
const PERMISSIONS: u32 = 0o777;

/// Paths are relative to the roots.
pub struct Difference {
    after: PathBuf,
    /// What is gone, or has become another kind of file. A folder stands for all that is in it.
    removed: Vec<PathBuf>,
    /// What is new or changed. A folder comes before its contents.
    written: Vec<PathBuf>,
}

impl Difference {
    pub fn between(before: &Path, after: &Path) -> Result<Self> {
        let mut removed: Vec<PathBuf> = Vec::new();
        for (path, old) in entries(before)? {
            let new = after.join(&path).symlink_metadata();
            let is_covered = removed
                .last()
                .is_some_and(|folder| path.starts_with(folder));
            if !is_covered && !new.is_ok_and(|new| new.file_type() == old.file_type()) {
                removed.push(path);
            }
        }
        let mut written = Vec::new();
        for (path, new) in entries(after)? {
            let is_replaced = removed.iter().any(|folder| path.starts_with(folder));
            if is_replaced || !is_unchanged(&before.join(&path), &after.join(&path), &new) {
                written.push(path);
            }
        }
        Ok(Self {
            after: after.into(),
            removed,
            written,
        })
    }

    /// Makes a layer of the removals, if there are any, and one of the new files.
    pub fn add_to(&self, transaction: &mut Transaction) -> Result<()> {
        let root = Path::new("/");
        if !self.removed.is_empty() {
            transaction.add_layer("sifready: remove what system packages replace", |layer| {
                self.removed
                    .iter()
                    .try_for_each(|path| layer.remove(&root.join(path)))
            })?;
        }
        transaction.add_layer("COPY system packages # sifready", |layer| {
            for path in &self.written {
                let destination = root.join(path);
                write(layer, &self.after.join(path), &destination)
                    .with_context(|| destination.display().to_string())?;
            }
            Ok(())
        })
    }
}

/// Lists a root in a fixed order, without what is left out.
fn entries(root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let is_wanted = |path: &Path| !LEFT_OUT.iter().any(|folder| path == root.join(folder));
    let walk = WalkDir::new(root)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    let mut entries = Vec::new();
    for entry in walk.filter_entry(|entry| is_wanted(entry.path())) {
        let entry = entry.with_context(|| "cannot read what the package manager has left")?;
        let relative = entry.path().strip_prefix(root).unwrap_or(entry.path());
        entries.push((relative.to_owned(), entry.path().symlink_metadata()?));
    }
    Ok(entries)
}

/// Compares by size and time. A package manager never gives a new file the time of the old one.
fn is_unchanged(old_path: &Path, new_path: &Path, new: &Metadata) -> bool {
    let Ok(old) = old_path.symlink_metadata() else {
        return false;
    };
    if new.is_symlink() {
        return fs::read_link(old_path).ok() == fs::read_link(new_path).ok();
    }
    new.is_dir() || (old.size(), old.mtime()) == (new.size(), new.mtime())
}

/// Writes a folder, link or file. Devices and pipes are left out, since no user can make them.
fn write(layer: &mut NewLayer, source: &Path, destination: &Path) -> Result<()> {
    let metadata = source.symlink_metadata()?;
    if metadata.is_dir() {
        layer.folder(destination)?;
    } else if metadata.is_symlink() {
        layer.symlink(destination, &fs::read_link(source)?)?;
    } else if metadata.is_file() {
        let body = FileBody {
            size: metadata.size(),
            mode: (metadata.mode() & PERMISSIONS) as u16,
            bytes: &mut File::open(source)?,
        };
        layer.file(destination, body)?;
    }
    Ok(())
}
