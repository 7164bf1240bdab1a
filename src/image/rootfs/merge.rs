//! Replays layers oldest first, as umoci extracts them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::tree::{Child, Content, Id, Inode, Kind, ROOT, Rootfs};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::entry::{Entry, EntryKind, Meta};
use crate::input::layer::Dialect;
use crate::input::scan::{EntryPosition, ScannedEntry};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &str = ".wh..wh..opq";
const ESTARGZ_FILES: [&str; 3] = [
    "/stargz.index.json",
    "/.prefetch.landmark",
    "/.no.prefetch.landmark",
];

/// What an entry's name means.
pub enum Role<'a> {
    Content,
    Whiteout(&'a OsStr),
    Opaque,
    /// AUFS's own files, which may hold the targets of hard links, and eStargz's table of contents.
    Bookkeeping,
}

impl<'a> Role<'a> {
    pub fn of(path: &'a Path, kind: &EntryKind, dialect: Dialect) -> Self {
        let name = path.file_name().unwrap_or_default();
        let is_estargz = dialect == Dialect::Estargz && matches!(kind, EntryKind::File { .. });
        if dialect == Dialect::Literal {
            Self::Content
        } else if name == OPAQUE {
            Self::Opaque
        } else if path.as_os_str().as_bytes().starts_with(b"/.wh..wh.")
            || (is_estargz && ESTARGZ_FILES.iter().any(|file| path == Path::new(file)))
        {
            Self::Bookkeeping
        } else {
            name.as_bytes()
                .strip_prefix(WHITEOUT)
                .map_or(Self::Content, |hidden| {
                    Self::Whiteout(OsStr::from_bytes(hidden))
                })
        }
    }
}

impl Rootfs {
    pub fn apply_layer(
        &mut self,
        layer: u32,
        records: Vec<ScannedEntry>,
        dialect: Dialect,
    ) -> Result<()> {
        self.listed_entries += records.len() as u64;
        let mut bookkeeping = HashMap::new();
        for (entry, record) in (0..).zip(records) {
            let path = record.entry.path.clone();
            let applied = self.apply(
                EntryPosition { layer, entry },
                record,
                dialect,
                &mut bookkeeping,
            );
            applied.with_context(|| format!("layer {}: {}", layer + 1, path.display()))?;
        }
        Ok(())
    }

    fn apply(
        &mut self,
        place: EntryPosition,
        record: ScannedEntry,
        dialect: Dialect,
        bookkeeping: &mut HashMap<PathBuf, Id>,
    ) -> Result<()> {
        let ScannedEntry {
            entry: Entry { path, kind, meta },
            inspection,
        } = record;
        let layer = place.layer;
        let Some(parent) = self.resolve(path.parent().unwrap_or(&path)) else {
            bail!(
                "its folder is behind more than the limit of {} links",
                limits::LINK_HOPS
            )
        };
        let role = Role::of(&path, &kind, dialect);
        match role {
            Role::Whiteout(name) if matches!(name.as_bytes(), b"" | b"." | b"..") => {
                bail!("this whiteout names nothing")
            }
            Role::Whiteout(name) => {
                parent
                    .id
                    .into_iter()
                    .for_each(|parent| self.hide(parent, name, layer));
                return Ok(());
            }
            Role::Opaque => {
                parent
                    .id
                    .into_iter()
                    .for_each(|parent| self.hide_children(parent, layer));
                return Ok(());
            }
            Role::Content | Role::Bookkeeping => {}
        }
        let mtime = meta.mtime;
        let new = |rootfs: &mut Self, meta, kind| {
            rootfs.add(Inode {
                meta,
                kind,
                layer: Some(layer),
            })
        };
        let id = match kind {
            EntryKind::Directory => {
                let existing = path
                    .file_name()
                    .map_or(Some(ROOT), |name| self.child(parent.id?, name));
                match existing.filter(|&id| self[id].is_directory()) {
                    Some(id) => {
                        let inode = &mut self.inodes[id as usize];
                        (inode.meta, inode.layer) = (meta, Some(layer));
                        id
                    }
                    None => new(self, meta, Kind::Directory(BTreeMap::new())),
                }
            }
            EntryKind::File { size } => {
                let content = match inspection.content {
                    Some(bytes) => Content::Memory {
                        bytes,
                        position: Some(place),
                    },
                    None => Content::Layer(place),
                };
                new(
                    self,
                    meta,
                    Kind::File {
                        size,
                        content,
                        facts: inspection.facts,
                    },
                )
            }
            EntryKind::Symlink(target) => new(
                self,
                Meta {
                    mode: 0o777,
                    ..meta
                },
                Kind::Symlink(target),
            ),
            EntryKind::Special(special) => new(self, meta, Kind::Special(special)),
            // Bound to the inode now, so the link keeps this data whatever later happens to the other name.
            EntryKind::Hardlink(target) => {
                match bookkeeping
                    .get(&target)
                    .copied()
                    .or_else(|| self.resolve_link(&target)?.id)
                {
                    Some(id) if !self[id].is_directory() => id,
                    Some(_) => bail!("it is a hard link to the folder {}", target.display()),
                    None => bail!(
                        "it is a hard link to {}, which does not exist",
                        target.display()
                    ),
                }
            }
            EntryKind::Unreadable(cause) => {
                self.unreadable.push((path, cause));
                return Ok(());
            }
        };
        match (role, path.file_name()) {
            (Role::Bookkeeping, _) => drop(bookkeeping.insert(path.clone(), id)),
            (_, Some(name)) => {
                let parent = self.make_directories(&parent.path, Some(layer), mtime)?;
                self.link(parent, name, id, layer);
            }
            // Docker ignores a layer's mode for the root, which is often that of a temporary folder.
            (_, None) if id == ROOT => self.inodes[0].meta.mode = 0o755,
            (_, None) => bail!("the root must be a folder"),
        }
        Ok(())
    }

