//! Makes an output appear whole or not at all: it is written under a hidden name beside its place, then renamed.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::hidden_name;
use super::place::{GROUP, OTHERS, OWNER, already_exists, folder_of, widest_mode};
use crate::common::cleanup::{self, Cleanup, remove};
use crate::common::error::{Result, ResultExt};

/// An output under its hidden name. It is removed unless it is committed.
pub struct Partial {
    pub file: File,
    /// The hidden name.
    pub path: PathBuf,
    pub destination: PathBuf,
    /// The mode that it gets with its name. Until then it is its owner's alone, since it may still hold a secret.
    mode: u32,
    _cleanup: Cleanup,
}

impl Partial {
    /// Creates the hidden file for an output.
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

    /// Removes the leftovers of earlier runs, and creates a private file or folder under a hidden name.
    /// `make` creates it in the given parent, and returns it open and with its path.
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

        let mut cleanups = cleanup::hold_signals();
        let (file, path) = make(&mut builder, folder_of(destination))
            // Keep only the cause, since the library's own message names the hidden file.
            .map_err(|cause| io::Error::from(cause.kind()))
            .with_context(|| format!("cannot write {}", destination.display()))?;
        let to_remove = path.clone();
        let cleanup = cleanups.add(move || remove(&to_remove));
        drop(cleanups);

        // The lock shows that this process is alive even where its id cannot be seen, as in another PID namespace.
        let _ = file.try_lock();
        let mut partial = Self {
            mode: file.metadata()?.mode(),
            file,
            path,
            destination: destination.into(),
            _cleanup: cleanup,
        };
        partial
            .set_mode(partial.mode & !(GROUP | OTHERS))
            .with_context(|| partial.cannot_write())?;
        partial.narrow_to(inputs)?;
        Ok(partial)
    }

    /// Makes the output no more open than these files, or than the file that it will replace.
    pub fn narrow_to(&mut self, inputs: &[PathBuf]) -> Result<()> {
        let created = self.file.metadata()?;
        let mut allowed = widest_mode(&self.destination, inputs, created.gid());
        // A folder that its owner cannot enter could not be removed.
        if created.is_dir() {
            allowed |= OWNER;
        }
        self.mode &= allowed | !(OWNER | GROUP | OTHERS);
        Ok(())
    }

    /// Makes the output its owner's alone.
    pub fn make_private(&mut self) {
        self.mode &= !(GROUP | OTHERS);
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        match self.file.set_permissions(Permissions::from_mode(mode)) {
            // A FAT disk or a Windows share has one mode for all its files.
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Ok(()),
            Err(cause) if cause.kind() == ErrorKind::Unsupported => Ok(()),
            other => other,
        }
    }

    /// Returns the text to put in front of an error. It names the destination, which is the name that the user knows.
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

    /// Gives the output its mode and its name. Returns false, and keeps the hidden file, if something is in the way.
    pub fn try_commit(&self, force: bool) -> Result<bool> {
        self.set_mode(self.mode)
            .with_context(|| self.cannot_write())?;
        self.flush()?;
        let _no_signal_in_between = cleanup::hold_signals();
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

/// Renames a file, or fails with `AlreadyExists`.
pub fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    let mut path = tempfile::TempPath::try_from_path(from)?;
    path.disable_cleanup(true);
    Ok(path.persist_noclobber(to)?)
}

/// Replaces the folder at `place` with `new`.
/// A folder cannot be renamed over another, so the old one is moved aside until the new one is in place.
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
