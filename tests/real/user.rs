//! sifready as someone runs it who has a runtime on PATH.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::peers::{NEW, USER, peer};
use crate::support::workspace::{Finished, Workspace, binary, finish};

/// Its space is there to be tripped over.
const TMPDIR: &str = "my tmp";

/// One account with one runtime. Its home and temporary folder are in the workspace.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub name: &'static str,
    pub runtime: &'static str,
    pub work: &'a Workspace,
}

impl<'a> User<'a> {
    pub fn new(name: &'static str, runtime: &'static str, work: &'a Workspace) -> Self {
        // The checkout may be closed to other users.
        let copy = work.path("bin/sifready");
        fs::create_dir_all(work.path("bin")).unwrap();
        if !copy.exists() && fs::hard_link(binary(), &copy).is_err() {
            fs::copy(binary(), copy).unwrap();
        }
        work.shell(&format!(
            "install -d -o {name} home-{name}; install -d -m 1777 '{TMPDIR}'"
        ))
        .exits(0);
        Self {
            name,
            runtime,
            work,
        }
    }

    /// One with subordinate ids and the newest runtime.
    pub fn usual(work: &'a Workspace) -> Self {
        Self::new(USER, NEW, work)
    }

    /// A command line, split at its spaces. The process that it starts is the program itself.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/usr/bin/setpriv");
        command.args(["--reuid", self.name, "--regid", self.name, "--init-groups"]);
        command
            .args(line.split_whitespace())
            .current_dir(self.work.path(""));
        let (own, runtime) = (self.work.path("bin"), peer(self.runtime).join("bin"));
        let home = self.work.path(&format!("home-{}", self.name));
        command
            .env_clear()
            .env(
                "PATH",
                format!(
                    "{}:{}:/usr/bin:/bin:/usr/sbin",
                    own.display(),
                    runtime.display()
                ),
            )
            .env("APPTAINER_CACHEDIR", home.join("cache"))
            .env("HOME", home)
            .env("TMPDIR", self.work.path(TMPDIR));
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        finish(&mut self.command(line), &[])
    }

    /// The JSON report of a sifready command that could do its job.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        let done = self.run(&format!("sifready {arguments} --format json"));
        assert!(matches!(done.status, Some(0 | 1)), "{done:#?}");
        done.json()["reports"][0].take()
    }

    /// Fails if the temporary folder holds anything, or a process still has its root in it.
    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(
            self.work.names(TMPDIR),
            [""; 0],
            "{} with {}",
            self.name,
            self.runtime
        );
        let folder = self.work.path("");
        let name = folder.file_name().unwrap().to_str().unwrap();
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let read = |file| fs::read_to_string(process.path().join(file)).unwrap_or_default();
            let is_ours =
                |mount: &str| mount.contains(name) && mount.split(' ').nth(4) == Some("/");
            assert!(
                !read("mountinfo").lines().any(is_ours),
                "still running: {}",
                read("cmdline")
            );
        }
    }
}

/// Unpacks a SIF into a folder.
pub fn unpack(work: &Workspace, sif: &str, folder: &str) {
    let offset = memchr::memmem::find(&work.read(sif), b"hsqs").unwrap();
    work.shell(&format!(
        "rm -rf {folder}; unsquashfs -q -n -o {offset} -d {folder} {sif}"
    ))
    .exits(0);
}
