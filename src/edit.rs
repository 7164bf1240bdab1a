//! Repairs as data, and what each does to an image in memory.

use std::path::PathBuf;

use crate::analysis::secrets::{self, Secret};
use crate::error::Result;
use crate::subject::Subject;

#[derive(Clone, Debug)]
pub enum Edit {
    DropVariable(String),
    SetVariable(String, String),
    /// Carry the value in a script of exact values, and perhaps take it out of the config.
    KeepExact {
        name: String,
        leave_config: bool,
    },
    SetEntrypoint(Vec<String>),
    Redact(Vec<Secret>),
    /// Every output is packed cleanly, so this only records that the fault is gone.
    Repack,
    GrantMode {
        path: PathBuf,
        bits: u16,
    },
    MakeFolder {
        path: PathBuf,
        mode: u16,
    },
    MakeRelativeLink {
        path: PathBuf,
        to: PathBuf,
    },
    WriteFile {
        path: PathBuf,
        text: &'static str,
    },
    Remove(PathBuf),
}

impl Edit {
    /// What it sets outright, so that two such edits would undo each other.
    pub fn exclusive_target(&self) -> Option<&str> {
        match self {
            Self::DropVariable(name) | Self::SetVariable(name, _) | Self::KeepExact { name, .. } => Some(name),
            Self::SetEntrypoint(_) => Some("=Entrypoint"),
            _ => None,
        }
    }

    /// Returns whether anything changed.
    pub fn apply(&self, subject: &mut Subject) -> Result<bool> {
        let env_before = self.exclusive_target().map(|_| subject.env.clone());
        let rootfs = &mut subject.rootfs;
        match self {
            Self::DropVariable(name) => subject.env.remove(name),
            Self::SetVariable(name, value) => subject.env.set(name, value),
            Self::KeepExact { name, leave_config } => subject.env.keep_exact(name, *leave_config),
            Self::SetEntrypoint(words) => {
                return Ok(std::mem::replace(&mut subject.command.entrypoint, words.clone()) != *words);
            }
            Self::Redact(found) => return secrets::redact(subject, found),
            Self::Repack => subject.source.quirks.clear(),
            Self::GrantMode { path, bits } => {
                return Ok(rootfs.find(path).is_some_and(|id| rootfs.set_mode(id, rootfs[id].meta.mode | bits)));
            }
            Self::MakeFolder { path, mode } => return rootfs.put_directory(path, *mode),
            Self::MakeRelativeLink { path, to } => {
                let depth = rootfs.resolve_link(path).map_or(0, |link| link.path.iter().count().saturating_sub(2));
                return rootfs
                    .put_symlink(path, PathBuf::from("../".repeat(depth)).join(to.strip_prefix("/").unwrap_or(to)));
            }
            Self::WriteFile { path, text } => return rootfs.put_file(path, 0o644, *text),
            Self::Remove(path) => return Ok(rootfs.remove(path)),
        }
        Ok(env_before.is_none_or(|before| before != subject.env))
    }
}
