//! What is in a file or folder on this machine that is to be added.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::common::error::{Result, ResultExt, bail};
use crate::formats::oci::digest::Hasher;
use crate::output::hidden_name;
use crate::output::place::location;

const ANY_EXECUTE: u32 = 0o111;
const OTHERS_READ: u32 = 0o004;

/// What becomes of the links in a folder. One that is named itself is always followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Keep,
    Follow,
}

/// A file, or a folder and all that is in it, in the order of the names.
#[derive(Clone)]
pub struct Listing {
    pub root: PathBuf,
    /// The root is the first.
    pub items: Vec<Item>,
}

/// One name in a listing.
#[derive(Clone)]
pub struct Item {
    /// Empty for the root.
    pub relative: PathBuf,
    pub kind: ItemKind,
    /// Not every user of this machine may read it.
    pub is_restricted: bool,
}

/// All of a name's metadata that bears on the layer, or shows that its content has changed.
#[derive(Debug, PartialEq, Clone)]
pub enum ItemKind {
    Folder,
    File {
        size: u64,
        is_executable: bool,
        /// Seconds and nanoseconds.
        modified: (i64, i64),
    },
    Symlink(PathBuf),
}

impl Listing {
    /// Leaves out `output`, so that the folder in which a SIF is written can be added to it.
    pub fn read(root: &Path, links: Links, output: Option<&Path>) -> Result<Self> {
        let output = output.and_then(location);
        let walk = WalkDir::new(root)
            .follow_links(links == Links::Follow)
            .sort_by_file_name();
        let mut items = Vec::new();
        for found in walk
            .into_iter()
            .filter_entry(|found| !is_output(found, output.as_deref()))
        {
            let found = match found {
                Ok(found) => found,
                Err(error) => {
                    let path = error.path().unwrap_or(root).display();
                    match error.io_error() {
                        Some(cause) => bail!("cannot read {path}: {cause}"),
                        None => bail!("{path} is a link to a folder that holds it"),
                    }
                }
            };
            let path = found.path();
            let follows = links == Links::Follow || found.depth() == 0;
            let kind =
                kind_at(path, follows).with_context(|| format!("cannot add {}", path.display()))?;
            let relative = path.strip_prefix(root).unwrap_or(path).to_owned();
            let is_restricted = !matches!(kind, ItemKind::Symlink(_)) && is_restricted(path)?;
            items.push(Item {
                relative,
                kind,
                is_restricted,
            });
        }
        Ok(Self {
            root: root.to_owned(),
            items,
        })
    }

    pub fn is_folder(&self) -> bool {
        let root = self.items.first();
        root.is_some_and(|root| root.kind == ItemKind::Folder)
    }

    /// Adds what changes when a name, size, time or mode in it does.
    pub fn stamp(&self, hasher: &mut Hasher) {
        for Item {
            relative,
            kind,
            is_restricted,
        } in &self.items
        {
            let mark = if *is_restricted { " restricted" } else { "" };
            hasher.update(format!("{:?} {relative:?} {kind:?}{mark}\n", self.root).as_bytes());
        }
    }
}

impl Item {
    /// Its path where the root is at `root`.
    pub fn path_under(&self, root: &Path) -> PathBuf {
        if self.relative.as_os_str().is_empty() {
            return root.to_owned();
        }
        root.join(&self.relative)
    }
}

/// Whether it is the output, under its own name or a hidden one. `output` has no links in its folder.
fn is_output(found: &DirEntry, output: Option<&Path>) -> bool {
    let Some(output) = output else {
        return false;
    };
    let name = found.file_name();
    let has_its_name =
        output.file_name() == Some(name) || hidden_name::is_for(output, &name.to_string_lossy());
    found.depth() > 0
        && has_its_name
        && location(found.path()).is_some_and(|real| real.parent() == output.parent())
}

fn kind_at(path: &Path, follows_link: bool) -> Result<ItemKind> {
    let metadata = if follows_link {
        path.metadata()?
    } else {
        path.symlink_metadata()?
    };
    if metadata.is_dir() {
        Ok(ItemKind::Folder)
    } else if metadata.is_symlink() {
        Ok(ItemKind::Symlink(path.read_link()?))
    } else if metadata.is_file() {
        Ok(file_kind(&metadata))
    } else {
        bail!("it is a socket, pipe or device")
    }
}

/// Whether some users of this machine may not read the file or folder.
pub fn is_restricted(path: &Path) -> Result<bool> {
    Ok(path.metadata()?.mode() & OTHERS_READ == 0)
}

pub fn file_kind(metadata: &Metadata) -> ItemKind {
    ItemKind::File {
        size: metadata.len(),
        is_executable: metadata.mode() & ANY_EXECUTE != 0,
        modified: (metadata.mtime(), metadata.mtime_nsec()),
    }
}
