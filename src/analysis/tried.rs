//! What came of really importing an image's packages and loading its programs, under `--run`.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::context::Context;
use super::index::Index;
use super::python::interpreters::Python;
use super::python::packages::Package;
use super::site_libraries::SiteSupply;
use crate::common::table::table;

/// Failures that show only that this machine is not the job's.
static NEEDS_THE_SITE: LazyLock<Vec<(Regex, String)>> =
    table!("needs_the_site.toml", |table: SiteTable| {
        table
            .need
            .into_iter()
            .map(|need| (Regex::new(&need.pattern).expect("valid"), need.what))
            .collect()
    });

#[derive(Deserialize)]
struct SiteTable {
    need: Vec<SiteNeed>,
}

#[derive(Deserialize)]
struct SiteNeed {
    what: String,
    pattern: String,
}

/// All that was tried in one image.
#[derive(Default)]
pub struct Tried {
    /// Such as `apptainer-1.4.5`.
    pub runtime: String,
    pub attempts: Vec<(Subject, Attempt)>,
    /// What could not be tried, each with why.
    pub left_out: Vec<String>,
    /// The runtime could not take the network away.
    pub had_network: bool,
}

/// What was tried.
#[derive(Clone, PartialEq)]
pub enum Subject {
    /// The import of a package, by its index among the context's packages.
    Package(usize),
    /// The imports of the command's code, by its position among the starts of Python.
    Command(usize),
    /// The start of a Python, by its index. It is recorded only if it fails.
    Python(usize),
    /// The libraries of a program, by its real path.
    Program(PathBuf),
}

/// How one attempt ended.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Attempt {
    Works,
    Raised(RaisedError),
    /// The process ended without an answer. A negative status is a signal.
    Ended {
        status: i32,
        printed: String,
    },
    Timeout,
}

/// The first cause of an exception.
#[derive(Deserialize)]
pub struct RaisedError {
    pub class: String,
    pub message: String,
    /// The last line of the traceback, which is about the exception that ended the import.
    pub last_words: String,
    /// The outermost comes first.
    pub frames: Vec<Frame>,
}

#[derive(Deserialize)]
pub struct Frame {
    pub module: String,
    pub file: PathBuf,
    pub line: usize,
}

impl Subject {
    /// What a report calls it.
    pub fn title(&self, context: &Context) -> String {
        match self {
            Self::Package(index) => Package::all(context)[*index].name.clone(),
            Self::Command(_) => "the command's imports".into(),
            Self::Python(index) => Python::all(context)[*index].command.display().to_string(),
            Self::Program(path) => path.display().to_string(),
        }
    }
}

impl Attempt {
    /// What it needed of the job's own machine, such as "a GPU's driver". It then says nothing about the image.
    pub fn needs(&self, context: &Context) -> Option<&'static str> {
        const SIGILL: i32 = 4;
        const SIGKILL: i32 = 9;
        let text = match self {
            Self::Works => return None,
            Self::Timeout => return Some("more time"),
            Self::Ended { status, .. } if *status == -SIGILL => return Some("another processor"),
            Self::Ended { status, .. } if *status == -SIGKILL => return Some("more memory"),
            Self::Ended { printed, .. } => printed.clone(),
            Self::Raised(raised)
                if raised.class == "KeyError"
                    && raised
                        .frames
                        .last()
                        .is_some_and(|frame| frame.module == "os") =>
            {
                return Some("a variable of the job");
            }
            Self::Raised(raised) => format!(
                "{}: {}\n{}",
                raised.class, raised.message, raised.last_words
            ),
        };
        if missing_libraries(&text).any(|library| comes_from_the_host(context, library)) {
            return Some("a library of the host");
        }
        NEEDS_THE_SITE
            .iter()
            .find(|(pattern, _)| pattern.is_match(&text))
            .map(|(_, what)| what.as_str())
    }

    /// Whether it proves that its subject fails at the site too.
    pub fn is_failure(&self, context: &Context) -> bool {
        !matches!(self, Self::Works) && self.needs(context).is_none()
    }
}

/// The libraries that a loader's messages say it has not found.
pub fn missing_libraries(text: &str) -> impl Iterator<Item = &str> {
    static MISSING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([^\s:]+)(?:: cannot open shared object file| => not found)|Error loading shared library ([^\s:]+)").expect("valid")
    });
    MISSING
        .captures_iter(text)
        .filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()))
}

/// Whether reading has found that the site, or a GPU flag, brings this library.
fn comes_from_the_host(context: &Context, library: &str) -> bool {
    Index::of(context).binaries.iter().any(|binary| {
        binary.elf.needed.iter().any(|needed| needed == library)
            && SiteSupply::of(context, library, &binary.elf).is_some()
    })
}

impl Tried {
    /// How the attempt at this subject ended. `None` if there was none.
    pub fn attempt(&self, subject: &Subject) -> Option<&Attempt> {
        self.attempts
            .iter()
            .find(|(own, _)| own == subject)
            .map(|(_, attempt)| attempt)
    }

    pub fn works(&self, subject: &Subject) -> bool {
        matches!(self.attempt(subject), Some(Attempt::Works))
    }
}
