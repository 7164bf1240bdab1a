//! Replays layers oldest first, as umoci extracts them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::resolve::Resolved;
use super::tree::{
    AFTER_ALL_LAYERS, Child, Content, DEFAULT_DIRECTORY_MODE, Id, Inode, Kind, ROOT, Rootfs,
    SYMLINK_MODE,
};
use super::whiteout::Role;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::entry::{EntryKind, Meta};
use crate::input::layer::Dialect;
use crate::input::scan::{EntryPosition, ScannedEntry};

/// One layer while its entries are applied to the tree.
struct LayerMerge<'a> {
    rootfs: &'a mut Rootfs,
    layer: u32,
    dialect: Dialect,
    /// The layer's bookkeeping files. They get no name in the tree, but a hard link may point to one.
    bookkeeping: HashMap<PathBuf, Id>,
}

impl LayerMerge<'_> {
    /// Applies one entry to the tree, as content, bookkeeping or a whiteout.
    /// `path` is a copy of the record's path, because the record moves into the tree.
    fn apply(&mut self, path: &Path, record: ScannedEntry, position: EntryPosition) -> Result<()> {
        let Some(parent) = self.rootfs.resolve(path.parent().unwrap_or(path)) else {
            bail!(
                "its folder is behind more than the limit of {} links",
                limits::LINK_HOPS
            )
        };
        match Role::of_entry(path, &record.entry.kind, self.dialect) {
            Role::Content => {
                let mtime = record.entry.meta.mtime;
                if let Some(id) = self.inode_for(record, &parent, position)? {
                    self.give_name(id, path, &parent, mtime)?;
                }
            }
            Role::Bookkeeping => {
                if let Some(id) = self.inode_for(record, &parent, position)? {
                    self.bookkeeping.insert(path.to_owned(), id);
                }
            }
            Role::Whiteout(name) => {
                if matches!(name.as_bytes(), b"" | b"." | b"..") {
                    bail!("this whiteout names nothing");
                }
                if let Some(parent) = parent.id {
                    self.rootfs.hide(parent, name, self.layer);
                }
            }
            Role::Opaque => {
                if let Some(parent) = parent.id {
                    self.rootfs.hide_children(parent, self.layer);
                }
            }
        }
        Ok(())
    }

    /// Makes or finds the inode that an entry stands for.
    /// An entry that could not be read is recorded, and gives `None`.
    fn inode_for(
        &mut self,
        record: ScannedEntry,
        parent: &Resolved,
        position: EntryPosition,
    ) -> Result<Option<Id>> {
        let ScannedEntry { entry, inspection } = record;
        let mut meta = entry.meta;
        let layer = Some(self.layer);
        let kind = match entry.kind {
            EntryKind::Directory => {
                // A directory that is there already keeps what is in it.
                if let Some(id) = self.existing_directory(&entry.path, parent) {
                    let inode = &mut self.rootfs.inodes[id as usize];
                    inode.meta = meta;
                    inode.layer = layer;
                    return Ok(Some(id));
                }
                Kind::Directory(BTreeMap::new())
            }
            EntryKind::File { size } => {
                let content = match inspection.content {
                    Some(bytes) => Content::Memory {
                        bytes,
                        position: Some(position),
                    },
                    None => Content::Layer(position),
                };
                Kind::File {
                    size,
                    content,
                    facts: inspection.facts,
                }
            }
            EntryKind::Symlink(target) => {
                meta.mode = SYMLINK_MODE;
                Kind::Symlink(target)
            }
            EntryKind::Special(special) => Kind::Special(special),
            EntryKind::Hardlink(target) => return self.hard_link_target(&target).map(Some),
            EntryKind::Unreadable(cause) => {
                self.rootfs.unreadable.push((entry.path, cause));
                return Ok(None);
            }
        };
        Ok(Some(self.rootfs.add(Inode { meta, kind, layer })))
    }

    fn existing_directory(&self, path: &Path, parent: &Resolved) -> Option<Id> {
        match path.file_name() {
            Some(name) => self.rootfs.subdirectory(parent.id?, name),
            None => Some(ROOT),
        }
    }

    /// Finds the inode that a hard link points to.
    /// The link is bound to it now, so it keeps this data whatever later happens to the other name.
    fn hard_link_target(&self, target: &Path) -> Result<Id> {
        let found = match self.bookkeeping.get(target) {
            Some(&id) => Some(id),
            None => self.rootfs.resolve_link(target).and_then(|found| found.id),
        };
        let Some(id) = found else {
            bail!(
                "it is a hard link to {}, which does not exist",
                target.display()
            )
        };
        if self.rootfs[id].is_directory() {
            bail!("it is a hard link to the folder {}", target.display());
        }
        Ok(id)
    }

    /// Links an inode into the tree at `path`. Folders that the path implies are made with `mtime`.
    fn give_name(&mut self, id: Id, path: &Path, parent: &Resolved, mtime: u32) -> Result<()> {
        let layer = Some(self.layer);
        if let Some(name) = path.file_name() {
            let parent = self.rootfs.make_directories(&parent.path, layer, mtime)?;
            self.rootfs.link(parent, name, id, layer);
            return Ok(());
        }
        if id != ROOT {
            bail!("the root must be a folder");
        }
        // Docker ignores a layer's mode for the root, which is often that of a temporary folder.
        self.rootfs.inodes[ROOT as usize].meta.mode = DEFAULT_DIRECTORY_MODE;
        Ok(())
    }
}

