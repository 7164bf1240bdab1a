//! What a provider hands to the loader. Any kind of program can be described so.

use std::path::PathBuf;

pub use crate::analysis::demand::Demand;
use crate::analysis::index::Binary;
use crate::analysis::linker::Process;
use crate::analysis::shell::value::SearchPath;

/// The title of what the command's own Python code loads.
pub const THE_COMMAND: &str = "the command";

/// What a unit stands for in a finding.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// A package, by its index among the context's packages.
    Package(usize),
    Program,
    StandardLibrary,
}

/// What is lost if a file does not load.
#[derive(Clone)]
pub struct Impact {
    pub demand: Demand,
    /// A clause, such as "`import cv2` fails". The loader's own words are put after it.
    pub effect: String,
}

impl Impact {
    pub fn new(demand: Demand, effect: impl Into<String>) -> Self {
        Self {
            demand,
            effect: effect.into(),
        }
    }
}

/// A file that is started or opened.
#[derive(Clone)]
pub struct EntryPoint {
    pub binary: Binary,
    pub impact: Impact,
}

/// A library that is opened by a literal name, such as `ctypes.CDLL("libmagic.so.1")`, and is not found.
pub struct AbsentLibrary {
    pub name: String,
    /// The source file or binary that names it.
    pub opened_by: PathBuf,
    pub impact: Impact,
}

/// Files that are reported together, such as those of one package.
pub struct Unit {
    pub owner: Owner,
    pub title: String,
    /// The files that the program itself opens.
    pub entry_points: Vec<EntryPoint>,
    pub absent: Vec<AbsentLibrary>,
    /// The files that are loaded through the entry points, by dlopen, or never. Only their versions are checked.
    pub others: Vec<Binary>,
}

impl Unit {
    pub fn new(owner: Owner, title: String, entry_points: Vec<EntryPoint>) -> Self {
        Self {
            owner,
            title,
            entry_points,
            absent: Vec::new(),
            others: Vec::new(),
        }
    }
}

/// One thing for the loader to do.
pub enum Launch<'a> {
    /// Starts a program, which is given by its canonical path.
    Start {
        program: EntryPoint,
        library_path: SearchPath,
    },
    /// Opens libraries in a running program.
    Open {
        process: Box<Process<'a>>,
        units: Vec<Unit>,
    },
}
