//! The files that a command writes to, as far as its words say.

use std::path::{Path, PathBuf};

use super::table::TABLE;
use crate::analysis::shell::command_line::base_name;
use crate::analysis::shell::event::{Action, Call, ShellEvent};
use crate::formats::entry::clean_path;
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::Rootfs;

/// One write to a known path.
#[derive(Clone)]
pub struct StartupWrite {
    pub script: ScriptName,
    pub target: PathBuf,
    /// The job leads to it with no condition on the way, and nothing shows that it may fail.
    pub is_certain: bool,
}

impl StartupWrite {
    /// The writes that one event of a script makes.
    pub fn made_by(event: &ShellEvent, rootfs: &Rootfs) -> Vec<Self> {
        let (targets, is_tolerated) = match &event.action {
            Action::Call(call) => (paths_written_by(call, rootfs), call.is_tolerated),
            Action::Redirect {
                target,
                is_tolerated,
            } => (
                Vec::from_iter(target.known().map(PathBuf::from)),
                *is_tolerated,
            ),
            _ => return Vec::new(),
        };
        let is_certain = event.is_certain && !is_tolerated;
        targets
            .iter()
            .map(|target| Self {
                script: event.source.name.clone(),
                target: clean_path(target),
                is_certain,
            })
            .collect()
    }

    /// The same write, on a way that the job may not take.
    pub fn uncertain(&self) -> Self {
        Self {
            is_certain: false,
            ..self.clone()
        }
    }
}

/// The absolute paths that a command creates, changes or removes. Those that it would leave as they are do not count.
pub fn paths_written_by(call: &Call, rootfs: &Rootfs) -> Vec<PathBuf> {
    let texts = call.words.texts();
    let [Some(program), ref arguments @ ..] = texts[..] else {
        return Vec::new();
    };
    let is_option = |word: &Option<&str>| word.is_some_and(|word| word.starts_with('-'));
    let has_option = |letter| {
        arguments
            .iter()
            .flatten()
            .any(|word| word.starts_with('-') && word.contains(letter))
    };
    let folder = call.state.working_folder();
    let absolute = |word: &str| match folder.known() {
        _ if word.starts_with('/') => Some(PathBuf::from(word)),
        Some(folder) if !word.is_empty() && word.parse::<u32>().is_err() => {
            Some(Path::new(folder).join(word))
        }
        _ => None,
    };
    let mut operands: Vec<Option<PathBuf>> = arguments
        .iter()
        .filter(|word| !is_option(word))
        .map(|word| absolute((*word)?))
        .collect();

    let commands = &TABLE.commands;
    let name = base_name(program).to_owned();
    match name.as_str() {
        "mkdir" if has_option('p') => {
            operands.retain(|path| path.as_ref().is_some_and(|path| !rootfs.is_directory(path)))
        }
        "rm" if has_option('f') => {
            operands.retain(|path| path.as_ref().is_some_and(|path| rootfs.exists(path)))
        }
        "ldconfig" if has_option('p') => return Vec::new(),
        "sed" if has_option('i') => return Vec::from_iter(operands.pop().flatten()),
        _ => {}
    }
    if let Some(file) = commands.fixed_file.get(&name) {
        vec![file.into()]
    } else if commands.last_operand.contains(&name) && operands.len() > 1 {
        Vec::from_iter(operands.pop().flatten())
    } else if commands.every_operand.contains(&name) {
        operands.into_iter().flatten().collect()
    } else {
        Vec::new()
    }
}
