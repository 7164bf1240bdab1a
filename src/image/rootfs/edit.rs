//! Changes that repairs make to the tree. Each is recorded, so that any output can reproduce it.
//!
//! Each method returns whether anything changed.

use std::path::Path;

use super::tree::{Content, Id, Inode, Kind, Rootfs, SYMLINK_MODE};
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::formats::entry::Meta;
use crate::input::inspect::facts::Facts;
use crate::input::inspect::inspector::Inspector;

impl Rootfs {
    /// Whether any file belongs to a user or a group other than root.
    pub fn has_other_owners(&self) -> bool {
        self.inodes
            .iter()
            .any(|inode| (inode.meta.uid, inode.meta.gid) != (0, 0))
    }

    /// Gives every file to root. Only a SIF carries that: an archive keeps its layers.
    pub fn give_all_to_root(&mut self) -> bool {
        let has_changed = self.has_other_owners();
        for inode in &mut self.inodes {
            (inode.meta.uid, inode.meta.gid) = (0, 0);
        }
        has_changed
    }

    /// Removes the name at this path. A link is removed, not followed.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> bool {
        if let Some(found) = self.resolve_link(path)
            && found.id.is_some()
            && let Some(name) = found.path.file_name()
            && let Some(parent_path) = found.path.parent()
            && let Some(parent) = self.find(parent_path)
            && let Some(children) = self.children_mut(parent)
        {
            children.remove(name);
            self.removed.insert(found.path);
            return true;
        }
        false
    }

    /// Marks a file whose bytes no output may hold. A file that still has a name is left as it is.
    pub fn erase(&mut self, id: Id) -> bool {
        let mut has_a_name = false;
        self.walk_all(|_, named| has_a_name |= named == id);
        !has_a_name && self.erased.insert(id)
    }

    pub fn set_mode(&mut self, id: Id, mode: u16) -> bool {
        let meta = &mut self.inodes[id as usize].meta;
        if meta.mode == mode {
            return false;
        }
        meta.mode = mode;
        self.changed.insert(id);
        true
    }

    /// Creates or replaces a file, and inspects its bytes.
    /// A file that has these bytes and this mode already is left as it is.
    pub fn put_file(
        &mut self,
        path: impl AsRef<Path>,
        mode: u16,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<bool> {
        let path = path.as_ref();
        let bytes = bytes.into();
        if let Some(old) = self.get_link(path)
            && old.bytes() == Some(&bytes)
            && old.meta.mode == mode
        {
            return Ok(false);
        }
        let size = bytes.len() as u64;
        let resources = Resources::default();
        let mut inspector = Inspector::new(self.interests, &resources);
        let facts = inspector.inspect(path, size, &mut &bytes[..], None)?.facts;
        let content = Content::Memory {
            bytes: bytes.into(),
            position: None,
        };
        self.put(
            path,
            mode,
            Kind::File {
                size,
                content,
                facts,
            },
        )
    }

    /// Creates a directory. One that is already there is left as it is.
    pub fn put_directory(&mut self, path: impl AsRef<Path>, mode: u16) -> Result<bool> {
        if self.get_link(&path).is_some_and(Inode::is_directory) {
            return Ok(false);
        }
        self.put(path.as_ref(), mode, Kind::Directory(Default::default()))
    }

    pub fn put_symlink(
        &mut self,
        path: impl AsRef<Path>,
        target: impl AsRef<Path>,
    ) -> Result<bool> {
        self.put(
            path.as_ref(),
            SYMLINK_MODE,
            Kind::Symlink(target.as_ref().into()),
        )
    }

    /// Adds a file whose bytes stay where they are on this machine, such as a loose wheel.
    pub fn put_local_file(&mut self, path: &Path, file: Blob, facts: Facts) -> Result<bool> {
        let kind = Kind::File {
            size: file.size,
            content: Content::Local(file),
            facts,
        };
        self.put(path, 0o644, kind)
    }

    /// Puts a new inode at `path`. It makes the folders above, and replaces whatever is there.
    fn put(&mut self, path: &Path, mode: u16, kind: Kind) -> Result<bool> {
        let parent = path.parent().and_then(|parent| self.resolve(parent));
        let (Some(parent), Some(name)) = (parent, path.file_name()) else {
            bail!(
                "cannot make {}: its folder is a loop of links",
                path.display()
            )
        };
        let parent = self.make_directories(&parent.path, None, 0)?;
        let id = self.add(Inode {
            meta: Meta::with_mode(mode),
            kind,
            layer: None,
        });
        self.link(parent, name, id, None);
        self.changed.insert(id);
        Ok(true)
    }
}
