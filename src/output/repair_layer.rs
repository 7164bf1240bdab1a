//! The changes to the tree as one more tar layer.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt};
use crate::common::resources::Resources;
use crate::formats::entry::Meta;
use crate::image::Image;
use crate::image::rootfs::tree::{Content, Id, Kind};
use crate::input::scan::reread;

pub fn header(kind: EntryType, mode: u16, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode.into());
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

enum Payload<'a> {
    Bytes(u64, &'a mut dyn Read),
    Link(&'a Path),
}

fn append(
    builder: &mut Builder<impl Write>,
    kind: EntryType,
    path: &Path,
    meta: &Meta,
    payload: Payload,
) -> io::Result<()> {
    let mut header = header(
        kind,
        meta.mode,
        if let Payload::Bytes(size, _) = payload {
            size
        } else {
            0
        },
    );
    header.set_uid(meta.uid.into());
    header.set_gid(meta.gid.into());
    header.set_mtime(meta.mtime.into());
    let names: Vec<String> = meta
        .xattrs
        .iter()
        .map(|(name, _)| format!("SCHILY.xattr.{}", String::from_utf8_lossy(name)))
        .collect();
    builder.append_pax_extensions(
        names
            .iter()
            .zip(&meta.xattrs)
            .map(|(name, (_, value))| (name.as_str(), value.as_slice())),
    )?;
    let name = path.strip_prefix("/").unwrap_or(path);
    match payload {
        Payload::Bytes(_, bytes) => builder.append_data(&mut header, name, bytes),
        Payload::Link(target) => builder.append_link(&mut header, name, target),
    }
}

/// Nothing where no file changed.
pub fn write(image: &Image, resources: &Resources) -> Result<Option<Blob>> {
    let rootfs = &image.rootfs;
    if rootfs.changed.is_empty() && rootfs.removed.is_empty() {
        return Ok(None);
    }
    let mut entries = rootfs.changed_paths();
    // Docker gives a folder that a layer leaves out default permissions, so every parent is repeated as it is.
    let parents: Vec<PathBuf> = entries
        .keys()
        .chain(&rootfs.removed)
        .flat_map(|path| path.ancestors().skip(1))
        .map(Path::to_owned)
        .collect();
    entries.extend(
        parents
            .into_iter()
            .filter(|path| path.parent().is_some())
            .filter_map(|path| Some((path.clone(), rootfs.find(path)?))),
    );
    let file = resources.scratch_file()?;
    let written = write_entries(
        image,
        &entries,
        &mut Builder::new(BufWriter::new(&file)),
        resources,
    );
    written.with_context(|| {
        format!(
            "cannot write the repairs to {} (see --tmpdir)",
            resources.tmpdir.display()
        )
    })?;
    Blob::of_file(file).map(Some)
}

fn write_entries(
    image: &Image,
    entries: &BTreeMap<PathBuf, Id>,
    builder: &mut Builder<impl Write>,
    resources: &Resources,
) -> Result<()> {
    let rootfs = &image.rootfs;
    // A tar cannot change a mode alone, so such a file is read from its layer again, and its other names follow it.
    let (mut from_layers, mut further_names) = (HashMap::new(), Vec::new());
    for (path, &id) in entries {
        let (inode, meta) = (&rootfs[id], &rootfs[id].meta);
        match &inode.kind {
            Kind::Directory(_) => append(
                builder,
                EntryType::Directory,
                path,
                meta,
                Payload::Bytes(0, &mut io::empty()),
            )?,
            Kind::Symlink(target) => append(
                builder,
                EntryType::Symlink,
                path,
                meta,
                Payload::Link(target),
            )?,
            Kind::File {
                content: Content::Layer(place),
                ..
            } => match from_layers.entry(*place).or_insert((path, meta)).0 {
                first if first != path => further_names.push((path, meta, first)),
                _ => {}
            },
            Kind::File {
                size,
                content: Content::Memory { bytes, .. },
                ..
            } => append(
                builder,
                EntryType::Regular,
                path,
                meta,
                Payload::Bytes(*size, &mut &bytes[..]),
            )?,
            Kind::File {
                size,
                content: Content::Local(file),
                ..
            } => append(
                builder,
                EntryType::Regular,
                path,
                meta,
                Payload::Bytes(*size, &mut file.reader()),
            )?,
            Kind::Special(_) => {}
        }
    }
    for path in rootfs
        .removed
        .iter()
        .filter(|path| rootfs.get_link(path).is_none())
    {
        let whiteout = path.with_file_name(OsString::from_iter([
            ".wh.".as_ref(),
            path.file_name().unwrap_or_default(),
        ]));
        append(
            builder,
            EntryType::Regular,
            &whiteout,
            &Meta::with_mode(0o644),
            Payload::Bytes(0, &mut io::empty()),
        )?;
    }
    reread(
        &image.source.layers(),
        from_layers,
        resources,
        |(path, meta), size, body| {
            Ok(append(
                builder,
                EntryType::Regular,
                path,
                meta,
                Payload::Bytes(size, body),
            )?)
        },
    )?;
    for (path, meta, first) in further_names {
        append(
            builder,
            EntryType::Link,
            path,
            meta,
            Payload::Link(first.strip_prefix("/").unwrap_or(first)),
        )?;
    }
    builder.finish()?;
    Ok(builder.get_mut().flush()?)
}
