//! Downloaded blobs, named by digest, which any number of processes may share.
//!
//! Nothing depends on a lock, since on a cluster one may hold for a single node. Whoever downloads a blob writes the
//! same bytes to the same places of one partial file, nobody shortens it, and every use checks the digest. A lock only
//! saves repeating the work.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::settings::Settings;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt};
use crate::common::resources::{Event, Progress, Resources};
use crate::formats::oci::digest::{Digest, digest_of_stream};

/// The layout's version. A later one gets a folder of its own.
const LAYOUT: &str = "v1";
const PARTIAL_ENDING: &str = "partial";
const QUIET_WAIT: Duration = Duration::from_secs(2);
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
    pub fn locate(settings: &Settings, resources: &Resources) -> Self {
        let under = |name, rest| {
            settings
                .variable(&[name])
                .map(|folder| Path::new(folder).join(rest))
        };
        let chosen = settings.variable(&["SIFREADY_CACHEDIR"]).map(PathBuf::from);
        // Cluster users point this at scratch because home is small.
        let beside_runtime =
            under("APPTAINER_CACHEDIR", "sifready").or(under("SINGULARITY_CACHEDIR", "sifready"));
        let usual = under("XDG_CACHE_HOME", "sifready").or(under("HOME", ".cache/sifready"));
        Self {
            folder: chosen
                .or(beside_runtime)
                .or(usual)
                .unwrap_or_else(|| resources.tmpdir.join("sifready-cache")),
        }
    }

    pub fn path_of(&self, digest: &Digest) -> PathBuf {
        self.folder.join(LAYOUT).join(digest.layout_path())
    }

    /// `download` continues a file, and returns false where there is no such blob.
    pub fn fetch(
        &self,
        digest: &Digest,
        download: impl Fn(&File) -> Result<bool>,
        progress: &Progress,
    ) -> Result<Option<Blob>> {
        let path = self.path_of(digest);
        let partial = path.with_extension(PARTIAL_ENDING);
        let cached = || {
            let blob = Blob::open(&path).ok()?;
            digest_of_stream(blob.reader(), Some(digest)).ok()?;
            progress.tell(Event::Advance(blob.size));
            Some(blob)
        };
        if let Some(blob) = cached() {
            return Ok(Some(blob));
        }
        let mut is_second_try = false;
        loop {
            let file = open_partial(&partial).with_context(|| {
                format!(
                    "cannot use the cache in {} (set SIFREADY_CACHEDIR)",
                    self.folder.display()
                )
            })?;
            wait_for_other_download(&file, digest, progress);
            if let Some(blob) = cached() {
                remove_if_same(&partial, &file);
                return Ok(Some(blob));
            }
            let is_resumed = file.metadata()?.len() > 0;
            if !download(&file)? {
                remove_if_same(&partial, &file);
                return Ok(None);
            }
            let blob = Blob::of_file(file.try_clone()?)?;
            let Err(error) = digest_of_stream(blob.reader(), Some(digest)) else {
                // Another process may have been first. The open file serves either way.
                if is_same_file(&partial, &file) {
                    let _ = fs::rename(&partial, &path);
                }
                let _ = file.unlock();
                return Ok(Some(blob));
            };
            remove_if_same(&partial, &file);
            // What an earlier process left may have been the bad part.
            if !is_resumed || is_second_try {
                return Err(error).with_context(|| "a downloaded blob");
            }
            is_second_try = true;
        }
    }

    /// Only what the cache itself wrote, since its folder may hold other things.
    fn files(&self) -> Vec<(PathBuf, fs::Metadata)> {
        let mut files = Vec::new();
        for algorithm in ["sha256", "sha512"] {
            let folder = self.folder.join(LAYOUT).join("blobs").join(algorithm);
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let is_blob =
                    Digest::parse(&format!("{algorithm}:{}", entry.file_name().display())).is_ok();
                if (is_blob || is_partial(&entry.path()))
                    && let Ok(metadata) = entry.metadata()
                {
                    files.push((entry.path(), metadata));
                }
            }
        }
        files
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

fn is_under_way(partial: &Path, metadata: &fs::Metadata) -> bool {
    let has_just_grown = metadata
        .modified()
        .is_ok_and(|time| time.elapsed().unwrap_or_default() < STALL_TIME);
    // NFS grants an exclusive lock only on a file that is open for writing.
    let file = File::options().write(true).open(partial);
    has_just_grown
        || file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

fn open_partial(partial: &Path) -> std::io::Result<File> {
    // Blobs may come from a private registry.
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(partial.parent().unwrap_or(partial))?;
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(partial)
}

/// Returns once this process has the lock, or its holder has stopped making headway.
fn wait_for_other_download(file: &File, digest: &Digest, progress: &Progress) {
    let began = Instant::now();
    let mut has_told = false;
    let mut length = 0;
    let mut last_growth = began;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock))
        && last_growth.elapsed() < STALL_TIME
    {
        if !has_told && began.elapsed() > QUIET_WAIT {
            let message = format!(
                "waiting for another process that is downloading blob {}",
                &digest.hex[..12]
            );
            progress.tell(Event::Warning(&message));
            has_told = true;
        }
        std::thread::sleep(Duration::from_millis(50));
        let now = file.metadata().map_or(0, |metadata| metadata.len());
        if now > length {
            length = now;
            last_growth = Instant::now();
        }
    }
}

fn is_same_file(path: &Path, file: &File) -> bool {
    matches!((path.metadata(), file.metadata()), (Ok(named), Ok(held)) if named.ino() == held.ino())
}

fn remove_if_same(path: &Path, file: &File) {
    if is_same_file(path, file) {
        let _ = fs::remove_file(path);
    }
}
