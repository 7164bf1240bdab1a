//! Makes an output appear whole or not at all: it is written under a hidden name beside its place, then renamed.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::Pid;

use super::place::{already_exists, folder_of, widest_mode};
use crate::common::error::{Result, ResultExt};

const PARTIAL_ENDING: &str = ".partial";
/// Whether another node's process lives cannot be asked, so its hidden file must lie untouched for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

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
    pub path: PathBuf,
    pub destination: PathBuf,
}

impl Partial {
    /// `mode` is narrowed by the umask, by the file that will be replaced, and by the `inputs`.
    pub fn file(destination: &Path, mode: u32, inputs: &[PathBuf]) -> Result<Self> {
        Self::create(destination, inputs, |builder, folder| {
            let file = builder
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(folder)?;
            Ok(file.keep()?)
        })
    }

    pub fn folder(destination: &Path, inputs: &[PathBuf]) -> Result<Self> {
        Self::create(destination, inputs, |builder, folder| {
            let path = builder
                .permissions(Permissions::from_mode(0o777))
                .tempdir_in(folder)?
                .keep();
            Ok((File::open(&path)?, path))
        })
    }

    pub fn with_bytes(destination: &Path, bytes: &[u8], inputs: &[PathBuf]) -> Result<Self> {
        let mut partial = Self::file(destination, 0o666, inputs)?;
        partial
            .file
            .write_all(bytes)
            .with_context(|| partial.cannot_write())?;
        Ok(partial)
    }

    fn create(
        destination: &Path,
        inputs: &[PathBuf],
        make: impl Fn(&mut tempfile::Builder, &Path) -> io::Result<(File, PathBuf)>,
    ) -> Result<Self> {
        let folder = folder_of(destination);
        let name = destination
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let prefix = format!(".{}.sifready-", &name[..name.floor_char_boundary(100)]);
        remove_leftovers(folder, &prefix);

        let own_prefix = format!("{prefix}{}@{}@", node_name(), std::process::id());
        let mut registered = unfinished();
        let (file, path) = make(
            tempfile::Builder::new()
                .prefix(&own_prefix)
                .suffix(PARTIAL_ENDING),
            folder,
        )
        // The cause alone: the library's own message names the hidden file.
        .map_err(|cause| io::Error::from(cause.kind()))
        .with_context(|| format!("cannot write {}", destination.display()))?;
        registered.push(path.clone());
        drop(registered);

        // Speaks for this process where its id cannot be seen, as in another PID namespace.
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
        let mut unwanted = 0o777 & !widest_mode(&self.destination, inputs, created.gid());
        if created.is_dir() {
            unwanted &= 0o077;
        }
        if created.mode() & unwanted == 0 {
            return Ok(());
        }
        match self
            .file
            .set_permissions(Permissions::from_mode(created.mode() & !unwanted))
        {
            // A FAT disk or a Windows share has one mode for all its files.
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported
                ) =>
            {
                Ok(())
            }
            other => other,
        }
    }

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
        let from = &self.path;
        let to = &self.destination;
        let _no_signal_in_between = unfinished();
        let moved = match (from.is_dir(), force) {
            (true, true) if to.exists() => replace_folder(from, to),
            (false, false) => rename_unless_taken(from, to),
            _ => fs::rename(from, to),
        };
        match moved {
            Ok(()) => Ok(true),
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty
                ) =>
            {
                Ok(false)
            }
            Err(cause) => Err(cause).with_context(|| self.cannot_write()),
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

fn node_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .replace(['/', '@'], "_")
}

/// Removes what `kill -9` left of earlier attempts at one output.
fn remove_leftovers(folder: &Path, prefix: &str) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let writer = name
            .strip_prefix(prefix)
            .and_then(|rest| rest.strip_suffix(PARTIAL_ENDING));
        if writer.is_some_and(|writer| is_abandoned(&entry.path(), writer)) {
            remove(&entry.path());
        }
    }
}

/// `writer` is `NODE@PID@RANDOM`. A lock that can be had proves nothing, since it may hold on one node only.
fn is_abandoned(path: &Path, writer: &str) -> bool {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let Ok(file) = File::options()
        .write(true)
        .open(path)
        .or_else(|_| File::open(path))
    else {
        return false;
    };
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        return false;
    }
    let mut fields = writer.split('@');
    let is_from_this_node = fields.next() == Some(&node_name());
    let process = fields
        .next()
        .and_then(|id| Pid::from_raw(id.parse::<i32>().ok()?.max(0)));
    if is_from_this_node && let Some(process) = process {
        return rustix::process::test_kill_process(process) == Err(rustix::io::Errno::SRCH);
    }
    let modified = file.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
}

pub fn write_file(path: &Path, bytes: &[u8], force: bool) -> Result<()> {
    Partial::with_bytes(path, bytes, &[])?.commit(force)
}
