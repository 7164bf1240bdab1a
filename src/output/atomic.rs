//! Makes an output appear whole or not at all: it is written under a hidden name beside its place, then renamed.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::hidden_name;
use super::place::{GROUP, OTHERS, OWNER, already_exists, folder_of, widest_mode};
use crate::common::error::{Result, ResultExt};

/// What a signal handler must remove.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every partial output, then calls `die`. Until that returns, no output can be begun or finished.
pub fn abandon_all(die: impl FnOnce()) {
    let paths = unfinished();
    for path in paths.iter() {
        remove(path);
    }
    die();
}

fn remove(path: &Path) {
    // Twice, since another thread may still be adding a file to a folder.
    let _ = fs::remove_file(path)
        .or_else(|_| fs::remove_dir_all(path))
        .or_else(|_| fs::remove_dir_all(path));
}

/// An output under its hidden name. It is removed unless it is committed.
pub struct Partial {
    pub file: File,
    /// The hidden name.
    pub path: PathBuf,
    pub destination: PathBuf,
}

impl Partial {
    /// `mode` is narrowed by the umask, by the file that will be replaced, and by the `inputs`.
    pub fn file(destination: &Path, mode: u32, inputs: &[PathBuf]) -> Result<Self> {
        Self::create(destination, inputs, |builder, parent| {
            builder.permissions(Permissions::from_mode(mode));
            Ok(builder.tempfile_in(parent)?.keep()?)
        })
    }

    pub fn folder(destination: &Path, inputs: &[PathBuf]) -> Result<Self> {
        Self::create(destination, inputs, |builder, parent| {
            builder.permissions(Permissions::from_mode(0o777));
            let path = builder.tempdir_in(parent)?.keep();
            Ok((File::open(&path)?, path))
        })
    }

    pub fn with_bytes(destination: &Path, bytes: &[u8], inputs: &[PathBuf]) -> Result<Self> {
        let mut partial = Self::file(destination, 0o666, inputs)?;
        let written = partial.file.write_all(bytes);
        written.with_context(|| partial.cannot_write())?;
        Ok(partial)
    }

    /// `make` creates the file or folder in the given parent, and returns it open and with its path.
    fn create(
        destination: &Path,
        inputs: &[PathBuf],
        make: impl Fn(&mut tempfile::Builder, &Path) -> io::Result<(File, PathBuf)>,
    ) -> Result<Self> {
        for leftover in hidden_name::leftovers(destination) {
            remove(&leftover);
        }
        let prefix = hidden_name::own_prefix(destination);
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix).suffix(hidden_name::SUFFIX);

        let mut registered = unfinished();
        let (file, path) = make(&mut builder, folder_of(destination))
            // The cause alone: the library's own message names the hidden file.
            .map_err(|cause| io::Error::from(cause.kind()))
            .with_context(|| format!("cannot write {}", destination.display()))?;
        registered.push(path.clone());
        drop(registered);

        // The lock shows that this process lives where its id cannot be seen, as in another PID namespace.
        let _ = file.try_lock();
        let partial = Self {
            file,
            path,
            destination: destination.into(),
        };
        partial
            .narrow_mode(inputs)
            .with_context(|| partial.cannot_write())?;
        Ok(partial)
    }

    fn narrow_mode(&self, inputs: &[PathBuf]) -> io::Result<()> {
        let created = self.file.metadata()?;
        let mut allowed = widest_mode(&self.destination, inputs, created.gid());
        // A folder has yet to be filled.
        if created.is_dir() {
            allowed |= OWNER;
        }
        let unwanted = (OWNER | GROUP | OTHERS) & !allowed;
        if created.mode() & unwanted == 0 {
            return Ok(());
        }
        let narrowed = Permissions::from_mode(created.mode() & !unwanted);
        match self.file.set_permissions(narrowed) {
            // A FAT disk or a Windows share has one mode for all its files.
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Ok(()),
            Err(cause) if cause.kind() == ErrorKind::Unsupported => Ok(()),
            other => other,
        }
    }

    /// What to put in front of an error. It names the destination, which is the name that the user knows.
    pub fn cannot_write(&self) -> String {
        format!("cannot write {}", self.destination.display())
    }

    /// Puts the bytes on the disk, after which the file's size and time are final.
    pub fn flush(&self) -> Result<()> {
        if self.path.is_dir() {
            return Ok(());
        }
        self.file.sync_all().with_context(|| self.cannot_write())
    }

    /// Gives the output its name. Only `force` replaces what is there.
    pub fn commit(self, force: bool) -> Result<()> {
        if self.try_commit(force)? {
            Ok(())
        } else {
            Err(already_exists(&self.destination))
        }
    }

    /// Returns false, and keeps the hidden file, where something is in the way.
    pub fn try_commit(&self, force: bool) -> Result<bool> {
        self.flush()?;
        let _no_signal_in_between = unfinished();
        match self.rename(force) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(cause) if cause.kind() == ErrorKind::DirectoryNotEmpty => Ok(false),
            Err(cause) => Err(cause).with_context(|| self.cannot_write()),
        }
    }

    fn rename(&self, force: bool) -> io::Result<()> {
        let is_folder = self.path.is_dir();
        if is_folder && force && self.destination.exists() {
            replace_folder(&self.path, &self.destination)
        } else if is_folder || force {
            // A plain rename replaces any file, but only an empty folder.
            fs::rename(&self.path, &self.destination)
        } else {
            rename_unless_taken(&self.path, &self.destination)
        }
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let mut registered = unfinished();
        remove(&self.path);
        registered.retain(|path| *path != self.path);
    }
}

/// Renames a file, or fails with `AlreadyExists`.
pub fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    let mut path = tempfile::TempPath::try_from_path(from)?;
    path.disable_cleanup(true);
    Ok(path.persist_noclobber(to)?)
}

/// A folder cannot be renamed over another, so the old one steps aside until the new one is in place.
fn replace_folder(new: &Path, place: &Path) -> io::Result<()> {
    let aside = new.with_extension("replaced");
    fs::rename(place, &aside)?;
    if let Err(cause) = fs::rename(new, place) {
        let _ = fs::rename(&aside, place);
        return Err(cause);
    }
    remove(&aside);
    Ok(())
}

/// Writes a small file whole or not at all.
pub fn write_file(path: &Path, bytes: &[u8], force: bool) -> Result<()> {
    Partial::with_bytes(path, bytes, &[])?.commit(force)
}
