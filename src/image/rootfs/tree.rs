//! The table of inodes, and walks over it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::common::blob::Blob;
use crate::formats::elf::file::Elf;
use crate::formats::entry::{Meta, Special};
use crate::input::inspect::facts::{Excerpt, Fact, Facts};
use crate::input::inspect::interest::Interest;
use crate::input::scan::EntryPosition;

pub type Id = u32;
pub const ROOT: Id = 0;

#[derive(Debug)]
pub struct Inode {
    pub meta: Meta,
    pub kind: Kind,
    /// The layer that last set it; nothing for what a repair made.
    pub layer: Option<u32>,
}

#[derive(Debug)]
pub enum Kind {
    Directory(BTreeMap<Box<OsStr>, Child>),
    File {
        size: u64,
        content: Content,
        facts: Facts,
    },
    Symlink(PathBuf),
    Special(Special),
}

/// Where a file's bytes are.
#[derive(Debug)]
pub enum Content {
    /// To get them, the layer must be read again.
    Layer(EntryPosition),
    /// It was kept whole as its layer passed, or made by a repair and has no position.
    Memory {
        bytes: Arc<[u8]>,
        position: Option<EntryPosition>,
    },
    /// A file on this machine.
    Local(Blob),
}

/// A name in a directory.
#[derive(Clone, Copy, Debug)]
pub struct Child {
    pub id: Id,
    /// The last layer that wrote this name or something below it. That layer's whiteouts spare it.
    pub(super) written_in: u32,
}

#[derive(Debug)]
pub struct Rootfs {
    /// Inodes that lost their last name stay here: a lower layer still holds them.
    pub(super) inodes: Vec<Inode>,
    /// Files that a repair makes are inspected like those of a layer.
    pub(super) interests: &'static [Interest],
    /// How many entries the layers have listed. Their paths may imply further folders.
    pub(super) listed_entries: u64,
    /// The last layer whose whiteouts emptied a directory.
    pub(super) cleared_in: BTreeMap<Id, u32>,
    /// What a repair made or changed.
    pub changed: BTreeSet<Id>,
    pub removed: BTreeSet<PathBuf>,
    /// What this user could not read from a folder, and why.
    pub unreadable: Vec<(PathBuf, String)>,
}

impl Rootfs {
    pub fn new(interests: &'static [Interest]) -> Self {
        let root = Inode {
            meta: Meta::with_mode(0o755),
            kind: Kind::Directory(BTreeMap::new()),
            layer: None,
        };
        Self {
            inodes: vec![root],
            interests,
            listed_entries: 0,
            cleared_in: BTreeMap::new(),
            changed: BTreeSet::new(),
            removed: BTreeSet::new(),
            unreadable: Vec::new(),
        }
    }
}

impl Inode {
    pub fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Directory(_))
    }

    pub fn file_size(&self) -> Option<u64> {
        if let Kind::File { size, .. } = self.kind {
            Some(size)
        } else {
            None
        }
    }

    pub fn facts(&self) -> Option<&Facts> {
        if let Kind::File { facts, .. } = &self.kind {
            Some(facts)
        } else {
            None
        }
    }

    pub fn fact<T: Fact>(&self) -> Option<&T> {
        self.facts()?.get()
    }

    pub fn has<T: Fact>(&self) -> bool {
        self.fact::<T>().is_some()
    }

    pub fn elf(&self) -> Option<&Elf> {
        self.fact()
    }

    /// The whole content, where it is in memory.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.kind {
            Kind::File {
                content: Content::Memory { bytes, .. },
                ..
            } => Some(bytes),
            Kind::File { size: 0, .. } => Some(&[]),
            _ => None,
        }
    }

    /// The bits that others lack to use this as its owner may.
    pub fn missing_access(&self) -> u16 {
        let mode = self.meta.mode;
        let wanted = match self.kind {
            Kind::Directory(_) => 0o555,
            Kind::File { .. } if mode & 0o111 != 0 => 0o555,
            Kind::File { .. } => 0o444,
            _ => return 0,
        };
        let is_open = wanted & 0o007 & !mode == 0 && mode & 0o400 != 0;
        if is_open { 0 } else { wanted & !mode }
    }

    /// The excerpt that was kept of it, or else its content.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self.fact::<Excerpt>() {
            Some(Excerpt(text)) => Some(Cow::Borrowed(text)),
            None => self.bytes().map(String::from_utf8_lossy),
        }
    }
}

impl std::ops::Index<Id> for Rootfs {
    type Output = Inode;

    fn index(&self, id: Id) -> &Inode {
        &self.inodes[id as usize]
    }
}

impl Rootfs {
    /// Every inode that any layer brought, with or without a name.
    pub fn all_inodes(&self) -> impl ExactSizeIterator<Item = (Id, &Inode)> {
        self.inodes
            .iter()
            .enumerate()
            .map(|(id, inode)| (id as Id, inode))
    }

    /// In the byte order of their names. Nothing for what is not a directory.
    pub fn children(&self, id: Id) -> impl Iterator<Item = (&OsStr, Id)> {
        let children = if let Kind::Directory(children) = &self[id].kind {
            Some(children)
        } else {
            None
        };
        children
            .into_iter()
            .flatten()
            .map(|(name, child)| (&**name, child.id))
    }

    pub fn child(&self, id: Id, name: &OsStr) -> Option<Id> {
        if let Kind::Directory(children) = &self[id].kind {
            children.get(name).map(|child| child.id)
        } else {
            None
        }
    }

    /// The names in the folder at `path`, with links in the path followed.
    pub fn names_in(&self, path: impl AsRef<Path>) -> impl Iterator<Item = Cow<'_, str>> {
        self.find(path)
            .into_iter()
            .flat_map(|id| self.children(id))
            .map(|(name, _)| name.to_string_lossy())
    }

    /// Visits everything below a directory, parents first. Returning false skips what is below that entry.
    pub fn walk(&self, path: &Path, id: Id, visit: &mut impl FnMut(&Path, Id) -> bool) {
        self.walk_from(&mut path.to_owned(), id, visit);
    }

    fn walk_from(&self, path: &mut PathBuf, id: Id, visit: &mut impl FnMut(&Path, Id) -> bool) {
        for (name, child) in self.children(id) {
            path.push(name);
            if visit(path, child) {
                self.walk_from(path, child, visit);
            }
            path.pop();
        }
    }

    pub fn walk_all(&self, mut visit: impl FnMut(&Path, Id)) {
        self.walk(Path::new("/"), ROOT, &mut |path, id| {
            visit(path, id);
            true
        });
    }

    /// Every name of what a repair made or changed, parents first.
    pub fn changed_paths(&self) -> BTreeMap<PathBuf, Id> {
        let mut paths = BTreeMap::new();
        self.walk_all(|path, id| {
            paths.extend(self.changed.contains(&id).then(|| (path.into(), id)))
        });
        paths
    }

    pub(super) fn add(&mut self, inode: Inode) -> Id {
        self.inodes.push(inode);
        (self.inodes.len() - 1) as Id
    }

    pub(super) fn children_mut(&mut self, id: Id) -> Option<&mut BTreeMap<Box<OsStr>, Child>> {
        if let Kind::Directory(children) = &mut self.inodes[id as usize].kind {
            Some(children)
        } else {
            None
        }
    }
}
