//! The table of inodes, and walks over it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::common::blob::Blob;
use crate::formats::bytecode;
use crate::formats::elf::file::Elf;
use crate::formats::entry::{Meta, Special};
use crate::input::inspect::facts::{Excerpt, Fact, Facts};
use crate::input::inspect::interest::Interest;
use crate::input::scan::EntryPosition;

/// An index into the table of inodes.
pub type Id = u32;
pub const ROOT: Id = 0;
/// The mode of the root, and of each directory that a path implies and no entry lists.
pub(super) const DEFAULT_DIRECTORY_MODE: u16 = 0o755;
/// The mode that Linux gives every symbolic link.
pub(super) const SYMLINK_MODE: u16 = 0o777;
/// The `written_in` of a name that a repair wrote.
pub(super) const AFTER_ALL_LAYERS: u32 = u32::MAX;

/// A file, directory or link apart from its names, so that hard links share one.
#[derive(Clone, Debug)]
pub struct Inode {
    pub meta: Meta,
    pub kind: Kind,
    /// The layer that last set it; `None` for what a repair made.
    pub layer: Option<u32>,
}

/// What an inode is, and what is known of its content.
#[derive(Clone, Debug)]
pub enum Kind {
    Directory(Children),
    File {
        size: u64,
        content: Content,
        facts: Facts,
    },
    Symlink(PathBuf),
    Special(Special),
}

/// Where a file's bytes are.
#[derive(Clone, Debug)]
pub enum Content {
    /// In a layer, which must be read again to get them.
    Layer(EntryPosition),
    /// In memory. A file that was kept as its layer passed has a position; one that a repair made has none.
    Memory {
        bytes: Arc<[u8]>,
        position: Option<EntryPosition>,
    },
    /// A file on this machine.
    Local(Blob),
}

impl Content {
    /// Returns the entry that these bytes came from, if they came from a layer.
    pub fn position(&self) -> Option<EntryPosition> {
        match self {
            Self::Layer(position) => Some(*position),
            Self::Memory { position, .. } => *position,
            Self::Local(_) => None,
        }
    }
}

/// The names in a directory, in byte order.
pub type Children = BTreeMap<Box<OsStr>, Child>;

/// A name in a directory.
#[derive(Clone, Copy, Debug)]
pub struct Child {
    pub id: Id,
    /// The last layer that wrote this name or something below it. That layer's whiteouts spare it.
    pub(super) written_in: u32,
}

/// The file system that a container would see, held in memory so that nothing has to be unpacked.
#[derive(Clone, Debug)]
pub struct Rootfs {
    /// Inodes that lost their last name stay here: a lower layer still holds them.
    pub(super) inodes: Vec<Inode>,
    /// Files that a repair makes are inspected like those of a layer.
    pub interests: &'static [Interest],
    /// How many entries the layers have listed. Their paths may imply further folders.
    pub(super) listed_entries: u64,
    /// The last layer whose whiteouts emptied a directory.
    pub(super) cleared_in: BTreeMap<Id, u32>,
    /// What a repair made or changed.
    pub changed: BTreeSet<Id>,
    /// What a repair removed, by paths that hold no links.
    pub removed: BTreeSet<PathBuf>,
    /// The files whose bytes must also go from the layers that an archive keeps.
    pub erased: BTreeSet<Id>,
    /// What this user could not read from a folder, and why.
    pub unreadable: Vec<(PathBuf, String)>,
}

impl Rootfs {
    pub fn new(interests: &'static [Interest]) -> Self {
        let root = Inode {
            meta: Meta::with_mode(DEFAULT_DIRECTORY_MODE),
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
            erased: BTreeSet::new(),
            unreadable: Vec::new(),
        }
    }
}

