//! Changes that repairs make to the tree. Each is recorded, so that any output can reproduce it.

use std::path::Path;

use super::tree::{Content, Id, Inode, Kind, Rootfs};
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::formats::entry::Meta;
use crate::input::inspect::facts::Facts;
use crate::input::inspect::inspector::Inspector;

impl Rootfs {
    /// Returns whether there was something to remove. A link is removed, not followed.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> bool {
        let Some(found) = self.resolve_link(path).filter(|found| found.id.is_some()) else {
            return false;
        };
        let parent = found.path.parent().and_then(|parent| self.find(parent));
        let Some((children, name)) = parent
            .and_then(|parent| self.children_mut(parent))
            .zip(found.path.file_name())
        else {
            return false;
        };
        children.remove(name);
        self.removed.insert(found.path);
        true
    }

    pub fn set_mode(&mut self, id: Id, mode: u16) -> bool {
        let differs = std::mem::replace(&mut self.inodes[id as usize].meta.mode, mode) != mode;
        self.changed.extend(differs.then_some(id));
        differs
    }

    pub fn put_file(
        &mut self,
        path: impl AsRef<Path>,
        mode: u16,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<bool> {
        let bytes = bytes.into();
        if self
            .get_link(&path)
            .is_some_and(|old| old.bytes() == Some(&bytes) && old.meta.mode == mode)
        {
            return Ok(false);
        }
        let size = bytes.len() as u64;
        let resources = Resources::default();
        let facts = Inspector::new(self.interests, &resources)
            .inspect(path.as_ref(), size, &mut &bytes[..], None)?
            .facts;
        let kind = Kind::File {
            size,
            content: Content::Memory {
                bytes: bytes.into(),
                position: None,
            },
            facts,
        };
        self.put(path.as_ref(), mode, kind)
    }

    /// Leaves a directory that is already there as it is.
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
        self.put(path.as_ref(), 0o777, Kind::Symlink(target.as_ref().into()))
    }

    /// For a loose wheel, which stays where it is on this machine.
    pub fn put_local_file(&mut self, path: &Path, file: Blob, facts: Facts) -> Result<bool> {
        self.put(
            path,
            0o644,
            Kind::File {
                size: file.size,
                content: Content::Local(file),
                facts,
            },
        )
    }

    fn put(&mut self, path: &Path, mode: u16, kind: Kind) -> Result<bool> {
        let Some((parent, name)) = path
            .parent()
            .and_then(|parent| self.resolve(parent))
            .zip(path.file_name())
        else {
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
        self.link(parent, name, id, u32::MAX);
        self.changed.insert(id);
        Ok(true)
    }
}
