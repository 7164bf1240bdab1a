//! What following a command finds.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::analysis::demand::Demand;
use crate::analysis::shell::event::{AbsentCommand, Action, ShellEvent};
use crate::analysis::shell::state::{ShellState, ShellVariables};
use crate::analysis::shell::value::{Fields, SearchPath, Value};
use crate::analysis::writes::commands::StartupWrite;
use crate::image::launcher::paths::HOST_LIBRARIES;
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::Rootfs;

/// One start of a program. A script gives two: its own, and then its interpreter's, with the script as an argument.
#[derive(Clone, PartialEq)]
pub struct Invocation {
    /// As it was found, links and all.
    pub program: PathBuf,
    pub arguments: Fields,
    /// Where its relative names are looked up, if that is known.
    pub folder: Option<PathBuf>,
    pub library_path: SearchPath,
    pub python_path: SearchPath,
    /// Its environment, without the caller's variables.
    pub variables: ShellVariables,
    /// No code that was not followed may have set others.
    pub is_environment_known: bool,
    /// PYTHONSAFEPATH keeps the script's folder off Python's path.
    pub has_safe_path: bool,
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
    /// In ENTRYPOINT, CMD or a `--command`.
    Command,
    /// In this script's `#!` line.
    Shebang(PathBuf),
    Script(PathBuf),
}

/// Everything that one command leads to.
#[derive(Default)]
pub struct Trace {
    pub invocations: Vec<Invocation>,
    pub absent: Vec<AbsentProgram>,
    /// The programs, and the files that they are given or source.
    pub files: BTreeSet<PathBuf>,
    /// A word that names a file only in WORKDIR.
    pub relative_word: Option<String>,
    pub writes: Vec<StartupWrite>,
}

impl Invocation {
    /// What the image and its scripts put in a variable. One that they do not set has no value at all.
    pub fn variable(&self, name: &str) -> Value {
        self.variables
            .get(name)
            .map_or_else(Value::none, |variable| variable.value.clone())
    }

    /// The path that one of its arguments stands for. `None` for a relative one in a folder that is not known.
    pub fn path_of(&self, name: &str) -> Option<PathBuf> {
        if name.starts_with('/') {
            return Some(name.into());
        }
        Some(self.folder.as_ref()?.join(name))
    }

    /// How much it matters that this start succeeds.
    pub fn demand(&self) -> Demand {
        if self.is_job && self.is_certain {
            Demand::Certain
        } else {
            Demand::Likely
        }
    }
}

impl Trace {
    /// Sums up the events of a command. `command` is what the user types for it.
    pub fn of(rootfs: &Rootfs, events: &[ShellEvent], command: &str, is_job: bool) -> Self {
        let mut trace = Self::default();
        for event in events {
            trace.writes.extend(StartupWrite::made_by(event, rootfs));
            match &event.action {
                Action::Start(start) => trace.invocations.push(Invocation {
                    program: start.program.clone(),
                    arguments: start.arguments.clone(),
                    folder: start.folder.clone(),
                    library_path: library_path_in(&start.state),
                    python_path: start.state.search_path("PYTHONPATH"),
                    has_safe_path: start
                        .state
                        .variable("PYTHONSAFEPATH")
                        .value
                        .known()
                        .is_some_and(|value| !value.is_empty()),
                    variables: start.state.variables.clone(),
                    is_environment_known: !start.state.has_other_functions,
                    command: command.into(),
                    is_job,
                    is_certain: event.is_certain && !start.is_tolerated,
                }),
                Action::Absent(absent) if event.is_certain => trace
                    .absent
                    .extend(AbsentProgram::new(absent, &event.source.name, command)),
                Action::Use(file) => {
                    trace.files.insert(file.clone());
                }
                Action::RelyOnWorkdir(word) => {
                    trace.relative_word.get_or_insert(word.clone());
                }
                _ => {}
            }
        }
        trace
    }
}

impl AbsentProgram {
    /// `None` for one that a script of the image survives: such scripts often try programs that they can do without.
    fn new(absent: &AbsentCommand, script: &ScriptName, command: &str) -> Option<Self> {
        let asked_by = match (&absent.shebang_of, script.file()) {
            (_, Some(file)) if !absent.is_fatal && !file.ends_with("runscript") => return None,
            (Some(script), _) => AskedBy::Shebang(script.clone()),
            (None, Some(file)) => AskedBy::Script(file.into()),
            (None, None) => AskedBy::Command,
        };
        Some(Self {
            name: absent.name.clone(),
            asked_by,
            command: command.into(),
            is_fatal: absent.is_fatal,
        })
    }
}

/// The image's own folders on LD_LIBRARY_PATH. The host's libraries are modelled by the linker.
pub fn library_path_in(state: &ShellState) -> SearchPath {
    state.search_path("LD_LIBRARY_PATH").without(HOST_LIBRARIES)
}
