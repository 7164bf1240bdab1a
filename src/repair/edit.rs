//! Repairs as data, and what each does to an image in memory.

use std::path::{Path, PathBuf};

use super::redact::redact;
use crate::analysis::secrets::{self, Match};
use crate::common::error::Result;
use crate::formats::shell::edit::{Rewrite, rewrite_assignments};
use crate::image::Image;
use crate::image::env::Env;
use crate::image::rootfs::tree::Rootfs;

/// The permission bits of the group and of others.
const GROUP_AND_OTHER_BITS: u16 = 0o077;

/// One change to an image. Rules return these instead of changing the image, so that a check can describe a repair
/// without making it.
#[derive(Clone, Debug)]
pub enum Edit {
    DropVariable(String),
    SetVariable(String, String),
    /// Unlike setting the whole value, any number of these can follow one another.
    AppendToPath {
        name: &'static str,
        folder: String,
    },
    /// Removes the assignments to a variable from a script.
    DropExport {
        script: PathBuf,
        name: String,
    },
    /// Removes the logins from the URLs that a script assigns to a variable.
    DropUrlLogins {
        script: PathBuf,
        name: String,
    },
    /// Carries the value in the script of exact values, and perhaps takes it out of the config.
    KeepExact {
        name: String,
        remove_from_config: bool,
    },
    SetEntrypoint(Vec<String>),
    /// Replaces these secrets in everything but variables.
    Redact(Vec<Match>),
    /// Replaces the text of a step of the build history, by its index.
    BlankStep(usize),
    /// Every output is packed cleanly, so this only records that the fault is gone.
    Repack,
    /// Adds permission bits to those that a file has.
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
    /// Makes a symlink that reaches `to`, an absolute path, by a relative one.
    MakeRelativeLink {
        path: PathBuf,
        to: PathBuf,
    },
    WriteFile {
        path: PathBuf,
        text: &'static str,
    },
    Remove(PathBuf),
    /// Keeps the pip of a definition file's `%post` to these `NAME==VERSION`.
    PinPackages(Vec<String>),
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
        let has_changed = match self {
            Self::DropVariable(name) => image.env.remove(name),
            Self::SetVariable(name, value) => image.env.set(name, value),
            Self::AppendToPath { name, folder } => append_to_path(&mut image.env, name, folder),
            Self::DropExport { script, name } => {
                rewrite_variable(image, script, name, |_| Rewrite::Remove)?
            }
            Self::DropUrlLogins { script, name } => {
                rewrite_variable(image, script, name, |assignment| {
                    Rewrite::Replace(secrets::without_url_logins(assignment))
                })?
            }
            Self::KeepExact {
                name,
                remove_from_config,
            } => image.env.keep_exact(name, *remove_from_config),
            Self::SetEntrypoint(words) => {
                let differs = image.command.entrypoint != *words;
                image.command.entrypoint.clone_from(words);
                differs
            }
            Self::Redact(matches) => {
                redact(image, matches)?;
                true
            }
            Self::BlankStep(index) => {
                image.config.set_step(*index, secrets::REMOVED);
                true
            }
            Self::Repack => {
                image.quirks.clear();
                true
            }
            Self::GrantMode { path, bits } => change_mode(rootfs, path, |mode| mode | bits),
            Self::MakePrivate(path) => {
                change_mode(rootfs, path, |mode| mode & !GROUP_AND_OTHER_BITS)
            }
            Self::MakeFolder { path, mode } => rootfs.put_directory(path, *mode)?,
            Self::MakeRelativeLink { path, to } => make_relative_link(rootfs, path, to)?,
            Self::WriteFile { path, text } => rootfs.put_file(path, 0o644, *text)?,
            Self::Remove(path) => rootfs.remove(path),
            Self::PinPackages(pins) => image
                .definition
                .as_mut()
                .is_some_and(|definition| definition.add_pins(pins)),
        };
        Ok(has_changed)
    }
}

/// Also drops the empty elements of the search path.
fn append_to_path(env: &mut Env, name: &str, folder: &str) -> bool {
    let value = env.get(name).unwrap_or_default();
    let mut elements: Vec<&str> = value
        .split(':')
        .filter(|element| !element.is_empty())
        .collect();
    if !elements.contains(&folder) {
        elements.push(folder);
    }
    let value = elements.join(":");
    env.set(name, &value)
}

/// `rewrite` gets the text of each assignment to `name` in the script.
fn rewrite_variable(
    image: &mut Image,
    script: &Path,
    name: &str,
    rewrite: impl Fn(&str) -> Rewrite,
) -> Result<bool> {
    let text = rewrite_assignments(&image.script(script), |assigned_name, assignment| {
        if assigned_name == name {
            rewrite(assignment)
        } else {
            Rewrite::Keep
        }
    });
    image.set_script(script, text)
}

fn change_mode(rootfs: &mut Rootfs, path: &Path, change: impl Fn(u16) -> u16) -> bool {
    let Some(id) = rootfs.find(path) else {
        return false;
    };
    let mode = change(rootfs[id].meta.mode);
    rootfs.set_mode(id, mode)
}

fn make_relative_link(rootfs: &mut Rootfs, path: &Path, to: &Path) -> Result<bool> {
    let depth = match rootfs.resolve_link(path) {
        // Neither the root nor the link's own name is a folder to climb out of.
        Some(link) => link.path.iter().count().saturating_sub(2),
        None => 0,
    };
    let up_to_root = PathBuf::from("../".repeat(depth));
    let down_from_root = to.strip_prefix("/").unwrap_or(to);
    rootfs.put_symlink(path, up_to_root.join(down_from_root))
}
