//! Walks a sandbox folder as one layer. Links are never followed.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::common::error::{Result, ResultExt};
use crate::formats::entry::{Entry, EntryKind, Meta, Special, Visit, Xattrs, clean_path};

pub fn walk(root: &Path, visit: &mut Visit) -> Result<()> {
    let inside = |path: &Path| clean_path(path.strip_prefix(root).unwrap_or(path));
    let mut first_names: HashMap<(u64, u64), PathBuf> = HashMap::new();
    for found in WalkDir::new(root).sort_by_file_name() {
        let (on_disk, metadata) = match found
            .map_err(|error| {
                (
                    error.path().unwrap_or(root).to_owned(),
                    io::Error::from(error),
                )
            })
            .and_then(with_metadata)
        {
            Ok(found) => found,
            Err((path, cause)) => {
                visit(
                    Entry {
                        path: inside(&path),
                        kind: EntryKind::Unreadable(cause.kind().to_string()),
                        meta: Meta::default(),
                    },
                    &mut io::empty(),
                )?;
                continue;
            }
        };
        let path = inside(&on_disk);
        let (mut body, mut kind) = (None, kind_of(&on_disk, &metadata)?);
        if matches!(kind, EntryKind::File { .. }) {
            match File::open(&on_disk) {
                Ok(file) => body = Some(file),
                Err(cause) => kind = EntryKind::Unreadable(cause.to_string()),
            }
        }
        if body.is_some() && metadata.nlink() > 1 {
            let first = first_names
                .entry((metadata.dev(), metadata.ino()))
                .or_insert_with(|| path.clone());
            if *first != path {
                kind = EntryKind::Hardlink(first.clone());
            }
        }
        // Owners on this machine mean nothing in the image; an unprivileged build stores root, too.
        let mtime = u32::try_from(metadata.mtime()).unwrap_or(0);
        let meta = Meta {
            mode: (metadata.mode() & 0o7777) as u16,
            uid: 0,
            gid: 0,
            mtime,
            xattrs: xattrs(&on_disk),
        };
        match &mut body {
            Some(file) => visit(Entry { path, kind, meta }, file)?,
            None => visit(Entry { path, kind, meta }, &mut io::empty())?,
        }
    }
    Ok(())
}

/// Only the root may be a link that is followed: the user named it.
fn with_metadata(found: walkdir::DirEntry) -> Result<(PathBuf, Metadata), (PathBuf, io::Error)> {
    let path = found.path().to_owned();
    match if found.depth() == 0 {
        path.metadata()
    } else {
        path.symlink_metadata()
    } {
        Ok(metadata) => Ok((path, metadata)),
        Err(cause) => Err((path, cause)),
    }
}

fn kind_of(path: &Path, metadata: &Metadata) -> Result<EntryKind> {
    let kind = metadata.file_type();
    let (major, minor) = Special::split_device(metadata.rdev() as u32);
    Ok(if kind.is_dir() {
        EntryKind::Directory
    } else if kind.is_symlink() {
        EntryKind::Symlink(
            path.read_link()
                .with_context(|| format!("cannot read {}", path.display()))?,
        )
    } else if kind.is_file() {
        EntryKind::File {
            size: metadata.len(),
        }
    } else if kind.is_char_device() {
        EntryKind::Special(Special::Character { major, minor })
    } else if kind.is_block_device() {
        EntryKind::Special(Special::Block { major, minor })
    } else {
        EntryKind::Special(if kind.is_fifo() {
            Special::Fifo
        } else {
            Special::Socket
        })
    })
}

fn xattrs(path: &Path) -> Xattrs {
    let names = xattr::list(path)
        .into_iter()
        .flatten()
        .filter(|name| name != "security.selinux");
    let mut pairs: Xattrs = names
        .filter_map(|name| Some((name.clone().into_vec(), xattr::get(path, name).ok()??)))
        .collect();
    pairs.sort();
    pairs
}
