//! Repairs as data, and what each does to an image in memory.

use std::path::{Path, PathBuf};

use crate::analysis::secrets::{self, Match};
use crate::error::Result;
use crate::shell::edit::{Rewrite, rewrite_assignments};
use crate::subject::Subject;

#[derive(Clone, Debug)]
pub enum Edit {
    DropVariable(String),
    SetVariable(String, String),
    /// Unlike setting the whole value, any number of these can follow one another.
    AppendToPath {
        name: &'static str,
        folder: String,
    },
    DropExport {
        script: PathBuf,
        name: String,
    },
    DropUrlLogins {
        script: PathBuf,
        name: String,
    },
    /// Carry the value in a script of exact values, and perhaps take it out of the config.
    KeepExact {
        name: String,
        leave_config: bool,
    },
    SetEntrypoint(Vec<String>),
    Redact(Vec<Match>),
    /// A step of the build history, by its index.
    BlankStep(usize),
    /// Every output is packed cleanly, so this only records that the fault is gone.
    Repack,
    GrantMode {
        path: PathBuf,
        bits: u16,
    },
    /// Takes all access from the group and from others.
    MakePrivate(PathBuf),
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

    /// What it changes in any way.
    pub fn target(&self) -> Option<&str> {
        match self {
            Self::AppendToPath { name, .. } => Some(name),
            other => other.exclusive_target(),
        }
    }

    /// Returns whether anything changed.
    pub fn apply(&self, subject: &mut Subject) -> Result<bool> {
        let rootfs = &mut subject.rootfs;
        match self {
            Self::DropVariable(name) => return Ok(subject.env.remove(name)),
            Self::SetVariable(name, value) => return Ok(subject.env.set(name, value)),
            Self::AppendToPath { name, folder } => {
                let mut folders: Vec<&str> =
                    subject.env.get(name).unwrap_or_default().split(':').filter(|known| !known.is_empty()).collect();
                if !folders.contains(&folder.as_str()) {
                    folders.push(folder);
                }
                return Ok(subject.env.set(name, &folders.join(":")));
            }
            Self::DropExport { script, name } => return rewrite(subject, script, name, |_| Rewrite::Remove),
            Self::DropUrlLogins { script, name } => {
                return rewrite(subject, script, name, |typed| Rewrite::Replace(secrets::without_url_logins(typed)));
            }
            Self::KeepExact { name, leave_config } => return Ok(subject.env.keep_exact(name, *leave_config)),
            Self::BlankStep(index) => subject.source.config.set_step(*index, secrets::REMOVED),
            Self::SetEntrypoint(words) => {
                return Ok(std::mem::replace(&mut subject.command.entrypoint, words.clone()) != *words);
            }
            Self::Redact(found) => secrets::redact(subject, found)?,
            Self::Repack => subject.source.quirks.clear(),
            Self::GrantMode { path, bits } => {
                return Ok(rootfs.find(path).is_some_and(|id| rootfs.set_mode(id, rootfs[id].meta.mode | bits)));
            }
            Self::MakePrivate(path) => {
                return Ok(rootfs.find(path).is_some_and(|id| rootfs.set_mode(id, rootfs[id].meta.mode & !0o077)));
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
        Ok(true)
    }
}

fn rewrite(subject: &mut Subject, script: &Path, name: &str, how: impl Fn(&str) -> Rewrite) -> Result<bool> {
    let decide = |assigned: &str, typed: &str| if assigned == name { how(typed) } else { Rewrite::Keep };
    subject.set_script(script, rewrite_assignments(&subject.script(script), decide))
}
