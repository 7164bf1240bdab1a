//! Downloaded blobs, named by digest, which any number of processes may share.
//!
//! Correctness does not depend on a lock, since on a cluster a lock may hold for a single node. Every process that
//! downloads a blob writes the same bytes to the same places of one partial file, no process shortens that file, and
//! every use checks the digest. A lock only saves repeating the work.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::download::blob_name;
use super::partial_blob::PartialBlob;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt};
use crate::common::progress::Progress;
use crate::common::resources::Resources;
use crate::formats::oci::digest::{Digest, digest_of_stream};
use crate::http::settings::Settings;

/// The layout's version. A later one gets a folder of its own.
const LAYOUT: &str = "v1";
/// The folder of the names by which some blobs are found.
const NAMES: &str = "names";
const PARTIAL_ENDING: &str = "partial";
/// A longer wait for another process's download gets a message.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A download that has not grown for this long is taken over, and can be cleaned away.
const STALL_TIME: Duration = Duration::from_secs(10);

/// The cache's folder, which need not exist yet.
pub struct Cache {
    pub folder: PathBuf,
}

/// What the cache holds, or what was removed from it.
#[derive(Default)]
pub struct Usage {
    pub blobs: usize,
    pub partial: usize,
    pub bytes: u64,
}

impl Cache {
    /// Chooses the cache's folder from the user's environment variables, or else puts it in the temporary folder.
    pub fn locate(settings: &Settings, resources: &Resources) -> Self {
        let chosen = settings.variable(&["SIFREADY_CACHEDIR"]).map(PathBuf::from);
        let folder = chosen
            // Cluster users point the runtime's cache at scratch because home is small.
            .or(settings.path_under("APPTAINER_CACHEDIR", "sifready"))
            .or(settings.path_under("SINGULARITY_CACHEDIR", "sifready"))
            .or(settings.path_under("XDG_CACHE_HOME", "sifready"))
            .or(settings.path_under("HOME", ".cache/sifready"))
            .unwrap_or_else(|| resources.tmpdir.join("sifready-cache"));
        Self { folder }
    }

    pub fn path_of(&self, digest: &Digest) -> PathBuf {
        self.folder.join(LAYOUT).join(digest.layout_path())
    }

    /// Whether the cache holds the blob, or a partial download of it.
    pub fn has_some_of(&self, digest: &Digest) -> bool {
        let path = self.path_of(digest);
        let partial = path.with_extension(PARTIAL_ENDING);
        path.exists() || partial.metadata().is_ok_and(|metadata| metadata.len() > 0)
    }

    /// Returns a verified blob from the cache, and downloads it first if necessary. `download` continues the partial
    /// file. It returns false if the server has no such blob, and the result is then `None`.
    pub fn fetch(
        &self,
        digest: &Digest,
        mut download: impl FnMut(&mut PartialBlob) -> Result<bool>,
        progress: &Progress,
    ) -> Result<Option<Blob>> {
        if let Some(blob) = self.verified_blob(digest) {
            return Ok(Some(blob));
        }
        let path = self.path_of(digest);
        let mut is_second_try = false;
        loop {
            let partial = PartialFile::open(&path).with_context(|| {
                format!(
                    "cannot use the cache in {} (set SIFREADY_CACHEDIR)",
                    self.folder.display()
                )
            })?;
            partial.wait_for_other_download(digest, progress);
            if let Some(blob) = self.verified_blob(digest) {
                partial.remove();
                return Ok(Some(blob));
            }
            let mut bytes = PartialBlob::open(partial.file.try_clone()?, digest)?;
            let is_resumed = bytes.is_resumed;
            if !download(&mut bytes)? {
                partial.remove();
                return Ok(None);
            }
            let error = match bytes.verify() {
                Ok(blob) => {
                    partial.publish(&path);
                    return Ok(Some(blob));
                }
                Err(error) => error,
            };
            partial.remove();
            // What an earlier process left may have been the bad part.
            if !is_resumed || is_second_try {
                return Err(error).with_context(|| "a downloaded blob");
            }
            is_second_try = true;
        }
    }

    /// Opens a cached blob and checks its digest. Returns `None` if the blob is absent or corrupt.
    pub fn verified_blob(&self, digest: &Digest) -> Option<Blob> {
        let blob = Blob::open(&self.path_of(digest)).ok()?;
        digest_of_stream(blob.reader(), Some(digest)).ok()?;

        Some(blob)
    }

    /// Lists the blobs and partial files that the cache itself wrote. Its folder may hold other things.
    fn files(&self) -> Vec<(PathBuf, fs::Metadata)> {
        let mut files = Vec::new();
        for algorithm in ["sha256", "sha512"] {
            let folder = self.folder.join(LAYOUT).join("blobs").join(algorithm);
            let Ok(entries) = folder.read_dir() else {
                continue;
            };
            for entry in entries.flatten() {
                let digest = format!("{algorithm}:{}", entry.file_name().display());
                let is_ours = Digest::parse(&digest).is_ok() || is_partial(&entry.path());
                if is_ours && let Ok(metadata) = entry.metadata() {
                    files.push((entry.path(), metadata));
                }
            }
        }
        files
    }

