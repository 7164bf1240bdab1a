//! Makes an output appear whole or not at all: it is written under a hidden name beside its place, then renamed.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use crate::error::{Doing, Error, Result, bail};

const PARTIAL_ENDING: &str = ".partial";

/// What a signal handler must remove.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Removes every partial output, then calls `die`. Until that returns, no output can be begun or finished.
pub fn abandon_all(die: impl FnOnce()) {
    let paths = unfinished();
    paths.iter().for_each(|path| remove(path));
    die();
}

fn remove(path: &Path) {
    // Twice, since another thread may still be adding a file to a folder.
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).or_else(|_| fs::remove_dir_all(path));
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn ensure_free(path: &Path, is_folder: bool, force: bool, inputs: &[PathBuf]) -> Result<()> {
    let shown = path.display();
    let Some(name) = path.file_name().filter(|name| *name != "-") else {
        bail!("{shown} is not a name for the output")
    };
    let real = folder_of(path).canonicalize().doing(|| format!("cannot write {shown}"))?.join(name);
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    for input in inputs.iter().filter_map(|input| input.canonicalize().ok()) {
        if real.starts_with(&input)
            || input.starts_with(&real)
            || (identity(path).is_some() && identity(path) == identity(&input))
        {
            bail!("the output {shown} is the input, or one is inside the other; choose another name");
        }
    }
    let Ok(existing) = path.metadata().or_else(|_| path.symlink_metadata()) else { return Ok(()) };
    let is_empty_folder = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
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

fn already_exists(path: &Path) -> Error {
    Error::new(format!("{} already exists; pass --force to replace it", path.display()))
}

/// A file or folder that is removed unless it is committed.
pub struct Partial {
    /// Locked for as long as this process lives, which tells others that it is not left over from `kill -9`.
    pub file: File,
    pub path: PathBuf,
    destination: PathBuf,
}

impl Partial {
    pub fn file(destination: &Path, mode: u32) -> Result<Self> {
        Self::create(destination, |builder, folder| {
            Ok(builder.permissions(Permissions::from_mode(mode)).tempfile_in(folder)?.keep()?)
        })
    }

    pub fn folder(destination: &Path) -> Result<Self> {
        Self::create(destination, |builder, folder| {
            let path = builder.permissions(Permissions::from_mode(0o777)).tempdir_in(folder)?.keep();
            Ok((File::open(&path)?, path))
        })
    }

    fn create(
        destination: &Path,
        make: impl Fn(&mut tempfile::Builder, &Path) -> io::Result<(File, PathBuf)>,
    ) -> Result<Self> {
        let name: String = destination.file_name().unwrap_or_default().to_string_lossy().chars().take(50).collect();
        let (folder, prefix) = (folder_of(destination), format!(".{name}.sifready-"));
        remove_leftovers(folder, &prefix);
        loop {
            let mut registered = unfinished();
            let made = make(tempfile::Builder::new().prefix(&prefix).suffix(PARTIAL_ENDING), folder);
            // The cause alone: the library's own message names the hidden file.
            let (file, path) = made
                .map_err(|cause| io::Error::from(cause.kind()))
                .doing(|| format!("cannot write {}", destination.display()))?;
            let _ = file.lock();
            // Another process may have taken it for a leftover just before the lock.
            if path.exists() {
                registered.push(path.clone());
                return Ok(Self { file, path, destination: destination.into() });
            }
        }
    }

    pub fn cannot_write(&self) -> String {
        format!("cannot write {}", self.destination.display())
    }

    pub fn commit(self, force: bool) -> Result<()> {
        let (from, to) = (&self.path, &self.destination);
        let is_folder = from.is_dir();
        if !is_folder {
            self.file.sync_all().doing(|| self.cannot_write())?;
        }
        let held = unfinished();
        let moved = match (is_folder, force) {
            (true, true) if to.exists() => replace_folder(from, to),
            (false, false) => tempfile::TempPath::try_from_path(from).and_then(|path| Ok(path.persist_noclobber(to)?)),
            _ => fs::rename(from, to),
        };
        drop(held);
        match moved {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty) => {
                Err(already_exists(to))
            }
            other => other.doing(|| self.cannot_write()),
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

/// A folder cannot be renamed over another, so the old one steps aside until the new one is in place.
fn replace_folder(new: &Path, place: &Path) -> io::Result<()> {
    let aside = new.with_extension("replaced");
    fs::rename(place, &aside)?;
    fs::rename(new, place).inspect_err(|_| drop(fs::rename(&aside, place)))?;
    remove(&aside);
    Ok(())
}

fn remove_leftovers(folder: &Path, prefix: &str) {
    let is_partial = |entry: &fs::DirEntry| {
        entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(PARTIAL_ENDING))
    };
    for entry in folder.read_dir().into_iter().flatten().flatten().filter(is_partial) {
        if let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

pub fn write_file(path: &Path, bytes: &[u8], force: bool) -> Result<()> {
    let mut partial = Partial::file(path, 0o666)?;
    partial.file.write_all(bytes).doing(|| partial.cannot_write())?;
    partial.commit(force)
}
