//! Follows paths and links without ever leaving the image's root.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::tree::{Id, Inode, Kind, ROOT, Rootfs};
use crate::common::limits;

pub struct Resolved {
    /// With every link replaced. Parts that do not exist are kept as they were written.
    pub path: PathBuf,
    /// As a layer is merged: `gone/../lib` is `lib`.
    pub id: Option<Id>,
    /// Whether a `..` left something that is no folder. The kernel then finds nothing.
    is_dead_end: bool,
}

impl Resolved {
    /// What the kernel would open.
    pub fn opened(&self) -> Option<Id> {
        if self.is_dead_end { None } else { self.id }
    }
}

impl Rootfs {
    /// Nothing where links loop. `entered` sees each directory that a name is looked up in.
    pub fn trace(
        &self,
        path: &Path,
        follow_last: bool,
        entered: &mut impl FnMut(&Path, Id),
    ) -> Option<Resolved> {
        let mut waiting: Vec<Component> = path.components().rev().collect();
        let (mut resolved, mut ids, mut hops) = (PathBuf::from("/"), vec![Some(ROOT)], 0);
        let mut is_dead_end = false;
        while let Some(component) = waiting.pop() {
            match component {
                Component::RootDir => (resolved, ids) = (PathBuf::from("/"), vec![Some(ROOT)]),
                Component::ParentDir if resolved.pop() => {
                    is_dead_end |= !ids
                        .pop()
                        .flatten()
                        .is_some_and(|id| self[id].is_directory());
                }
                Component::Normal(name) => {
                    let id = self.look_up(&resolved, ids.last().copied().flatten(), name, entered);
                    match id.map(|id| &self[id].kind) {
                        Some(Kind::Symlink(target)) if follow_last || !waiting.is_empty() => {
                            hops += 1;
                            if hops > limits::LINK_HOPS {
                                return None;
                            }
                            waiting.extend(target.components().rev());
                        }
                        _ => {
                            resolved.push(name);
                            ids.push(id);
                        }
                    }
                }
                _ => {}
            }
        }
        Some(Resolved {
            path: resolved,
            id: ids.last().copied().flatten(),
            is_dead_end,
        })
    }

    fn look_up(
        &self,
        path: &Path,
        parent: Option<Id>,
        name: &OsStr,
        entered: &mut impl FnMut(&Path, Id),
    ) -> Option<Id> {
        let parent = parent.filter(|&parent| self[parent].is_directory())?;
        entered(path, parent);
        self.child(parent, name)
    }

    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<Resolved> {
        self.trace(path.as_ref(), true, &mut |_, _| {})
    }

    /// As `lstat` sees it: a link in the last place is not followed.
    pub fn resolve_link(&self, path: impl AsRef<Path>) -> Option<Resolved> {
        self.trace(path.as_ref(), false, &mut |_, _| {})
    }

    pub fn find(&self, path: impl AsRef<Path>) -> Option<Id> {
        self.resolve(path)?.opened()
    }

    /// The real path of something that exists.
    pub fn canonical(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.resolve(path)
            .filter(|resolved| resolved.opened().is_some())
            .map(|resolved| resolved.path)
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&Inode> {
        self.find(path).map(|id| &self[id])
    }

    pub fn get_link(&self, path: impl AsRef<Path>) -> Option<&Inode> {
        self.resolve_link(path)?.opened().map(|id| &self[id])
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.find(path).is_some()
    }

    pub fn is_directory(&self, path: impl AsRef<Path>) -> bool {
        self.get(path).is_some_and(Inode::is_directory)
    }

    pub fn is_file(&self, path: impl AsRef<Path>) -> bool {
        self.get(path)
            .is_some_and(|inode| inode.file_size().is_some())
    }

    pub fn text(&self, path: impl AsRef<Path>) -> Option<Cow<'_, str>> {
        self.get(path)?.text()
    }
}
