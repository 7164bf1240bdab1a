//! The changes to the tree as one more tar layer.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::layer_writer::LayerWriter;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt};
use crate::common::resources::Resources;
use crate::formats::entry::Meta;
use crate::image::Image;
use crate::image::rootfs::tree::{Content, Id, Kind, Rootfs};
use crate::input::scan::reread;

/// Writes the repairs as a tar layer in a temporary file. Returns `None` if no file changed.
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

/// Returns the changed paths, and the parents of all changed and removed paths.
/// Docker gives default permissions to a folder that a layer leaves out, so every parent is repeated as it is.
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
