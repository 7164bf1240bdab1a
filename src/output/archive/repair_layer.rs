//! The changes to the tree as one more tar layer.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::tar_header::tar_header;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt};
use crate::common::resources::Resources;
use crate::formats::entry::{Meta, WHITEOUT_PREFIX};
use crate::image::Image;
use crate::image::rootfs::tree::{Content, Id, Kind, Rootfs};
use crate::input::scan::reread;

/// Nothing where no file changed.
pub fn write(image: &Image, resources: &Resources) -> Result<Option<Blob>> {
    let rootfs = &image.rootfs;
    if rootfs.changed.is_empty() && rootfs.removed.is_empty() {
        return Ok(None);
    }
    let file = resources.scratch_file()?;
    let tmpdir = resources.tmpdir.display();
    write_entries(image, &file, resources)
        .with_context(|| format!("cannot write the repairs to {tmpdir} (see --tmpdir)"))?;
    Ok(Some(Blob::of_file(file)?))
}

/// Docker gives a folder that a layer leaves out default permissions, so every parent is repeated as it is.
fn changed_paths_with_parents(rootfs: &Rootfs) -> BTreeMap<PathBuf, Id> {
    let mut entries = rootfs.changed_paths();
    let mut parents = Vec::new();
    for path in entries.keys().chain(&rootfs.removed) {
        for parent in path.ancestors().skip(1) {
            let is_root = parent.parent().is_none();
            if !is_root && let Some(id) = rootfs.find(parent) {
                parents.push((parent.to_owned(), id));
            }
        }
    }
    entries.extend(parents);
    entries
}

/// A further name of a file whose bytes the layer holds under the name `target`.
struct HardLink<'a> {
    path: &'a Path,
    meta: &'a Meta,
    target: &'a Path,
}

fn write_entries(image: &Image, file: &File, resources: &Resources) -> Result<()> {
    let rootfs = &image.rootfs;
    let entries = changed_paths_with_parents(rootfs);
    let mut layer = LayerWriter::new(file);

    // A tar cannot change a mode alone, so such a file is read from its layer again, and its other names follow it.
    let mut to_reread = HashMap::new();
    let mut hard_links = Vec::new();
    for (path, &id) in &entries {
        let meta = &rootfs[id].meta;
        match &rootfs[id].kind {
            Kind::Directory(_) => layer.directory(path, meta)?,
            Kind::Symlink(target) => layer.symlink(path, meta, target)?,
            Kind::File { size, content, .. } => match content {
                Content::Memory { bytes, .. } => layer.file(path, meta, *size, &bytes[..])?,
                Content::Local(blob) => layer.file(path, meta, *size, blob.reader())?,
                Content::Layer(position) => {
                    if let Some(&(target, _)) = to_reread.get(position) {
                        hard_links.push(HardLink { path, meta, target });
                    } else {
                        to_reread.insert(*position, (path.as_path(), meta));
                    }
                }
            },
            Kind::Special(_) => {}
        }
    }
    for path in &rootfs.removed {
        let was_replaced = rootfs.get_link(path).is_some();
        if !was_replaced {
            layer.whiteout(path)?;
        }
    }
    reread(
        image.source.layers(),
        to_reread,
        resources,
        |(path, meta), size, body| Ok(layer.file(path, meta, size, body)?),
    )?;
    for link in hard_links {
        layer.hard_link(link.path, link.meta, link.target)?;
    }
    Ok(layer.finish()?)
}

/// A tar whose entries carry an inode's owner, time and xattrs. It takes absolute paths, as the tree has them.
struct LayerWriter<'a> {
    tar: Builder<BufWriter<&'a File>>,
}

impl<'a> LayerWriter<'a> {
    fn new(file: &'a File) -> Self {
        Self {
            tar: Builder::new(BufWriter::new(file)),
        }
    }

    fn directory(&mut self, path: &Path, meta: &Meta) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Directory, meta, 0)?;
        self.tar
            .append_data(&mut header, relative(path), io::empty())
    }

    fn file(&mut self, path: &Path, meta: &Meta, size: u64, body: impl Read) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Regular, meta, size)?;
        self.tar.append_data(&mut header, relative(path), body)
    }

    fn symlink(&mut self, path: &Path, meta: &Meta, target: &Path) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Symlink, meta, 0)?;
        self.tar.append_link(&mut header, relative(path), target)
    }

    fn hard_link(&mut self, path: &Path, meta: &Meta, target: &Path) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Link, meta, 0)?;
        self.tar
            .append_link(&mut header, relative(path), relative(target))
    }

    fn whiteout(&mut self, removed: &Path) -> io::Result<()> {
        let mut name = OsString::from(WHITEOUT_PREFIX);
        name.push(removed.file_name().unwrap_or_default());
        let path = removed.with_file_name(name);
        self.file(&path, &Meta::with_mode(0o644), 0, io::empty())
    }

    /// Writes the PAX records that hold an entry's xattrs, and returns the header that must follow them.
    fn begin_entry(&mut self, kind: EntryType, meta: &Meta, size: u64) -> io::Result<Header> {
        let mut records = Vec::new();
        for (name, value) in &meta.xattrs {
            let key = format!("SCHILY.xattr.{}", String::from_utf8_lossy(name));
            records.push((key, value.as_slice()));
        }
        let records = records.iter().map(|(key, value)| (key.as_str(), *value));
        self.tar.append_pax_extensions(records)?;

        let mut header = tar_header(kind, meta.mode, size);
        header.set_uid(meta.uid.into());
        header.set_gid(meta.gid.into());
        header.set_mtime(meta.mtime.into());
        Ok(header)
    }

    fn finish(self) -> io::Result<()> {
        self.tar.into_inner()?.flush()
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