/// Yields the items in order, and frees their memory on the way, so that a layer's records and its inodes are never
/// both held whole.
fn releasing_memory<T>(mut items: Vec<T>) -> impl Iterator<Item = T> {
    const ITEMS_FREED_AT_ONCE: usize = 1 << 14;
    items.reverse();
    std::iter::from_fn(move || {
        if items.len().is_multiple_of(ITEMS_FREED_AT_ONCE) {
            items.shrink_to_fit();
        }
        items.pop()
    })
}

impl Rootfs {
    /// Merges one layer's entries into the tree. `layer` counts from 0, and all lower layers must have been applied.
    pub fn apply_layer(
        &mut self,
        layer: u32,
        records: Vec<ScannedEntry>,
        dialect: Dialect,
    ) -> Result<()> {
        self.listed_entries += records.len() as u64;
        let mut merge = LayerMerge {
            rootfs: self,
            layer,
            dialect,
            bookkeeping: HashMap::new(),
        };
        for (entry, record) in (0..).zip(releasing_memory(records)) {
            let path = record.entry.path.clone();
            merge
                .apply(&path, record, EntryPosition { layer, entry })
                .with_context(|| format!("layer {}: {}", layer + 1, path.display()))?;
        }
        Ok(())
    }

    /// Points a name at an inode. Here and below, `layer` is `None` when a repair makes the change.
    pub(super) fn link(&mut self, parent: Id, name: &OsStr, id: Id, layer: Option<u32>) {
        let Some(children) = self.children_mut(parent) else {
            return;
        };
        let child = Child {
            id,
            written_in: layer.unwrap_or(AFTER_ALL_LAYERS),
        };
        // Looking first saves a copy of the name, which is usually there.
        if let Some(existing) = children.get_mut(name) {
            *existing = child;
        } else {
            children.insert(name.into(), child);
        }
    }

    /// Makes each directory on a path that holds no links, and returns the last.
    /// Anything in the way that is not a directory is replaced.
    pub(super) fn make_directories(
        &mut self,
        path: &Path,
        layer: Option<u32>,
        mtime: u32,
    ) -> Result<Id> {
        let mut current = ROOT;
        for (depth, name) in path.iter().skip(1).enumerate() {
            self.ensure_room_for_directory(name, depth)?;
            let id = match self.subdirectory(current, name) {
                Some(id) => id,
                None => self.add_implied_directory(layer, mtime),
            };
            // Link an existing directory too, so that it counts as written in this layer.
            self.link(current, name, id, layer);
            current = id;
        }
        Ok(current)
    }

    fn subdirectory(&self, parent: Id, name: &OsStr) -> Option<Id> {
        self.child(parent, name)
            .filter(|&id| self[id].is_directory())
    }

