//! A temporary folder in which the command is run.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub struct Workspace {
    folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Finished {
    /// Nothing where a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Unit tests have no binary, and never ask for it.
pub fn binary() -> &'static Path {
    Path::new(option_env!("CARGO_BIN_EXE_sifready").unwrap_or_default())
}

pub fn finish(command: &mut Command, input: &[u8]) -> Finished {
    let started = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child =
        started.unwrap_or_else(|cause| panic!("cannot start {:?}: {cause}", command.get_program()));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let finished = Finished {
        status: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    };
    assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
    finished
}

impl Finished {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Exit 2 with these words on standard error.
    #[track_caller]
    pub fn refuses(self, words: &str) {
        assert!(
            self.status == Some(2) && self.stderr.contains(words),
            "wanted {words:?}: {self:#?}"
        );
    }

    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words),
            "wanted {words:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }
}

impl Workspace {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // The runtimes are run as another user.
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
        Self { folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn unpack(&self, name: &str, tar: &[u8]) -> &Self {
        tar::Archive::new(tar).unpack(self.path(name)).unwrap();
        self
    }

    /// The names in a folder, hidden ones included.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<String> = self
            .path(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// With a home of its own, and none of the developer's logins, proxies or Slurm variables.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path());
        command
            .env_clear()
            .env("HOME", self.path("home"))
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        finish(&mut self.command(arguments), &[])
    }

    /// A shell command, in which `$S` is the binary.
    pub fn shell(&self, script: &str) -> Finished {
        finish(
            Command::new("sh")
                .args(["-ec", script])
                .env("S", binary())
                .current_dir(self.folder.path()),
            &[],
        )
    }

    pub fn report(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --format json")).json()["reports"][0].take()
    }

    /// The rules of the errors and warnings.
    #[track_caller]
    pub fn faults(&self, input: &str) -> Vec<String> {
        let report = self.report(&format!("check {input}"));
        assert!(report["error"].is_null(), "{}", report["error"]);
        let serious = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["severity"] != "note");
        serious
            .map(|finding| finding["rule"].as_str().unwrap().to_owned())
            .collect()
    }
}

pub fn contains(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(bytes, part.as_ref()).is_some()
}

/// A file's bytes, followed by every zlib block in it, inflated. That shows all that a SIF holds, whether or not a
/// name still leads to it.
pub fn unpacked(file: &[u8]) -> Vec<u8> {
    let mut all = file.to_vec();
    let mut block = vec![0; 1 << 17];
    let mut decompressor = libdeflater::Decompressor::new();
    for start in memchr::memchr_iter(0x78, file) {
        if let Ok(length) = decompressor.zlib_decompress(&file[start..], &mut block) {
            all.extend(&block[..length]);
        }
    }
    all
}