    pub(super) fn link(&mut self, parent: Id, name: &OsStr, id: Id, layer: u32) {
        if let Some(children) = self.children_mut(parent) {
            match children.get_mut(name) {
                Some(child) => {
                    *child = Child {
                        id,
                        written_in: layer,
                    }
                }
                None => drop(children.insert(
                    name.into(),
                    Child {
                        id,
                        written_in: layer,
                    },
                )),
            }
        }
    }

    /// `path` holds no links. Whatever is in the way and is not a directory gets replaced.
    pub(super) fn make_directories(
        &mut self,
        path: &Path,
        layer: Option<u32>,
        mtime: u32,
    ) -> Result<Id> {
        let mut current = ROOT;
        for (depth, name) in path.iter().skip(1).enumerate() {
            if depth >= limits::PATH_DEPTH || self.inodes.len() as u64 > limits::ENTRIES {
                bail!(
                    "it makes the image exceed the limit of {} levels or {} entries",
                    limits::PATH_DEPTH,
                    limits::ENTRIES
                );
            }
            if self.inodes.len() as u64 > 2 * self.listed_entries + limits::IMPLIED_FOLDERS {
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
            let existing = self
                .child(current, name)
                .filter(|&id| self[id].is_directory());
            let id = existing.unwrap_or_else(|| {
                let meta = Meta {
                    mtime,
                    ..Meta::with_mode(0o755)
                };
                let id = self.add(Inode {
                    meta,
                    kind: Kind::Directory(BTreeMap::new()),
                    layer,
                });
                self.changed.extend(layer.is_none().then_some(id));
                id
            });
            self.link(current, name, id, layer.unwrap_or(u32::MAX));
            current = id;
        }
        Ok(current)
    }

    /// A whiteout hides what lower layers put there, wherever in its own layer it stands.
    fn hide(&mut self, parent: Id, name: &OsStr, layer: u32) {
        let Some(children) = self.children_mut(parent) else {
            return;
        };
        match children.get(name).copied() {
            Some(child) if child.written_in == layer => self.hide_children(child.id, layer),
            _ => drop(children.remove(name)),
        }
    }

    fn hide_children(&mut self, directory: Id, layer: u32) {
        // Once is enough, however many markers the layer has.
        if self.cleared_in.insert(directory, layer) == Some(layer) {
            return;
        }
        let Some(children) = self.children_mut(directory) else {
            return;
        };
        children.retain(|_, child| child.written_in == layer);
        let kept: Vec<Id> = children.values().map(|child| child.id).collect();
        kept.into_iter()
            .for_each(|id| self.hide_children(id, layer));
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::images::Tar;
    use crate::testing::merge;

    /// Each file's path and size.
    fn files(layers: &[Tar]) -> String {
        let (rootfs, mut found) = (merge(layers).unwrap(), Vec::new());
        rootfs.walk_all(|path, id| {
            found.extend(
                rootfs[id]
                    .file_size()
                    .map(|size| format!("{}={size}", path.display())),
            )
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