    fn add_implied_directory(&mut self, layer: Option<u32>, mtime: u32) -> Id {
        let id = self.add(Inode {
            meta: Meta {
                mtime,
                ..Meta::with_mode(DEFAULT_DIRECTORY_MODE)
            },
            kind: Kind::Directory(BTreeMap::new()),
            layer,
        });
        if layer.is_none() {
            self.changed.insert(id);
        }
        id
    }

    /// Fails if one more directory would exceed a limit on depth, entries or the length of a name.
    fn ensure_room_for_directory(&self, name: &OsStr, depth: usize) -> Result<()> {
        let inode_count = self.inodes.len() as u64;
        if depth >= limits::PATH_DEPTH || inode_count > limits::ENTRIES {
            bail!(
                "it makes the image exceed the limit of {} levels or {} entries",
                limits::PATH_DEPTH,
                limits::ENTRIES
            );
        }
        if inode_count > 2 * self.listed_entries + limits::IMPLIED_FOLDERS {
            bail!(
                "paths imply more folders than the limit of {} and one for each entry",
                limits::IMPLIED_FOLDERS
            );
        }
        if name.len() > limits::NAME_BYTES {
            bail!(
                "a link on its way has a name longer than the limit of {} bytes",
                limits::NAME_BYTES
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::images::Tar;
    use crate::testing::merge;

    /// Each file's path and size.
    fn files(layers: &[Tar]) -> String {
        let rootfs = merge(layers).unwrap();
        let mut found = Vec::new();
        rootfs.walk_all(|path, id| {
            if let Some(size) = rootfs[id].file_size() {
                found.push(format!("{}={size}", path.display()));
            }
        });
        found.join(" ")
    }

    #[test]
    fn a_hard_link_keeps_the_old_data() {
        let lower = || Tar::new().file("a", "1").hardlink("b", "a");
        assert_eq!(files(&[lower(), Tar::new().file("a", "22")]), "/a=2 /b=1");
        assert_eq!(files(&[lower(), Tar::new().file(".wh.a", "")]), "/b=1");
        assert!(
            merge(&[Tar::new().hardlink("b", "a")])
                .unwrap_err()
                .to_string()
                .contains("does not exist")
        );
    }

    #[test]
    fn whiteouts_spare_their_own_layer() {
        let lower = || Tar::new().file("d/old", "1").file("d/sub/old", "1");
        assert_eq!(
            files(&[
                lower(),
                Tar::new()
                    .file("d/sub/new", "22")
                    .file("d/.wh..wh..opq", "")
            ]),
            "/d/sub/new=2"
        );
        assert_eq!(
            files(&[lower(), Tar::new().file("d/old", "22").file(".wh.d", "")]),
            "/d/old=2"
        );
        assert!(merge(&[Tar::new().file(".wh.", "")]).is_err());
    }

    #[test]
    fn parents_resolve_inside_the_root() {
        let lower = || Tar::new().folder("usr/lib").symlink("lib", "../../usr/lib");
        assert_eq!(
            files(&[lower(), Tar::new().file("lib/c", "1")]),
            "/usr/lib/c=1"
        );
        assert_eq!(
            files(&[lower(), Tar::new().folder("lib").file("lib/c", "1")]),
            "/lib/c=1"
        );
        assert!(
            merge(&[Tar::new().symlink("a", "a").file("a/b", "")])
                .unwrap_err()
                .to_string()
                .contains("40 links")
        );
    }

    #[test]
    fn a_replaced_folder_loses_its_children() {
        assert_eq!(
            files(&[
                Tar::new().file("d/x", "1"),
                Tar::new().file("d", ""),
                Tar::new().file("d/y", "1")
            ]),
            "/d/y=1"
        );
    }

    #[test]
    fn aufs_files_serve_as_link_targets_only() {
        assert_eq!(
            files(&[Tar::new()
                .file(".wh..wh.plnk/1", "abc")
                .hardlink("a", ".wh..wh.plnk/1")]),
            "/a=3"
        );
    }
}
