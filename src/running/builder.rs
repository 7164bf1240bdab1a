//! Hands a definition file to the runtime's own `build`, and shows what that prints.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use super::leftovers;
use super::runtime::{HostRuntime, Ids};
use crate::common::child::ChildProcess;
use crate::common::cleanup::{self, Cleanup};
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::progress::{Event, Progress};
use crate::common::resources::{Resources, ScratchFolder};

/// How many of the builder's last lines an error repeats.
const LINES_IN_AN_ERROR: usize = 6;

/// What a build is told beside its definition file.
pub struct BuildFlags {
    /// The definition has a `%test`. A base's own test is not run.
    pub runs_test: bool,
    /// This machine's `fakeroot` program can start in the base.
    pub can_use_fakeroot_command: bool,
    /// A base that the builder fetches itself may come without TLS.
    pub no_https: bool,
}

/// A runtime that can build for this user.
#[derive(Clone)]
pub struct Builder {
    pub runtime: HostRuntime,
    pub ids: Ids,
}

/// The folder that a build has made. It is removed when this is dropped.
pub struct BuiltFolder {
    // Before `scratch`, so that its files can be removed.
    _leftovers: Cleanup,
    scratch: ScratchFolder,
}

impl BuiltFolder {
    /// The image's root.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("built")
    }
}

impl Builder {
    /// Fails where the runtime is known to refuse this user, so that nothing is pulled in vain.
    pub fn new(runtime: HostRuntime) -> Result<Self> {
        let ids = runtime.ids();
        if ids == Ids::One && !runtime.builds_with_one_id() {
            bail!(
                "{} builds only for a user who is in /etc/subuid or, from version 3.11 on, has proot on PATH; \
                 Apptainer needs neither, and `conda install -c conda-forge apptainer` installs it without root",
                runtime.release
            );
        }
        Ok(Self { runtime, ids })
    }

    /// Whether it runs `%setup`, which SingularityCE refuses under proot.
    pub fn runs_setup(&self) -> bool {
        self.runtime.release.is_apptainer || self.ids != Ids::One
    }

    /// Builds a definition file, and shows the builder's output as it comes. `mask` hides secrets in a line of it.
    pub fn build(
        &self,
        definition: &[u8],
        flags: BuildFlags,
        mask: &dyn Fn(&str) -> String,
        resources: &Resources,
    ) -> Result<BuiltFolder> {
        let scratch = resources.scratch_folder()?;
        let folder = scratch.path().to_owned();
        fs::write(folder.join("my.def"), definition)?;
        fs::create_dir(folder.join("tmp"))?;
        let (builder, own_folder) = (self.clone(), folder.clone());
        let built = BuiltFolder {
            _leftovers: cleanup::hold_signals().add(move || builder.take_back(&own_folder)),
            scratch,
        };

        let release = &self.runtime.release;
        let lacks_fakeroot_command =
            release.is_apptainer && self.ids == Ids::One && !flags.can_use_fakeroot_command;
        let mut command = self.command(&folder);
        command.args((!flags.runs_test).then_some("--notest"));
        command.args(flags.no_https.then_some("--no-https"));
        command.args(lacks_fakeroot_command.then_some("--ignore-fakeroot-command"));
        command.arg(built.root()).arg(folder.join("my.def"));
        run_showing_output(&mut command, mask, &resources.progress)
            .with_context(|| format!("`{} build` failed", release.command()))?;

        self.take_back(&folder);
        Ok(built)
    }

    /// The start of a build of a sandbox, whose temporary files are in this folder's `tmp`.
    fn command(&self, folder: &Path) -> Command {
        let mut command = self.runtime.command(&folder.join("tmp"));
        command.args(["build", "--sandbox", "--force"]);
        // SingularityCE must be told. Without further ids, it uses proot.
        if self.ids == Ids::Subordinate && !self.runtime.release.is_apptainer {
            command.arg("--fakeroot");
        }
        command
    }

    /// Ends what a build has left running, and lets this user read and remove all that it has left in the folder.
    fn take_back(&self, folder: &Path) {
        leftovers::end_processes(folder);
        if self.ids != Ids::Root {
            leftovers::reclaim_files(folder, self.command(folder));
        }
    }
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
