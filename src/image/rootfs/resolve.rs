//! Follows paths and links without ever leaving the image's root.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::tree::{Id, Inode, Kind, ROOT, Rootfs};
use crate::common::limits;

/// Where a path leads. A merge and the kernel differ on a `..` after something missing, so it answers for both.
pub struct Resolved {
    /// The path with every link replaced. Parts that do not exist are kept as they were written.
    pub path: PathBuf,
    /// The inode as a merge finds it, for which `gone/../lib` is `lib`.
    pub id: Option<Id>,
    /// Whether a `..` followed something that is not a folder. The kernel then finds nothing.
    is_dead_end: bool,
}

impl Resolved {
    /// Returns the inode that the kernel would open.
    pub fn opened(&self) -> Option<Id> {
        if self.is_dead_end { None } else { self.id }
    }
}

impl Rootfs {
    /// Resolves a path one component at a time, and follows a link in the last place only with `follow_last`.
    /// It calls `entered` for each directory that a name is looked up in. Returns `None` if links loop.
    pub fn trace(
        &self,
        path: &Path,
        follow_last: bool,
        entered: &mut impl FnMut(&Path, Id),
    ) -> Option<Resolved> {
        let mut waiting: Vec<Component> = path.components().rev().collect();
        let mut resolved = PathBuf::from("/");
        // The inode of each component of `resolved`, where it exists.
        let mut ids = vec![Some(ROOT)];
        let mut hops = 0;
        let mut is_dead_end = false;
        while let Some(component) = waiting.pop() {
            match component {
                Component::RootDir => {
                    resolved = PathBuf::from("/");
                    ids.truncate(1);
                }
                // At the root there is nothing to pop, and `..` is the root itself.
                Component::ParentDir if resolved.pop() => {
                    let left = ids.pop().flatten();
                    is_dead_end |= !left.is_some_and(|id| self[id].is_directory());
                }
                Component::Normal(name) => {
                    let parent = ids.last().copied().flatten();
                    let id = self.look_up(&resolved, parent, name, entered);
                    if let Some(id) = id
                        && let Kind::Symlink(target) = &self[id].kind
                        && (follow_last || !waiting.is_empty())
                    {
                        hops += 1;
                        if hops > limits::LINK_HOPS {
                            return None;
                        }
                        waiting.extend(target.components().rev());
                    } else {
                        resolved.push(name);
                        ids.push(id);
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
        parent_path: &Path,
        parent: Option<Id>,
        name: &OsStr,
        entered: &mut impl FnMut(&Path, Id),
    ) -> Option<Id> {
        let parent = parent.filter(|&parent| self[parent].is_directory())?;
        entered(parent_path, parent);
        self.child(parent, name)
    }

    /// Resolves a path as `stat` does: every link is followed. Returns `None` if links loop.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<Resolved> {
        self.trace(path.as_ref(), true, &mut |_, _| {})
    }

    /// Resolves a path as `lstat` does: a link in the last place is not followed.
    pub fn resolve_link(&self, path: impl AsRef<Path>) -> Option<Resolved> {
        self.trace(path.as_ref(), false, &mut |_, _| {})
    }

    /// Returns the inode that the kernel would open at this path.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<Id> {
        self.resolve(path)?.opened()
    }

    /// Returns the path with every link resolved, or `None` if it does not exist.
    pub fn canonical(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.resolve(path)
            .filter(|resolved| resolved.opened().is_some())
            .map(|resolved| resolved.path)
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&Inode> {
        self.find(path).map(|id| &self[id])
    }

    /// Returns the inode at a path as `get` does, but does not follow a link in the last place.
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

    /// Returns the text of a file, or `None` if the file is missing or its text was not kept.
    pub fn text(&self, path: impl AsRef<Path>) -> Option<Cow<'_, str>> {
        self.get(path)?.text()
    }
}
