//! Runs another program, so that neither it nor anything that it starts outlives the job.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use super::cleanup::{self, Cleanup};

/// How long a program has to clean up after itself before it is killed.
const GRACE_TIME: Duration = Duration::from_secs(5);
const POLL_TIME: Duration = Duration::from_millis(20);

/// A running program in a process group of its own. Dropping it ends the group.
pub struct ChildProcess {
    pub process: process::Child,
    _cleanup: Cleanup,
}

impl ChildProcess {
    /// Starts the command with no standard input.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut cleanups = cleanup::hold_signals();
        let process = command.stdin(Stdio::null()).process_group(0).spawn()?;
        let group = Pid::from_child(&process);
        Ok(Self {
            process,
            _cleanup: cleanups.add(move || end_group(group)),
        })
    }
}

/// Runs the command to its end, and returns what it printed.
pub fn output(command: &mut Command) -> io::Result<Output> {
    let child = ChildProcess::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    child.process.wait_with_output()
}

/// As `output`, but ends the command once it has taken this long.
pub fn output_within(command: &mut Command, limit: Duration) -> io::Result<Output> {
    let child = ChildProcess::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let group = Pid::from_child(&child.process);
    let (done, waiting) = mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        if waiting.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
            end_group(group);
        }
    })?;
    let output = child.process.wait_with_output();
    drop(done);
    output
}

/// Looks for a program on the PATH of these variables.
pub fn find_program(name: &str, environment: &BTreeMap<String, String>) -> Option<PathBuf> {
    let mut files = std::env::split_paths(environment.get("PATH")?).map(|folder| folder.join(name));
    let found = files.find(|file| {
        file.metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
    })?;
    std::path::absolute(found).ok()
}

/// Sends SIGTERM to the process group, waits up to `GRACE_TIME` for it to exit, and then sends SIGKILL.
fn end_group(group: Pid) {
    if kill_process_group(group, Signal::TERM).is_err() {
        return;
    }
    let deadline = Instant::now() + GRACE_TIME;
    while test_kill_process_group(group).is_ok() && Instant::now() < deadline {
        thread::sleep(POLL_TIME);
    }
    let _ = kill_process_group(group, Signal::KILL);
}
