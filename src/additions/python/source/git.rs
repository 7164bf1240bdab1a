//! Asks git for a revision of a repository, and about the user's own checkout.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::child;
use crate::common::error::{Result, ResultExt, bail};
use crate::http::settings::Settings;

/// git, started in one folder.
pub struct Git<'a> {
    program: PathBuf,
    folder: &'a Path,
    settings: &'a Settings,
}

/// Whether a revision is a whole commit id, which means the same source for ever.
pub fn is_a_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl<'a> Git<'a> {
    pub fn in_folder(folder: &'a Path, settings: &'a Settings) -> Result<Self> {
        let Some(program) = child::find_program("git", &settings.environment) else {
            bail!("git is not on PATH; install it, or pass a wheel of this project to --add-wheels")
        };
        Ok(Self {
            program,
            folder,
            settings,
        })
    }

    /// Checks out one revision of a repository, with its submodules, and returns its commit.
    pub fn check_out(&self, url: &str, revision: &str) -> Result<String> {
        if url.starts_with('-') || revision.starts_with('-') {
            bail!("`{revision}` is not a revision of a repository");
        }
        fs::create_dir(self.folder)?;
        self.run(&["init", "--quiet"])?;
        self.set_origin(url)?;
        let commit = self.fetch(revision)?;
        self.run(&["checkout", "--quiet", "--detach", &commit])?;
        self.run(&["submodule", "update", "--quiet", "--init", "--recursive"])?;
        Ok(commit)
    }

    /// Writes the URL into the repository's settings, since a command line would show its login to other users.
    fn set_origin(&self, url: &str) -> Result<()> {
        let quoted = url.replace('\\', "\\\\").replace('"', "\\\"");
        let remote = format!(
            "[remote \"origin\"]\nurl = \"{quoted}\"\nfetch = +refs/heads/*:refs/remotes/origin/*\n"
        );
        let mut settings = File::options()
            .append(true)
            .open(self.folder.join(".git/config"))?;
        Ok(settings.write_all(remote.as_bytes())?)
    }

    /// Fetches a revision and returns its commit. The tags come too, since they give some projects their version.
    fn fetch(&self, revision: &str) -> Result<String> {
        if self
            .run(&["fetch", "--quiet", "--tags", "origin", revision])
            .is_ok()
        {
            return self.line(&["rev-parse", "FETCH_HEAD^{commit}"]);
        }
        // A short commit id can be looked up only after all is fetched.
        self.run(&["fetch", "--quiet", "--tags", "origin"])?;
        match self.line(&["rev-parse", "--verify", &format!("{revision}^{{commit}}")]) {
            Ok(commit) => Ok(commit),
            Err(_) => bail!("the repository has no branch, tag or commit `{revision}`"),
        }
    }

    /// The checkout's last tag and its commit, as in `v1.2-3-g89abcde`.
    pub fn describe(&self) -> Result<String> {
        self.line(&["describe", "--tags", "--long", "--always"])
    }

    /// The files that git tracks, by their paths in the folder.
    pub fn tracked_files(&self) -> Result<Vec<PathBuf>> {
        let listed = self.run(&["ls-files", "-z", "--recurse-submodules"])?;
        let names = listed
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty());
        Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// The folder in which git keeps the checkout's history.
    pub fn history_folder(&self) -> Result<PathBuf> {
        self.line(&["rev-parse", "--absolute-git-dir"])
            .map(PathBuf::from)
    }

    /// Runs git, and returns the one line that it prints.
    fn line(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments)?)
            .trim()
            .to_owned())
    }

    /// Runs git, and returns what it prints. It never asks for a password.
    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(&self.settings.environment);
        // A hook of another repository sets these.
        command
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE");
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .current_dir(self.folder)
            .args(arguments);
        let output = child::output(&mut command).with_context(|| "cannot run git")?;
        if !output.status.success() {
            let printed = String::from_utf8_lossy(&output.stderr);
            let cause = printed
                .lines()
                .find_map(|line| line.strip_prefix("fatal: "));
            bail!("git says: {}", cause.unwrap_or(printed.trim()));
        }
        Ok(output.stdout)
    }
}
