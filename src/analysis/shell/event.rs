//! What the evaluator reports as it follows a script.

use std::path::PathBuf;
use std::rc::Rc;

use super::state::{ShellState, ShellText};
use super::value::{Fields, Value};
use crate::formats::shell::word::Word;

/// One thing that a script does.
pub struct ShellEvent {
    pub action: Action,
    pub source: Rc<ShellText>,
    /// Every run that has not failed yet does it.
    pub is_certain: bool,
    /// It happens in a subshell or in another program, so it changes no variable of the first shell.
    pub is_in_child: bool,
}

pub enum Action {
    Assign(Assigned),
    Unset(String),
    /// A variable is expanded, other than to extend its own value.
    Read(String),
    /// A command that is neither built in nor a function.
    Call(Call),
    /// Output is redirected to a file.
    Redirect {
        target: Value,
        is_tolerated: bool,
    },
    Start(ProgramStart),
    /// A program is asked for that the image certainly lacks.
    Absent(AbsentCommand),
    /// A file of the image is run, sourced, or given to a program.
    Use(PathBuf),
    /// This word finds its file only because the container starts in WORKDIR.
    RelyOnWorkdir(String),
    /// Code runs that cannot be followed.
    LoseTrack,
    /// The shell certainly ends with an error, for the reason given.
    Fail(String),
}

/// An assignment to a variable.
pub struct Assigned {
    pub name: String,
    /// `NAME=value`, as the script has it.
    pub typed: String,
    pub form: AssignmentForm,
    pub value: Value,
    /// The parts between its colons, each with its value.
    pub elements: Vec<(Word, Value)>,
    /// The new value is made from the old one.
    pub extends: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AssignmentForm {
    /// `NAME=value`, alone or in a declaration.
    Plain,
    /// `${NAME:=value}`
    Default,
    /// An environment is activated.
    Activation,
    /// By `read`, `for`, a name that is computed, and the like.
    Other,
}

/// A command with its words expanded.
pub struct Call {
    pub words: Fields,
    /// The shell as the command sees it, with any assignments in front of it.
    pub state: ShellState,
    /// The script goes on if it fails, and is written to.
    pub is_tolerated: bool,
}

/// One start of a program. A script gives two: its own, and then its interpreter's, with the script as an argument.
#[derive(Clone)]
pub struct ProgramStart {
    /// As it was found, links and all.
    pub program: PathBuf,
    pub arguments: Fields,
    /// Where its relative names are looked up, if that is known.
    pub folder: Option<PathBuf>,
    /// Its environment.
    pub state: ShellState,
    pub is_tolerated: bool,
}

pub struct AbsentCommand {
    pub name: String,
    /// The script whose `#!` line names it.
    pub shebang_of: Option<PathBuf>,
    /// The job fails for it. Otherwise the shell prints an error and goes on.
    pub is_fatal: bool,
}
