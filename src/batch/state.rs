//! What a batch remembers: one small file for each output, so that tasks never write the same one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Doing, Result, bail};
use crate::output::atomic;
use crate::report::Report;

const FOLDER: &str = ".sifready";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format_version: u32,
    pub input: String,
    pub input_version: String,
    pub options: String,
    /// The stamp of the finished output. Nothing while it is being made.
    pub output: Option<String>,
    pub report: Option<Report>,
}

impl Record {
    pub fn begun(input: &str, input_version: String, options: &str) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            input: input.into(),
            input_version,
            options: options.into(),
            output: None,
            report: None,
        }
    }
}

/// The right to one output. The system gives it up when the process ends, however it ends.
pub struct State {
    path: PathBuf,
    _lock: File,
}

impl State {
    pub fn prepare(out_dir: &Path) -> io::Result<()> {
        fs::create_dir_all(out_dir.join(FOLDER))
    }

    pub fn lock(out_dir: &Path, output: &str) -> Result<Self> {
        let lock = File::options()
            .append(true)
            .create(true)
            .open(named(out_dir, output, "lock"))
            .doing(|| format!("cannot write to {}", out_dir.display()))?;
        // Where the file system has no locks, two tasks may do the same work; each rename is still whole.
        let _ = lock.lock();
        Ok(Self { path: named(out_dir, output, "json"), _lock: lock })
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        atomic::write_file(&self.path, &serde_json::to_vec_pretty(record).doing(|| "the batch's state")?, true)
    }
}

pub fn read(out_dir: &Path, output: &str) -> Result<Option<Record>> {
    let path = named(out_dir, output, "json");
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.doing(|| format!("cannot read {}", path.display()))?,
    };
    let damaged = || format!("{} is damaged; remove it and pass --force", path.display());
    let document: serde_json::Value = serde_json::from_slice(&bytes).doing(damaged)?;
    if document["format_version"].as_u64() > Some(FORMAT_VERSION.into()) {
        bail!("{} was written by a newer sifready", path.display());
    }
    serde_json::from_value(document).doing(damaged)
}

fn named(out_dir: &Path, output: &str, ending: &str) -> PathBuf {
    out_dir.join(FOLDER).join(format!("{output}.{ending}"))
}
