//! What a script adds to the environment, and what a program that is started with `exec` therefore lacks.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use crate::analysis::shell::event::{Action, Assigned, AssignmentForm, ShellEvent};
use crate::analysis::shell::state::ShellState;
use crate::analysis::shell::value::Value;
use crate::common::text::list;
use crate::image::launcher::paths::DEFAULT_PATH;
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::{Id, Rootfs};

/// The search paths that are reported first, in this order.
const MAIN_PATHS: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];
/// A shell keeps these for itself.
const SHELLS_OWN: [&str; 5] = ["HOME", "PWD", "OLDPWD", "SHELL", "TMPDIR"];

/// What a script does to one variable.
pub struct VariableChange {
    pub name: String,
    pub kind: ChangeKind,
    pub script: ScriptName,
    /// No condition that is not known decides it.
    pub is_certain: bool,
}

pub enum ChangeKind {
    /// The folders that it puts before and after what a search path held.
    Folders {
        front: Vec<String>,
        back: Vec<String>,
    },
    /// A value that belongs to an activated environment, or that names a file of the image.
    Text(String),
}

impl VariableChange {
    /// What differs between two states of a shell. `events` are those that led from one to the other.
    ///
    /// Other values are left out: a script may set one to remember that it has run.
    pub fn between(
        rootfs: &Rootfs,
        before: &ShellState,
        after: &ShellState,
        events: &[ShellEvent],
    ) -> Vec<Self> {
        let mut assignments: HashMap<&str, Vec<(&ShellEvent, &Assigned)>> = HashMap::new();
        for event in events {
            if let Action::Assign(assigned) = &event.action {
                assignments
                    .entry(&assigned.name)
                    .or_default()
                    .push((event, assigned));
            }
        }

        let mut changes = Vec::new();
        for (name, variable) in after
            .variables
            .iter()
            .filter(|(name, variable)| variable.is_exported && !SHELLS_OWN.contains(&&***name))
        {
            let old = before.variable(name).value;
            let own = assignments.get(&**name).map_or(&[][..], Vec::as_slice);
            let change = if MAIN_PATHS.contains(&&**name) {
                Self::of_search_path(rootfs, name, &old, &variable.value, own)
            } else {
                Self::of_text(rootfs, name, &old, &variable.value, own)
            };
            changes.extend(change.map(|change| Self {
                is_certain: change.is_certain && !variable.may_be_unset,
                ..change
            }));
        }
        changes.sort_by_key(|change| {
            MAIN_PATHS
                .iter()
                .position(|name| *name == change.name)
                .unwrap_or(MAIN_PATHS.len())
        });
        changes
    }

    fn of_search_path(
        rootfs: &Rootfs,
        name: &str,
        old: &Value,
        new: &Value,
        assignments: &[(&ShellEvent, &Assigned)],
    ) -> Option<Self> {
        let (old_path, new_path) = (old.as_search_path(), new.as_search_path());
        let old_folders: Vec<Option<Id>> =
            old_path.iter().map(|folder| rootfs.find(folder)).collect();
        let has_files =
            |folder: &&str| folder.starts_with('/') && rootfs.names_in(folder).next().is_some();
        let is_new = |folder: &&str| !old_folders.contains(&rootfs.find(folder));
        // A folder of the image's own that moves to the front counts too.
        let has_moved = |folder: &&str| !DEFAULT_PATH.split(':').any(|usual| usual == *folder);

        let folders: Vec<&str> = new_path.iter().collect();
        let start_of_old = folders
            .iter()
            .position(|folder| Some(*folder) == old_path.iter().next());
        let (before_old, after_old) = folders.split_at(start_of_old.unwrap_or(folders.len()));
        let in_front = before_old
            .iter()
            .copied()
            .filter(|folder| is_new(folder) || (start_of_old.is_some() && has_moved(folder)));
        let front: Vec<String> = in_front.filter(has_files).map(String::from).collect();
        let back: Vec<String> = after_old
            .iter()
            .copied()
            .filter(is_new)
            .filter(has_files)
            .map(String::from)
            .collect();

        let first = front.iter().chain(&back).next()?;
        let adds_it = |(_, assigned): &&(&ShellEvent, &Assigned)| {
            assigned
                .value
                .as_search_path()
                .iter()
                .any(|folder| folder == first)
        };
        Some(Self {
            name: name.into(),
            script: assignments
                .iter()
                .find(adds_it)
                .map_or(ScriptName::Command, |(event, _)| event.source.name.clone()),
            is_certain: front
                .iter()
                .chain(&back)
                .all(|folder| new.certainly_lists(folder)),
            kind: ChangeKind::Folders { front, back },
        })
    }

    fn of_text(
        rootfs: &Rootfs,
        name: &str,
        old: &Value,
        new: &Value,
        assignments: &[(&ShellEvent, &Assigned)],
    ) -> Option<Self> {
        let (event, assigned) = assignments.last()?;
        // Code that could not be followed may come after the assignment, and rarely undoes it.
        let text = assigned
            .value
            .known()
            .filter(|text| new.likely() == Some(text) && old.likely() != Some(text))?;
        let is_from_a_hook = event
            .source
            .name
            .file()
            .and_then(Path::parent)
            .is_some_and(|folder| folder.ends_with("activate.d"));
        let is_activation = assigned.form == AssignmentForm::Activation || is_from_a_hook;
        let names_files = text
            .split(':')
            .filter(|path| !path.is_empty())
            .any(|path| path.len() > 1 && path.starts_with('/') && rootfs.exists(path));
        // A hook keeps old values under such names, to restore them.
        let is_backup = name.starts_with(['_']) || name.contains("BACKUP");
        ((is_activation || names_files) && !is_backup).then(|| Self {
            name: name.into(),
            kind: ChangeKind::Text(text.into()),
            script: event.source.name.clone(),
            is_certain: event.is_certain,
        })
    }

    /// The folders that it adds to a search path, in the order in which they are searched.
    pub fn folders(&self) -> Vec<&str> {
        match &self.kind {
            ChangeKind::Folders { front, back } => {
                front.iter().chain(back).map(String::as_str).collect()
            }
            ChangeKind::Text(_) => Vec::new(),
        }
    }
}

/// A clause about the script, such as "puts /venv/bin on PATH".
impl fmt::Display for VariableChange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.kind {
            ChangeKind::Folders { .. } => write!(
                formatter,
                "puts {} on {}",
                list(self.folders(), 3),
                self.name
            ),
            ChangeKind::Text(text) => write!(formatter, "sets {}={text}", self.name),
        }
    }
}
