//! Repairs as data, and what each does to an image in memory.

use std::mem;
use std::path::{Path, PathBuf};

use super::edit::secrets::credential::Credential;
use super::exports;
use super::redact::redact;
use crate::analysis::access::mode;
use crate::analysis::secrets::{self, Match};
use crate::analysis::startup::changes::{ChangeKind, VariableChange};
use crate::analysis::startup::export::Export;
use crate::analysis::startup::variable::Variable;
use crate::common::error::Result;
use crate::formats::shell::edit::Rewrite;
use crate::formats::shell::search_path::{self, Element};
use crate::image::Image;
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::{Id, Rootfs};

/// The permission bits of the group and of others.
const GROUP_AND_OTHER_BITS: u16 = 0o077;

/// One change to an image. Rules return these instead of changing the image, so that a check can describe a repair
/// without making it.
#[derive(Clone, Debug)]
pub enum Edit {
    /// Removes a variable. Like `SetVariable`, it changes Env and no script.
    DropVariable(String),
    SetVariable(String, String),
    /// Makes this the value that a process gets, whatever the scripts set.
    Override(String, String),
    /// Puts folders before and after a search path.
    /// Unlike setting the whole value, any number of these can follow one another.
    ExtendPath {
        name: String,
        front: Vec<String>,
        back: Vec<String>,
    },
    /// Puts other text in the place of an assignment in a script.
    ReplaceExport {
        script: ScriptName,
        old: String,
        new: String,
    },
    /// Unsets a variable at the end of a script whose own lines need it.
    Unset {
        script: ScriptName,
        name: String,
    },
    /// Renames a variable in every Env script.
    RenameExports {
        old: String,
        new: String,
    },
    /// Removes the assignments to a variable from a script.
    DropExport {
        script: ScriptName,
        name: String,
    },
    /// Removes the logins from the URLs that a script assigns to a variable.
    DropUrlLogins {
        script: ScriptName,
        name: String,
    },
    /// Carries the value in the script of exact values, and perhaps takes it out of the config.
    KeepExact {
        name: String,
        remove_from_config: bool,
    },
    SetEntrypoint(Vec<String>),
    SetCmd(Vec<String>),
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
    GiveAllToRoot,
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
        text: String,
    },
    Remove(PathBuf),
    /// Removes a file of credentials.
    LeaveOut(PathBuf),
    /// Blanks a file that has lost its name, in the layer that an archive would keep.
    Erase(Id),
    /// Pins the packages that pip installs in a definition file's `%post` to these `NAME==VERSION`.
    PinPackages(Vec<String>),
}

/// A value that two edits could both want.
#[derive(PartialEq, Eq, Hash)]
pub enum Setting {
    Variable(String),
    Command,
}

impl Edit {
    /// Returns the edits after which no process gets the variable.
    /// The list is empty if a script is too dynamic to edit.
    pub fn dropping(variable: &Variable) -> Vec<Self> {
        if variable.why_it_stays().is_some() {
            return Vec::new();
        }
        let name = || variable.name.clone();
        let mut edits = vec![Self::DropVariable(name())];
        for exports in variable.exports.chunk_by(|a, b| a.app == b.app) {
            if let Some(script) = exports.last().and_then(|last| last.needed_until.clone()) {
                edits.push(Self::Unset {
                    script,
                    name: name(),
                });
                continue;
            }
            for export in exports {
                edits.push(Self::DropExport {
                    script: export.script.clone(),
                    name: name(),
                });
            }
        }
        edits
    }

    /// Makes the edit that gives an export these elements. Returns `None` if a script is too dynamic to edit.
    pub fn respelling(export: &Export, elements: &[Element]) -> Option<Self> {
        if export.obstacle.is_some() {
            return None;
        }
        Some(Self::ReplaceExport {
            script: export.script.clone(),
            old: export.typed.clone(),
            new: format!("{}={}", export.name, search_path::join(elements)?),
        })
    }

    /// Makes the edit that lets every user write to this file or folder.
    /// Returns `None` if they can already, and for the root, setuid files and credentials.
    pub fn opening_for_writes(rootfs: &Rootfs, path: &Path) -> Option<Self> {
        let path = rootfs
            .canonical(path)
            .filter(|real| real.parent().is_some())?;
        let inode = rootfs.get(&path)?;
        let bits = if inode.is_directory() { 0o777 } else { 0o666 };
        let is_setuid = !inode.is_directory() && inode.meta.mode & mode::SETUID_OR_SETGID != 0;
        (inode.meta.mode & bits != bits && !is_setuid && !inode.has::<Credential>())
            .then_some(Self::GrantMode { path, bits })
    }

