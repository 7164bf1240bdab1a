//! Removes temporary files and ends child processes, however the job ends.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

static PENDING: Mutex<Cleanups> = Mutex::new(Cleanups {
    actions: BTreeMap::new(),
    next_key: 0,
});

/// The cleanups that have not run yet, oldest first.
pub struct Cleanups {
    actions: BTreeMap<u64, Box<dyn FnOnce() + Send>>,
    next_key: u64,
}

/// Runs its action when it is dropped, unless a signal has run it already.
#[derive(Debug)]
pub struct Cleanup(u64);

/// Keeps a signal from ending the process until the guard is dropped.
pub fn hold_signals() -> MutexGuard<'static, Cleanups> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs every pending cleanup, newest first, and then calls `die`. No new one can be added in between.
pub fn run_all(die: impl FnOnce()) {
    let mut pending = hold_signals();
    while let Some((_, action)) = pending.actions.pop_last() {
        action();
    }
    die();
}

impl Cleanups {
    /// Registers an action, which runs when the returned guard is dropped. The action must not call `hold_signals`.
    pub fn add(&mut self, action: impl FnOnce() + Send + 'static) -> Cleanup {
        let key = self.next_key;
        self.next_key += 1;
        self.actions.insert(key, Box::new(action));
        Cleanup(key)
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let mut pending = hold_signals();
        if let Some(action) = pending.actions.remove(&self.0) {
            action();
        }
    }
}

/// Removes a file or a whole folder, as far as this user can.
pub fn remove(path: &Path) {
    if fs::remove_file(path).is_ok() || fs::remove_dir_all(path).is_ok() {
        return;
    }
    // A folder inside may be read-only, or another thread may have been adding a file.
    make_writable(path);
    let _ = fs::remove_dir_all(path);
}

/// Gives the owner full access to a folder and to every folder below it.
fn make_writable(folder: &Path) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            make_writable(&entry.path());
        }
    }
}
