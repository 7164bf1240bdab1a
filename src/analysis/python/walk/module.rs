//! A module while and after it is imported.

use std::path::PathBuf;
use std::rc::Rc;

use super::effects::Effects;
use super::exception::Exception;
use super::value::{ModuleId, Scope};

#[derive(Clone, Default)]
pub enum ModuleState {
    /// Its body has begun, so a circular import finds it half filled.
    Running,
    #[default]
    Done,
    Failed(Rc<Exception>),
}

/// An entry of `sys.modules`.
#[derive(Default)]
pub struct Module {
    pub name: Rc<str>,
    pub file: Option<PathBuf>,
    /// `__path__` as the finder gave it.
    pub folders: Vec<PathBuf>,
    /// For `__main__`, the package that `python -m` found it in.
    pub run_from: Option<String>,
    pub state: ModuleState,
    pub scope: Rc<Scope>,
    /// The modules that it imports `*` from.
    pub stars: Vec<ModuleId>,
    pub effects: Effects,
    /// It, or something that it imports, edits `sys.path` in a way that the walk could not follow.
    pub edits_search_path: bool,
    /// The modules that import it, as far as they have yet to learn of such an edit.
    pub importers: Vec<ModuleId>,
    pub is_standard: bool,
    /// It is native, or was not read, or has put another object in its own place. It may have any name and submodule.
    pub is_opaque: bool,
    /// It may have names that the walk did not see being bound.
    pub is_open: bool,
    /// It has a function that may bind any of its names, whenever that is called.
    pub has_unseen_writer: bool,
    /// One of its stars may have brought names that the walk did not see.
    pub has_star_of_unseen_names: bool,
    /// It raises an exception under a condition that is unknown.
    pub may_raise: bool,
    /// It has `from __future__ import annotations`.
    pub postpones_annotations: bool,
}

impl Module {
    pub fn top_level(&self) -> &str {
        top_level(&self.name)
    }

    /// Whether it may have names that are not in its scope.
    pub fn may_have_unseen_names(&self) -> bool {
        self.is_opaque || self.is_open || self.has_star_of_unseen_names
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, ModuleState::Running)
    }

    /// Returns `__package__`.
    pub fn package(&self) -> &str {
        if let Some(package) = &self.run_from {
            package
        } else if self.folders.is_empty() {
            self.name.rsplit_once('.').map_or("", |(parent, _)| parent)
        } else {
            &self.name
        }
    }
}

/// Returns `a` of `a.b.c`.
pub fn top_level(dotted: &str) -> &str {
    dotted.split('.').next().unwrap_or(dotted)
}
