//! What a batch remembers, in small files beside its outputs. Nothing here depends on a lock.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::common::error::{Result, ResultExt, bail};
use crate::common::progress::{Event, Progress};
use crate::formats::oci::digest::Digest;
use crate::model::report::Report;
use crate::output::atomic::Partial;

const FOLDER: &str = ".sifready";
const RECEIPTS: &str = "written";
pub const FORMAT_VERSION: u32 = 1;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter wait for a lock is not worth a warning.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// The task that holds an output may be suspended. After this long its work is repeated.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);

/// How one output was made, which tells a later run whether it is still current.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format_version: u32,
    pub input: String,
    /// What the input was then; it differs once the input has changed.
    pub input_version: String,
    /// The digest of the options.
    pub options: String,
    /// The stamp of the finished output. Older states also hold records of failed attempts, which have none.
    pub output: Option<String>,
    pub report: Option<Report>,
}

/// The hidden folder in a batch's output folder.
pub struct State {
    folder: PathBuf,
}

impl State {
    pub fn new(out_dir: &Path) -> Self {
        Self {
            folder: out_dir.join(FOLDER),
        }
    }

    pub fn create_folders(&self) -> io::Result<()> {
        fs::create_dir_all(self.folder.join(RECEIPTS))
    }

    fn cannot_write(&self) -> String {
        format!("cannot write to {}", self.folder.display())
    }

    /// Keeps other tasks from the same work for as long as the returned file is open, where locks work.
    pub fn lock(&self, output: &str, progress: &Progress) -> Result<File> {
        let path = self.folder.join(format!("{output}.lock"));
        let lock = File::options()
            .append(true)
            .create(true)
            .open(path)
            .with_context(|| self.cannot_write())?;
        let began = Instant::now();
        let mut has_warned = false;
        while !try_to_take(&lock) && began.elapsed() < LONGEST_WAIT {
            if !has_warned && began.elapsed() > QUIET_WAIT {
                let minutes = LONGEST_WAIT.as_secs() / 60;
                let message = format!(
                    "waiting up to {minutes} minutes for another task that is making {output}"
                );
                progress.tell(Event::Warning(&message));
                has_warned = true;
            }
            std::thread::sleep(LOCK_RETRY_INTERVAL);
        }
        Ok(lock)
    }

    fn record_path(&self, output: &str) -> PathBuf {
        self.folder.join(format!("{output}.json"))
    }

    /// `None` where no run has recorded this output.
    pub fn record(&self, output: &str) -> Result<Option<Record>> {
        let path = self.record_path(output);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; remove it", path.display());
        let document: serde_json::Value = serde_json::from_slice(&bytes).with_context(damaged)?;
        if document["format_version"].as_u64() > Some(FORMAT_VERSION.into()) {
            bail!("{} was written by a newer sifready", path.display());
        }
        serde_json::from_value(document).with_context(damaged)
    }

    /// The record holds a report on the `inputs`, so it is as private as they are.
    pub fn write_record(&self, output: &str, record: &Record, inputs: &[PathBuf]) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(record).with_context(|| "the batch's state")?;
        Partial::with_bytes(&self.record_path(output), &bytes, inputs)?.commit(true)
    }

    fn receipt_path(&self, output: &Path, stamp: &str) -> PathBuf {
        let file_name = output.file_name().unwrap_or_default().to_string_lossy();
        let digest = Digest::of(format!("{file_name} {stamp}").as_bytes());
        self.folder.join(RECEIPTS).join(digest.hex)
    }

    /// A receipt is an empty file, written before the output appears. It proves that a batch wrote exactly that
    /// file, whenever the task was killed and whichever of two tasks came last.
    pub fn write_receipt(&self, output: &Path, stamp: &str) -> Result<()> {
        fs::write(self.receipt_path(output, stamp), "").with_context(|| self.cannot_write())
    }

    pub fn has_receipt(&self, output: &Path, stamp: &str) -> bool {
        self.receipt_path(output, stamp).exists()
    }
}

/// False only while another task holds the lock. Where the file system has no locks, the work goes on without one.
fn try_to_take(lock: &File) -> bool {
    !matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
}