impl Inode {
    pub fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Directory(_))
    }

    fn children(&self) -> Option<&Children> {
        match &self.kind {
            Kind::Directory(children) => Some(children),
            _ => None,
        }
    }

    /// Returns the size of a regular file, or `None` for any other inode.
    pub fn file_size(&self) -> Option<u64> {
        match self.kind {
            Kind::File { size, .. } => Some(size),
            _ => None,
        }
    }

    /// Returns what inspection found out about a file as its layer passed.
    pub fn facts(&self) -> Option<&Facts> {
        match &self.kind {
            Kind::File { facts, .. } => Some(facts),
            _ => None,
        }
    }

    pub fn fact<T: Fact>(&self) -> Option<&T> {
        self.facts()?.get()
    }

    /// Whether inspection found a fact of this type.
    pub fn has<T: Fact>(&self) -> bool {
        self.fact::<T>().is_some()
    }

    pub fn elf(&self) -> Option<&Elf> {
        self.fact()
    }

    /// Returns a file's whole content, or `None` if it is not in memory.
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

    /// Returns the read and execute bits to add so that every user can use this as its owner may.
    /// Returns 0 if the owner can read it and others lack nothing.
    pub fn missing_access(&self) -> u16 {
        const ALL_READ: u16 = 0o444;
        const ALL_EXECUTE: u16 = 0o111;
        const OWNER_READ: u16 = 0o400;
        const OTHERS: u16 = 0o007;

        let mode = self.meta.mode;
        let wanted = match self.kind {
            Kind::Directory(_) => ALL_READ | ALL_EXECUTE,
            Kind::File { .. } if mode & ALL_EXECUTE != 0 => ALL_READ | ALL_EXECUTE,
            Kind::File { .. } => ALL_READ,
            _ => return 0,
        };
        let missing = wanted & !mode;
        let is_open = missing & (OTHERS | OWNER_READ) == 0;
        if is_open { 0 } else { missing }
    }

    /// Returns the excerpt that was kept of a file, or else its content if that is in memory.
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
    /// Lists every inode that any layer brought, with or without a name.
    pub fn all_inodes(&self) -> impl ExactSizeIterator<Item = (Id, &Inode)> {
        self.inodes
            .iter()
            .enumerate()
            .map(|(id, inode)| (id as Id, inode))
    }

    /// Lists a directory's names and inodes, in the byte order of the names. Any other inode gives an empty list.
    pub fn children(&self, id: Id) -> impl Iterator<Item = (&OsStr, Id)> {
        let children = self[id].children().into_iter().flatten();
        children.map(|(name, child)| (&**name, child.id))
    }

    /// Lists the names in a directory that begin with `start`, without reading the others.
    pub fn names_starting_with<'a>(
        &'a self,
        id: Id,
        start: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        let range = (Bound::Included(OsStr::new(start)), Bound::Unbounded);
        let children = self[id].children().into_iter();
        children
            .flat_map(move |children| children.range::<OsStr, _>(range))
            .filter_map(|(name, _)| name.to_str())
            .take_while(move |name| name.starts_with(start))
    }

    /// Lists the bytecode files that any Python has compiled from this source file.
    pub fn bytecode_of(&self, source: &Path) -> Vec<PathBuf> {
        let Some((folder, name_start)) = bytecode::place_of(source) else {
            return Vec::new();
        };
        let Some(id) = self.resolve_link(&folder).and_then(|found| found.opened()) else {
            return Vec::new();
        };
        let names = self.names_starting_with(id, name_start);
        names
            .filter(|name| name.ends_with(".pyc"))
            .map(|name| folder.join(name))
            .collect()
    }

    pub fn child(&self, id: Id, name: &OsStr) -> Option<Id> {
        Some(self[id].children()?.get(name)?.id)
    }

    /// Lists the names in the folder at `path`, with links in the path followed.
    pub fn names_in(&self, path: impl AsRef<Path>) -> impl Iterator<Item = Cow<'_, str>> {
        self.find(path)
            .into_iter()
            .flat_map(|id| self.children(id))
            .map(|(name, _)| name.to_string_lossy())
    }

    /// Visits everything below a directory, parents first.
    /// If `visit` returns false, what is below that entry is skipped.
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

    /// Visits every name but the root, parents first.
    pub fn walk_all(&self, mut visit: impl FnMut(&Path, Id)) {
        self.walk(Path::new("/"), ROOT, &mut |path, id| {
            visit(path, id);
            true
        });
    }

    /// Returns every name of each inode that a repair made or changed, parents first.
    pub fn changed_paths(&self) -> BTreeMap<PathBuf, Id> {
        let mut paths = BTreeMap::new();
        self.walk_all(|path, id| {
            if self.changed.contains(&id) {
                paths.insert(path.into(), id);
            }
        });
        paths
    }

    /// Adds an inode to the table, and returns its id. It has no name yet.
    pub(super) fn add(&mut self, inode: Inode) -> Id {
        self.inodes.push(inode);
        (self.inodes.len() - 1) as Id
    }

    pub(super) fn children_mut(&mut self, id: Id) -> Option<&mut Children> {
        match &mut self.inodes[id as usize].kind {
            Kind::Directory(children) => Some(children),
            _ => None,
        }
    }
}
