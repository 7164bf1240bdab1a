//! Repairs as data, and what each does to an image in memory.

use std::path::{Path, PathBuf};

use super::redact::redact;
use crate::analysis::secrets::{self, Match};
use crate::common::error::Result;
use crate::formats::shell::edit::{Rewrite, rewrite_assignments};
use crate::image::Image;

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

/// A value that two edits could both want.
#[derive(PartialEq, Eq, Hash)]
pub enum Setting {
    Variable(String),
    Entrypoint,
}

impl Edit {
    /// What it sets outright, so that it would undo an earlier edit of the same thing. All other edits compose.
    pub fn replaces(&self) -> Option<Setting> {
        match self {
            Self::DropVariable(name)
            | Self::SetVariable(name, _)
            | Self::KeepExact { name, .. } => Some(Setting::Variable(name.clone())),
            Self::SetEntrypoint(_) => Some(Setting::Entrypoint),
            _ => None,
        }
    }

    /// What it changes in any way.
    pub fn changes(&self) -> Option<Setting> {
        match self {
            Self::AppendToPath { name, .. } => Some(Setting::Variable(name.to_string())),
            other => other.replaces(),
        }
    }

    /// Returns whether anything changed.
    pub fn apply(&self, image: &mut Image) -> Result<bool> {
        let rootfs = &mut image.rootfs;
        match self {
            Self::DropVariable(name) => return Ok(image.env.remove(name)),
            Self::SetVariable(name, value) => return Ok(image.env.set(name, value)),
            Self::AppendToPath { name, folder } => {
                let mut folders: Vec<&str> = image
                    .env
                    .get(name)
                    .unwrap_or_default()
                    .split(':')
                    .filter(|known| !known.is_empty())
                    .collect();
                if !folders.contains(&folder.as_str()) {
                    folders.push(folder);
                }
                return Ok(image.env.set(name, &folders.join(":")));
            }
            Self::DropExport { script, name } => {
                return rewrite(image, script, name, |_| Rewrite::Remove);
            }
            Self::DropUrlLogins { script, name } => {
                return rewrite(image, script, name, |typed| {
                    Rewrite::Replace(secrets::without_url_logins(typed))
                });
            }
            Self::KeepExact { name, leave_config } => {
                return Ok(image.env.keep_exact(name, *leave_config));
            }
            Self::BlankStep(index) => image.config.set_step(*index, secrets::REMOVED),
            Self::SetEntrypoint(words) => {
                return Ok(
                    std::mem::replace(&mut image.command.entrypoint, words.clone()) != *words,
                );
            }
            Self::Redact(found) => redact(image, found)?,
            Self::Repack => image.quirks.clear(),
            Self::GrantMode { path, bits } => {
                return Ok(rootfs
                    .find(path)
                    .is_some_and(|id| rootfs.set_mode(id, rootfs[id].meta.mode | bits)));
            }
            Self::MakePrivate(path) => {
                return Ok(rootfs
                    .find(path)
                    .is_some_and(|id| rootfs.set_mode(id, rootfs[id].meta.mode & !0o077)));
            }
            Self::MakeFolder { path, mode } => return rootfs.put_directory(path, *mode),
            Self::MakeRelativeLink { path, to } => {
                let depth = rootfs
                    .resolve_link(path)
                    .map_or(0, |link| link.path.iter().count().saturating_sub(2));
                return rootfs.put_symlink(
                    path,
                    PathBuf::from("../".repeat(depth)).join(to.strip_prefix("/").unwrap_or(to)),
                );
            }
            Self::WriteFile { path, text } => return rootfs.put_file(path, 0o644, *text),
            Self::Remove(path) => return Ok(rootfs.remove(path)),
        }
        Ok(true)
    }
}

fn rewrite(
    image: &mut Image,
    script: &Path,
    name: &str,
    how: impl Fn(&str) -> Rewrite,
) -> Result<bool> {
    let decide = |assigned: &str, typed: &str| {
        if assigned == name {
            how(typed)
        } else {
            Rewrite::Keep
        }
    };
    image.set_script(script, rewrite_assignments(&image.script(script), decide))
}
