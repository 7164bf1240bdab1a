//! The name that an output has while it is written: `.NAME.sifready-NODE@PID@RANDOM.partial`.
//! It says who writes the file, so that a later run can tell a leftover from work in progress.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::place::folder_of;

pub const SUFFIX: &str = ".partial";
/// How much of the output's own name is used, so that the whole stays a valid file name.
const NAME_BYTES: usize = 100;
/// How long another node's hidden file must lie untouched to count as abandoned.
/// Its process cannot be checked from here.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// Returns the part of this process's hidden name that precedes the random part.
pub fn own_prefix(destination: &Path) -> String {
    let shared = shared_prefix(destination);
    format!("{shared}{}@{}@", node_name(), std::process::id())
}

/// Returns the prefix that every process's hidden name for this output has.
fn shared_prefix(destination: &Path) -> String {
    let name = destination
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let end = name.floor_char_boundary(NAME_BYTES);
    format!(".{}.sifready-", &name[..end])
}

fn node_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().replace(['/', '@'], "_")
}

/// Lists the hidden files that `kill -9` left of earlier attempts at this output.
pub fn leftovers(destination: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder_of(destination).read_dir() else {
        return Vec::new();
    };
    let prefix = shared_prefix(destination);
    let mut leftovers = Vec::new();
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if let Some(rest) = name.strip_prefix(&prefix)
            && let Some(writer) = rest.strip_suffix(SUFFIX)
            && is_abandoned(&entry.path(), writer)
        {
            leftovers.push(entry.path());
        }
    }
    leftovers
}

/// Whether the process that wrote a hidden file is gone.
/// `writer` is `NODE@PID@RANDOM`. A free lock proves nothing, since a lock may hold on one node only.
fn is_abandoned(path: &Path, writer: &str) -> bool {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let writable = File::options().write(true).open(path);
    let Ok(file) = writable.or_else(|_| File::open(path)) else {
        return false;
    };
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        return false;
    }
    match process_on_this_node(writer) {
        Some(process) => test_kill_process(process) == Err(Errno::SRCH),
        None => time_since_modified(&file).is_some_and(|age| age > ABANDONED_AFTER),
    }
}

/// Returns the process id in `NODE@PID@RANDOM`, or `None` if the node is another one.
fn process_on_this_node(writer: &str) -> Option<Pid> {
    let mut fields = writer.split('@');
    if fields.next()? != node_name() {
        return None;
    }
    let id: i32 = fields.next()?.parse().ok()?;
    if id <= 0 {
        return None;
    }
    Pid::from_raw(id)
}

fn time_since_modified(file: &File) -> Option<Duration> {
    let modified = file.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}

/// Whether `name` is one that some process gives this output while it writes it.
pub fn is_for(destination: &Path, name: &str) -> bool {
    name.starts_with(&shared_prefix(destination)) && name.ends_with(SUFFIX)
}