    /// Makes the edit after which a process has what a start-up script would have set.
    pub fn making(change: &VariableChange) -> Self {
        let name = change.name.clone();
        match &change.kind {
            ChangeKind::Folders { front, back } => Self::ExtendPath {
                name,
                front: front.clone(),
                back: back.clone(),
            },
            ChangeKind::Text(text) => Self::Override(name, text.clone()),
        }
    }

    pub fn append_to_path(name: &str, folder: &str) -> Self {
        Self::ExtendPath {
            name: name.into(),
            front: Vec::new(),
            back: vec![folder.into()],
        }
    }

    /// Returns the setting that this edit overwrites, so that it would undo an earlier edit of it.
    /// Returns `None` for the other edits, which all compose.
    pub fn replaces(&self) -> Option<Setting> {
        match self {
            Self::DropVariable(name)
            | Self::SetVariable(name, _)
            | Self::Override(name, _)
            | Self::KeepExact { name, .. } => Some(Setting::Variable(name.clone())),
            Self::SetEntrypoint(_) | Self::SetCmd(_) => Some(Setting::Command),
            _ => None,
        }
    }

    /// Returns the setting that this edit overwrites or extends.
    pub fn changes(&self) -> Option<Setting> {
        match self {
            Self::ExtendPath { name, .. } => Some(Setting::Variable(name.clone())),
            other => other.replaces(),
        }
    }

    /// Applies the edit to the image, and returns whether anything changed.
    pub fn apply(&self, image: &mut Image) -> Result<bool> {
        let rootfs = &mut image.rootfs;
        let has_changed = match self {
            Self::DropVariable(name) => image.env.remove(name),
            Self::SetVariable(name, value) => image.env.set(name, value),
            Self::Override(name, value) => exports::set(image, name, value)?,
            Self::ExtendPath { name, front, back } => {
                exports::extend_path(image, name, front, back)?
            }
            Self::ReplaceExport { script, old, new } => exports::replace(image, script, old, new)?,
            Self::Unset { script, name } => {
                exports::append(image, script, &format!("unset {name}"))?
            }
            Self::RenameExports { old, new } => exports::rename(image, old, new)?,
            Self::DropExport { script, name } => exports::drop(image, [(script, name.as_str())])?,
            Self::DropUrlLogins { script, name } => {
                exports::rewrite(image, script, |assigned, typed| {
                    if assigned == name {
                        Rewrite::Replace(secrets::without_url_logins(typed))
                    } else {
                        Rewrite::Keep
                    }
                })?
            }
            Self::KeepExact {
                name,
                remove_from_config,
            } => image.env.keep_exact(name, *remove_from_config),
            Self::SetEntrypoint(words) => {
                mem::replace(&mut image.command.entrypoint, words.clone()) != *words
            }
            Self::SetCmd(words) => mem::replace(&mut image.command.cmd, words.clone()) != *words,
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
            Self::GiveAllToRoot => rootfs.give_all_to_root(),
            Self::MakeFolder { path, mode } => rootfs.put_directory(path, *mode)?,
            Self::MakeRelativeLink { path, to } => make_relative_link(rootfs, path, to)?,
            Self::WriteFile { path, text } => rootfs.put_file(path, 0o644, text.as_str())?,
            Self::Remove(path) => rootfs.remove(path),
            Self::LeaveOut(path) => {
                image.left_out.push(path.clone());
                rootfs.remove(path)
            }
            Self::Erase(id) => rootfs.erase(*id),
            Self::PinPackages(pins) => image
                .definition
                .as_mut()
                .is_some_and(|definition| definition.add_pins(pins)),
        };
        Ok(has_changed)
    }
}

/// Applies edits, but holds back those that would each read a whole script or all metadata, to make them in one pass.
#[derive(Default)]
pub struct Editor {
    dropped_exports: Vec<(ScriptName, String)>,
    secrets: Vec<Match>,
}

impl Editor {
    /// Applies or holds back each edit. Returns whether anything changed, or will in `finish`.
    pub fn apply(&mut self, edits: &[Edit], image: &mut Image) -> Result<bool> {
        let mut has_changed = false;
        for edit in edits {
            match edit {
                Edit::Redact(matches) => self.secrets.extend_from_slice(matches),
                Edit::DropExport { script, name } => {
                    self.dropped_exports.push((script.clone(), name.clone()))
                }
                _ => {
                    has_changed |= edit.apply(image)?;
                    continue;
                }
            }
            has_changed = true;
        }
        Ok(has_changed)
    }

    /// Applies the edits that were held back.
    pub fn finish(self, image: &mut Image) -> Result<()> {
        let dropped = self.dropped_exports.iter();
        exports::drop(image, dropped.map(|(script, name)| (script, name.as_str())))?;
        if !self.secrets.is_empty() {
            redact(image, &self.secrets)?;
        }
        Ok(())
    }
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
