//! What a job may use: threads, a temporary folder, and a way to show progress.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::cleanup::{self, Cleanup};
use super::error::{Result, ResultExt};
use super::progress::Progress;
use super::stash::Stash;

/// What the caller allows a job to use. It is passed down to everything that starts threads or needs scratch space.
#[derive(Clone, Debug)]
pub struct Resources {
    /// How many threads may work at once.
    pub jobs: usize,
    pub tmpdir: PathBuf,
    pub progress: Progress,
    pub stash: Stash,
}

/// A temporary folder, which is removed when it is dropped or a signal ends the process.
#[derive(Debug)]
pub struct ScratchFolder {
    path: PathBuf,
    _cleanup: Cleanup,
}

impl ScratchFolder {
    /// Returns the folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Default for Resources {
    fn default() -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            jobs,
            tmpdir: std::env::temp_dir(),
            progress: Progress::default(),
            stash: Stash::default(),
        }
    }
}

impl Resources {
    /// Makes a private folder, for the files that another program must find by name.
    pub fn scratch_folder(&self) -> Result<ScratchFolder> {
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("sifready-")
            .permissions(Permissions::from_mode(0o700));
        let mut cleanups = cleanup::hold_signals();
        let folder = builder.tempdir_in(&self.tmpdir).with_context(|| {
            format!(
                "cannot make a temporary folder in {} (see --tmpdir)",
                self.tmpdir.display()
            )
        })?;
        let path = folder.keep();
        let to_remove = path.clone();
        Ok(ScratchFolder {
            path,
            _cleanup: cleanups.add(move || cleanup::remove(&to_remove)),
        })
    }

    /// Makes a temporary file with no name, so that not even `kill -9` leaves it behind.
    pub fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.tmpdir).with_context(|| {
            format!(
                "cannot make a temporary file in {} (see --tmpdir)",
                self.tmpdir.display()
            )
        })
    }
}
