//! What following a command finds.

use std::collections::BTreeSet;
use std::path::PathBuf;

/// Stands in a word or a value for a part that cannot be known without running something. No path can hold it.
pub const UNKNOWN: &str = "\0";

/// One start of a program. A script gives two: its own, and then its interpreter's, with the script as an argument.
#[derive(Clone, PartialEq)]
pub struct Invocation {
    /// As it was found, links and all.
    pub program: PathBuf,
    /// They may hold `UNKNOWN`, as the two search paths may.
    pub arguments: Vec<String>,
    /// Where its relative names are looked up.
    pub folder: PathBuf,
    pub library_path: String,
    pub python_path: String,
    /// What the user types to get here: `run`, or the line of a `--command`.
    pub command: String,
    /// A `--command` leads to it or, where none is given, the image's own command does.
    pub is_job: bool,
    /// No condition stands on the way to it.
    pub is_certain: bool,
}

/// A program that a command certainly asks for, and that the image lacks.
pub struct AbsentProgram {
    pub name: String,
    pub asked_by: AskedBy,
    /// As for an invocation.
    pub command: String,
    /// The command fails for it. Otherwise a runscript prints an error and goes on.
    pub is_fatal: bool,
}

/// Where a program's name stands.
#[derive(Clone, PartialEq)]
pub enum AskedBy {
    /// In ENTRYPOINT or CMD, a runscript or a `--command`.
    Command,
    /// In this script's `#!` line.
    Shebang(PathBuf),
    Script(PathBuf),
}

/// A folder that is on PATH only once a script has run, so that `exec` goes without it.
pub struct PathAddition {
    pub folder: PathBuf,
    /// For shell text in ENTRYPOINT or CMD, which has no file, this is the words "the command".
    pub script: PathBuf,
    pub is_from_profile: bool,
}

/// Everything that one or more commands lead to.
#[derive(Default)]
pub struct Trace {
    pub invocations: Vec<Invocation>,
    pub absent: Vec<AbsentProgram>,
    /// The programs, and the files that they are given or source.
    pub files: BTreeSet<PathBuf>,
    /// A word that names a file only in WORKDIR.
    pub relative_word: Option<String>,
    pub path_additions: Vec<PathAddition>,
}
