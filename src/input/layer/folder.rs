//! Walks a sandbox folder as one layer. Links are never followed.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::common::error::{Result, ResultExt};
use crate::formats::entry::{Entry, EntryKind, Meta, Special, Visit, Xattrs, clean_path};

/// Permission, setuid, setgid and sticky bits.
const MODE_BITS: u32 = 0o7777;

/// What the names of a hard-linked file have in common.
#[derive(PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
}

/// Visits every entry below `root`, sorted by name.
/// A path that cannot be read becomes an `Unreadable` entry, and the walk goes on.
pub fn walk(root: &Path, visit: &mut Visit) -> Result<()> {
    let mut first_names = HashMap::new();
    for found in WalkDir::new(root).sort_by_file_name() {
        let found = match found {
            Ok(found) => found,
            Err(error) => {
                let path = path_in_image(root, error.path().unwrap_or(root));
                visit(unreadable(path, error.into()), &mut io::empty())?;
                continue;
            }
        };
        let path = path_in_image(root, found.path());
        match metadata_of(&found) {
            Ok(metadata) => visit_entry(found.path(), path, &metadata, &mut first_names, visit)?,
            Err(cause) => visit(unreadable(path, cause), &mut io::empty())?,
        }
    }
    Ok(())
}

/// Visits one entry, with its bytes if it is a file.
/// `first_names` holds the path by which each hard-linked file was first seen, and its later names become hard links.
fn visit_entry(
    on_disk: &Path,
    path: PathBuf,
    metadata: &Metadata,
    first_names: &mut HashMap<FileId, PathBuf>,
    visit: &mut Visit,
) -> Result<()> {
    let mut entry = Entry {
        path,
        kind: kind_of(on_disk, metadata)?,
        meta: meta_of(on_disk, metadata),
    };
    if !metadata.is_file() {
        return visit(entry, &mut io::empty());
    }
    let mut file = match File::open(on_disk) {
        Ok(file) => file,
        Err(cause) => {
            entry.kind = EntryKind::Unreadable(cause.to_string());
            return visit(entry, &mut io::empty());
        }
    };
    if metadata.nlink() > 1 {
        let id = FileId {
            device: metadata.dev(),
            inode: metadata.ino(),
        };
        let first_name = first_names.entry(id).or_insert_with(|| entry.path.clone());
        if *first_name != entry.path {
            entry.kind = EntryKind::Hardlink(first_name.clone());
        }
    }
    visit(entry, &mut file)
}

fn path_in_image(root: &Path, on_disk: &Path) -> PathBuf {
    clean_path(on_disk.strip_prefix(root).unwrap_or(on_disk))
}

fn unreadable(path: PathBuf, cause: io::Error) -> Entry {
    Entry {
        path,
        kind: EntryKind::Unreadable(cause.kind().to_string()),
        meta: Meta::default(),
    }
}

/// Reads an entry's metadata without following a link. Only the root is followed, because the user named it.
fn metadata_of(found: &DirEntry) -> io::Result<Metadata> {
    if found.depth() == 0 {
        found.path().metadata()
    } else {
        found.path().symlink_metadata()
    }
}

fn kind_of(path: &Path, metadata: &Metadata) -> Result<EntryKind> {
    let file_type = metadata.file_type();
    if file_type.is_dir() {
        return Ok(EntryKind::Directory);
    }
    if file_type.is_file() {
        return Ok(EntryKind::File {
            size: metadata.len(),
        });
    }
    if file_type.is_symlink() {
        let target = path
            .read_link()
            .with_context(|| format!("cannot read {}", path.display()))?;
        return Ok(EntryKind::Symlink(target));
    }
    let (major, minor) = Special::split_device(metadata.rdev() as u32);
    let special = if file_type.is_char_device() {
        Special::Character { major, minor }
    } else if file_type.is_block_device() {
        Special::Block { major, minor }
    } else if file_type.is_fifo() {
        Special::Fifo
    } else {
        Special::Socket
    };
    Ok(EntryKind::Special(special))
}

fn meta_of(path: &Path, metadata: &Metadata) -> Meta {
    Meta {
        mode: (metadata.mode() & MODE_BITS) as u16,
        // Owners on this machine mean nothing in the image; an unprivileged build stores root, too.
        uid: 0,
        gid: 0,
        mtime: u32::try_from(metadata.mtime()).unwrap_or(0),
        xattrs: xattrs_of(path),
    }
}

/// Returns the xattrs that can be read, sorted by name. An SELinux label is left out, since it belongs to this machine.
fn xattrs_of(path: &Path) -> Xattrs {
    let mut xattrs = Xattrs::new();
    let Ok(names) = xattr::list(path) else {
        return xattrs;
    };
    for name in names {
        if name != "security.selinux"
            && let Ok(Some(value)) = xattr::get(path, &name)
        {
            xattrs.push((name.into_vec(), value));
        }
    }
    xattrs.sort();
    xattrs
}
