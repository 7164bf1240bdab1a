//! Hands a definition file to the runtime's own `build`, and makes the folder that it leaves this user's.

use std::collections::VecDeque;
use std::fs::Permissions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use super::runtime::{HostRuntime, is_root};
use crate::common::child::ChildProcess;
use crate::common::cleanup::{self, Cleanup};
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::progress::{Event, Progress};
use crate::common::resources::{Resources, ScratchFolder};

/// How many of the builder's last lines an error repeats.
const LINES_IN_AN_ERROR: usize = 6;
/// Under fakeroot, `%setup` runs on this machine with the right to change the owners that a build has made.
const RECLAIM: &str =
    "Bootstrap: scratch\n%setup\nfind .. '(' ! -user 0 -o ! -group 0 ')' -exec chown -h 0:0 {} +\n";

/// What a build is told beside its definition file.
pub struct BuildFlags {
    /// The definition has a `%test`. A base's own test is not run.
    pub runs_test: bool,
    /// This machine's `fakeroot` program can start in the base.
    pub can_use_fakeroot_command: bool,
}

/// The folder that a build has made. It is removed when this is dropped.
pub struct BuiltFolder {
    // Before `scratch`, so that its files can be removed.
    _reclaim: Cleanup,
    scratch: ScratchFolder,
}

impl BuiltFolder {
    /// The image's root.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("built")
    }

    /// Builds a definition file, and shows the builder's output as it comes. `mask` hides secrets in a line of it.
    pub fn build(
        runtime: &HostRuntime,
        definition: &[u8],
        flags: BuildFlags,
        mask: &dyn Fn(&str) -> String,
        resources: &Resources,
    ) -> Result<Self> {
        let scratch = resources.scratch_folder()?;
        let folder = scratch.path().to_owned();
        fs::write(folder.join("my.def"), definition)?;
        fs::create_dir(folder.join("tmp"))?;

        let has_other_ids = !is_root() && runtime.has_subordinate_ids();
        let build = || {
            let mut command = runtime.command(&folder.join("tmp"));
            command.args(["build", "--sandbox", "--force"]);
            // SingularityCE must be told. Without further ids, it uses proot if that is on PATH.
            command.args((has_other_ids && !runtime.release.is_apptainer).then_some("--fakeroot"));
            command
        };
        let reclaim = has_other_ids
            .then(|| reclaim_command(build(), &folder))
            .transpose()?;
        let reclaim_again = has_other_ids
            .then(|| reclaim_command(build(), &folder))
            .transpose()?;
        let own_folder = folder.clone();
        let built = Self {
            _reclaim: cleanup::hold_signals().add(move || make_ours(&own_folder, reclaim_again)),
            scratch,
        };

        let mut command = build();
        command.args((!flags.runs_test).then_some("--notest"));
        let must_do_without = runtime.release.is_apptainer
            && !is_root()
            && !has_other_ids
            && !flags.can_use_fakeroot_command;
        command.args(must_do_without.then_some("--ignore-fakeroot-command"));
        command.arg(built.root()).arg(folder.join("my.def"));
        run_showing_output(&mut command, mask, &resources.progress)
            .with_context(|| format!("`{} build` failed", runtime.release.command()))?;

        make_ours(&folder, reclaim);
        Ok(built)
    }
}

/// Turns the start of a build into one that gives every file below this folder to the user.
fn reclaim_command(mut build: Command, folder: &Path) -> Result<Command> {
    let own_folder = folder.join("reclaim");
    fs::create_dir_all(&own_folder)?;
    fs::write(own_folder.join("reclaim.def"), RECLAIM)?;
    build
        .current_dir(own_folder)
        .args(["--notest", "empty", "reclaim.def"]);
    build
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Ok(build)
}

/// Lets this user read and remove all that is in a folder. `reclaim` is run if a file has another owner.
fn make_ours(folder: &Path, reclaim: Option<Command>) {
    if !open_to_owner(folder)
        && let Some(mut reclaim) = reclaim
    {
        // Whatever it leaves is reported as unreadable by the scan.
        let _ = reclaim.status();
        open_to_owner(folder);
    }
}

/// Gives the owner the right to read each file and enter each folder. Returns whether this user owns them all.
fn open_to_owner(root: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    let mut owns_all = true;
    let mut waiting = vec![root.to_owned()];
    while let Some(path) = waiting.pop() {
        let Ok(metadata) = path.symlink_metadata() else {
            continue;
        };
        owns_all &= metadata.uid() == user;
        let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
        if metadata.mode() & needed != needed && !metadata.is_symlink() {
            let _ = fs::set_permissions(&path, Permissions::from_mode(metadata.mode() | needed));
        }
        if metadata.is_dir() {
            waiting.extend(
                path.read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            );
        }
    }
    owns_all
}

/// Runs a command to its end, and passes on each line that it prints.
pub fn run_showing_output(
    command: &mut Command,
    mask: &dyn Fn(&str) -> String,
    progress: &Progress,
) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    let mut child = ChildProcess::spawn(command.stdout(writer.try_clone()?).stderr(writer))?;
    // The pipe ends only once no process holds it, and this one does through the command.
    command.stdout(Stdio::null()).stderr(Stdio::null());

    let (sender, lines) = crossbeam_channel::unbounded();
    let waiter = thread::Builder::new().spawn(move || {
        let status = child.process.wait();
        // Ends what `%post` has left running in the background.
        drop(child);
        status
    })?;
    thread::Builder::new().spawn(move || {
        BufReader::new(reader)
            .split(b'\n')
            .map_while(io::Result::ok)
            .try_for_each(|line| sender.send(line))
    })?;

    let mut last_lines = VecDeque::new();
    loop {
        let line = match lines.recv_timeout(Duration::from_millis(200)) {
            Ok(line) => line,
            Err(cause) if cause.is_timeout() && !waiter.is_finished() => continue,
            // A daemon that has left the builder's group may still hold the pipe.
            Err(_) => break,
        };
        // A progress bar redraws its line after each carriage return.
        let line = mask(
            String::from_utf8_lossy(&line)
                .trim_end()
                .rsplit('\r')
                .next()
                .unwrap_or_default(),
        );
        progress.tell(Event::Output(&line));
        last_lines.push_back(line);
        if last_lines.len() > LINES_IN_AN_ERROR {
            last_lines.pop_front();
        }
    }
    match waiter.join() {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(
            Error::new(format!("it ended with {status}, after these lines:")).with_rows(last_lines),
        ),
        _ => bail!("it was lost"),
    }
}
