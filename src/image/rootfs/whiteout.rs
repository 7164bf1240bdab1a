//! The names by which a layer deletes what lower layers hold, and other names that are no part of the image.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::tree::{Id, Rootfs};
use crate::formats::entry::{EntryKind, WHITEOUT_PREFIX};
use crate::input::layer::Dialect;

const OPAQUE_MARKER: &str = ".wh..wh..opq";
const AUFS_PREFIX: &[u8] = b"/.wh..wh.";
const ESTARGZ_FILES: [&str; 3] = [
    "/stargz.index.json",
    "/.prefetch.landmark",
    "/.no.prefetch.landmark",
];

/// What an entry's name means.
pub enum Role<'a> {
    /// It is part of the image.
    Content,
    /// It deletes this name from its folder.
    Whiteout(&'a OsStr),
    /// It deletes every name from its folder.
    Opaque,
    /// AUFS's own files, which may hold the targets of hard links, and eStargz's table of contents.
    Bookkeeping,
}

impl<'a> Role<'a> {
    pub fn of_entry(path: &'a Path, kind: &EntryKind, dialect: Dialect) -> Self {
        if dialect == Dialect::Literal {
            return Self::Content;
        }
        let name = path.file_name().unwrap_or_default();
        if name == OPAQUE_MARKER {
            return Self::Opaque;
        }
        let is_aufs = path.as_os_str().as_bytes().starts_with(AUFS_PREFIX);
        let is_estargz = dialect == Dialect::Estargz
            && matches!(kind, EntryKind::File { .. })
            && ESTARGZ_FILES.iter().any(|file| path == Path::new(file));
        if is_aufs || is_estargz {
            return Self::Bookkeeping;
        }
        match name.as_bytes().strip_prefix(WHITEOUT_PREFIX.as_bytes()) {
            Some(hidden) => Self::Whiteout(OsStr::from_bytes(hidden)),
            None => Self::Content,
        }
    }
}

impl Rootfs {
    /// Applies a whiteout: removes what lower layers put at this name.
    /// What its own layer wrote there stays, whichever entry came first.
    pub(super) fn hide(&mut self, parent: Id, name: &OsStr, layer: u32) {
        let Some(children) = self.children_mut(parent) else {
            return;
        };
        match children.get(name).copied() {
            Some(child) if child.written_in == layer => self.hide_children(child.id, layer),
            _ => {
                children.remove(name);
            }
        }
    }

    /// Removes everything below a directory that this layer did not write.
    pub(super) fn hide_children(&mut self, directory: Id, layer: u32) {
        // Once is enough, however many markers the layer has.
        if self.cleared_in.insert(directory, layer) == Some(layer) {
            return;
        }
        let Some(children) = self.children_mut(directory) else {
            return;
        };
        children.retain(|_, child| child.written_in == layer);
        let kept: Vec<Id> = children.values().map(|child| child.id).collect();
        for id in kept {
            self.hide_children(id, layer);
        }
    }
}
