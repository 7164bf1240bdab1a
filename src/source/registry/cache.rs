//! Downloaded blobs, named by digest. Processes share it through a lock on each partial file.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Settings;
use crate::blob::Blob;
use crate::error::{Doing, Result};
use crate::image::digest::{Digest, digest_of_stream};
use crate::resources::{Event, Progress, Resources};

/// The layout's version. A later one gets a folder of its own.
const LAYOUT: &str = "v1";

pub struct Cache {
    pub folder: PathBuf,
}

#[derive(Default)]
pub struct Usage {
    pub blobs: usize,
    pub partial: usize,
    pub bytes: u64,
}

impl Cache {
    pub fn locate(settings: &Settings, resources: &Resources) -> Self {
        let under = |name, rest| settings.variable(&[name]).map(|folder| Path::new(folder).join(rest));
        let chosen = settings.variable(&["SIFREADY_CACHEDIR"]).map(PathBuf::from);
        // Cluster users point this at scratch because home is small.
        let beside_runtime = under("APPTAINER_CACHEDIR", "sifready").or(under("SINGULARITY_CACHEDIR", "sifready"));
        let usual = under("XDG_CACHE_HOME", "sifready").or(under("HOME", ".cache/sifready"));
        Self { folder: chosen.or(beside_runtime).or(usual).unwrap_or_else(|| resources.tmpdir.join("sifready-cache")) }
    }

    /// `download` appends to a file, and returns false where there is no such blob.
    pub fn fetch(
        &self,
        digest: &Digest,
        download: impl Fn(&mut File) -> Result<bool>,
        progress: &Progress,
    ) -> Result<Option<Blob>> {
        let path = self.folder.join(LAYOUT).join(digest.layout_path());
        let cached = || {
            let blob = Blob::open(&path).ok().filter(|blob| digest_of_stream(blob.reader(), Some(digest)).is_ok())?;
            progress.tell(Event::Advance(blob.size));
            Some(blob)
        };
        if let Some(blob) = cached() {
            return Ok(Some(blob));
        }
        let cannot_use = || format!("cannot use the cache in {} (set SIFREADY_CACHEDIR)", self.folder.display());
        let (mut file, partial) = claim(&path).doing(cannot_use)?;
        if let Some(blob) = cached() {
            let _ = fs::remove_file(&partial);
            return Ok(Some(blob));
        }
        let mut is_resumed = file.metadata()?.len() > 0;
        loop {
            if !download(&mut file)? {
                let _ = fs::remove_file(&partial);
                return Ok(None);
            }
            let blob = Blob::of_file(file.try_clone()?)?;
            match digest_of_stream(blob.reader(), Some(digest)) {
                Ok(_) => {
                    fs::rename(&partial, &path).doing(cannot_use)?;
                    // The blob shares this handle, and must not hold the lock for as long as it is read.
                    let _ = file.unlock();
                    return Ok(Some(blob));
                }
                // What an earlier process left may have been the bad part.
                Err(_) if std::mem::take(&mut is_resumed) => file.set_len(0)?,
                Err(error) => {
                    let _ = fs::remove_file(&partial);
                    return Err(error).doing(|| "a downloaded blob");
                }
            }
        }
    }

    fn files(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        let found =
            WalkDir::new(self.folder.join(LAYOUT)).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        found.filter_map(|entry| Some((entry.path().to_owned(), entry.metadata().ok()?.len())))
    }

    pub fn usage(&self) -> Usage {
        self.files().fold(Usage::default(), Usage::with)
    }

    /// Removes everything but the downloads under way. A process that has a blob open keeps reading it.
    pub fn clean(&self) -> Result<Usage> {
        let mut removed = Usage::default();
        for (path, size) in self.files() {
            let Ok(file) = File::open(&path) else { continue };
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                fs::remove_file(&path).doing(|| format!("cannot remove {}", path.display()))?;
                removed = removed.with((path, size));
            }
        }
        Ok(removed)
    }
}

impl Usage {
    fn with(mut self, (path, size): (PathBuf, u64)) -> Self {
        *if path.extension().is_some() { &mut self.partial } else { &mut self.blobs } += 1;
        Self { bytes: self.bytes + size, ..self }
    }
}

/// Waits for the right to download one blob, and returns the file to do it in.
fn claim(path: &Path) -> io::Result<(File, PathBuf)> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    let (folder, partial) = (path.parent().unwrap_or(path), path.with_extension("partial"));
    // Blobs may come from a private registry.
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    loop {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&partial)?;
        if file.lock().is_err() {
            // Some cluster file systems have no locks; a private file is slower to resume, and as safe.
            return Ok(tempfile::Builder::new().prefix("own").suffix(".partial").tempfile_in(folder)?.keep()?);
        }
        // Whoever held the lock may have renamed or removed the file.
        if partial.metadata().is_ok_and(|named| file.metadata().is_ok_and(|held| held.ino() == named.ino())) {
            return Ok((file, partial));
        }
    }
}