    /// The folder of the wheels that have been built from source.
    pub fn wheels(&self) -> PathBuf {
        self.folder.join(LAYOUT).join("wheels")
    }

    /// The file that holds the digest of the blob which goes by this name.
    fn file_of_name(&self, name: &str) -> PathBuf {
        self.folder
            .join(LAYOUT)
            .join(NAMES)
            .join(Digest::of(name.as_bytes()).hex)
    }

    /// The blob that was stored under a name, if it is still whole.
    pub fn blob_named(&self, name: &str) -> Option<Blob> {
        self.verified_blob(&Digest::parse(&fs::read_to_string(self.file_of_name(name)).ok()?).ok()?)
    }

    /// Stores a blob whose digest nobody knew beforehand, under a name.
    pub fn store_named(&self, name: &str, blob: &Blob, progress: &Progress) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        let digest = digest_of_stream(blob.reader(), None)?;
        let copy = |partial: &mut PartialBlob| {
            while partial.length() < blob.size {
                let length = PIECE_BYTES.min(blob.size - partial.length());
                partial.append(&blob.bytes_at(partial.length(), length as usize)?)?;
            }
            Ok(true)
        };
        self.fetch(&digest, copy, progress)?;
        fs::create_dir_all(self.folder.join(LAYOUT).join(NAMES))?;
        Ok(fs::write(self.file_of_name(name), digest.to_string())?)
    }

    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for (path, metadata) in self.files() {
            usage.add(&path, metadata.len());
        }
        usage
    }

    /// Removes everything but the downloads under way. A process that has a blob open keeps reading it.
    pub fn clean(&self) -> Result<Usage> {
        let _ = fs::remove_dir_all(self.folder.join(LAYOUT).join(NAMES));
        let _ = fs::remove_dir_all(self.wheels());
        let mut removed = Usage::default();
        for (path, metadata) in self.files() {
            if is_partial(&path) && is_under_way(&path, &metadata) {
                continue;
            }
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => continue,
                other => other.with_context(|| format!("cannot remove {}", path.display()))?,
            }
            removed.add(&path, metadata.len());
        }
        Ok(removed)
    }
}

impl Usage {
    fn add(&mut self, path: &Path, bytes: u64) {
        if is_partial(path) {
            self.partial += 1;
        } else {
            self.blobs += 1;
        }
        self.bytes += bytes;
    }
}

fn is_partial(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| ending == PARTIAL_ENDING)
}

/// Whether a partial file is still being downloaded: it has grown recently, or another process holds its lock.
fn is_under_way(partial: &Path, metadata: &fs::Metadata) -> bool {
    let has_just_grown = metadata
        .modified()
        .is_ok_and(|time| time.elapsed().unwrap_or_default() < STALL_TIME);
    // NFS grants an exclusive lock only on a file that is open for writing.
    let file = File::options().write(true).open(partial);
    has_just_grown || file.is_ok_and(|file| lock_would_block(&file))
}

/// Takes the file's lock if it is free. Returns true only where another process holds it.
fn lock_would_block(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// The file that a blob is downloaded into. Other processes may write, rename or remove it at any time.
struct PartialFile {
    path: PathBuf,
    file: File,
}

impl PartialFile {
    /// Opens or creates the partial file of a blob, and keeps what an earlier download left in it.
    fn open(blob_path: &Path) -> std::io::Result<Self> {
        let path = blob_path.with_extension(PARTIAL_ENDING);
        // Blobs may come from a private registry.
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.parent().unwrap_or(&path))?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)?;
        Ok(Self { path, file })
    }

    /// Waits until this process has the lock, or the process that holds it has stopped making progress.
    fn wait_for_other_download(&self, digest: &Digest, progress: &Progress) {
        let began = Instant::now();
        let mut has_told = false;
        let mut longest = 0;
        let mut last_growth = began;
        while lock_would_block(&self.file) && last_growth.elapsed() < STALL_TIME {
            if !has_told && began.elapsed() > QUIET_WAIT {
                let blob = blob_name(digest);
                progress.warn(&format!(
                    "waiting for another process that is downloading {blob}"
                ));
                has_told = true;
            }
            std::thread::sleep(POLL_INTERVAL);
            let length = self.file.metadata().map_or(0, |metadata| metadata.len());
            if length > longest {
                longest = length;
                last_growth = Instant::now();
            }
        }
    }

    /// Gives the complete file its final name. Another process may have been first; the open file serves either way.
    fn publish(self, blob_path: &Path) {
        if self.is_still_at_its_path() {
            let _ = fs::rename(&self.path, blob_path);
        }
        let _ = self.file.unlock();
    }

    fn remove(self) {
        if self.is_still_at_its_path() {
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Whether the path still names the open file, which another process may have renamed or removed.
    fn is_still_at_its_path(&self) -> bool {
        let Ok(named) = self.path.metadata() else {
            return false;
        };
        self.file
            .metadata()
            .is_ok_and(|held| held.ino() == named.ino())
    }
}
