//! What one `pip install` asks for.

use std::mem;
use std::path::PathBuf;

use pep508_rs::Requirement;

use super::indexes::ResolveOptions;
use crate::formats::oci::digest::Digest;
use crate::formats::pip::pylock::Lock;
use crate::formats::pip::requirement::url_of;

/// Everything that one run of uv is given.
#[derive(Default)]
pub struct PipRequest {
    pub wanted: Vec<Wanted>,
    pub constraints: Vec<Wanted>,
    pub options: ResolveOptions,
    pub locks: Vec<LockFile>,
    /// The files and folders on this machine that the user named for it.
    pub paths: Vec<PathBuf>,
    /// The lines in which a `${VARIABLE}` was replaced, as they then read.
    pub expanded_lines: Vec<String>,
}

/// A requirement or constraint that the user wrote. A package that is required so may change.
#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub requirement: Requirement,
    /// As uv is given it.
    pub text: String,
    /// The wheel must have one of these, if there are any.
    pub digests: Vec<Digest>,
    pub renewal: Renewal,
}

/// What becomes of an installed version that satisfies a requirement.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Renewal {
    /// It stays, unless another requirement needs it to change.
    #[default]
    Keep,
    /// It stays only if it is the newest.
    Upgrade,
    Reinstall,
}

/// A `pylock.toml` that was given as a requirements file.
pub struct LockFile {
    pub path: PathBuf,
    pub lock: Lock,
}

impl PipRequest {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty() && self.locks.is_empty()
    }

    /// Whether one resolution of both comes to what one after the other would. It finds a solution more often.
    pub fn can_join(&self, later: &Self) -> bool {
        let is_named_twice = later.wanted.iter().any(|wanted| self.names(wanted.name()));
        self.options == later.options
            && self.constraints == later.constraints
            && later.locks.is_empty()
            && !is_named_twice
    }

    pub fn names(&self, name: &str) -> bool {
        self.wanted.iter().any(|wanted| wanted.name() == name)
    }

    /// The URLs of its indexes, and of the files that it names.
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.options.urls().chain(
            self.wanted
                .iter()
                .filter_map(|wanted| url_of(&wanted.requirement)),
        )
    }

    /// Moves its locks into a request of their own.
    pub fn take_locks(&mut self) -> Self {
        Self {
            locks: mem::take(&mut self.locks),
            options: self.options.clone(),
            ..Self::default()
        }
    }
}

impl Wanted {
    /// The package's normalised name.
    pub fn name(&self) -> &str {
        self.requirement.name.as_ref()
    }
}
