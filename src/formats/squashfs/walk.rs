//! Walks a SquashFS 4 file system as one layer.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::file::FileReader;
use super::inode::{Content, Inode, Listing};
use super::layout::{DirectoryEntry, DirectoryHeader, MOST_ENTRIES_PER_HEADER, MetadataRef};
use super::volume::Volume;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::limits;
use crate::common::progress::Progress;
use crate::formats::entry::{Entry, EntryKind, Meta, Visit, path_of};

/// Visits whatever has no data first, then the files, and last the further names of inodes as hard links.
pub fn walk_squashfs(blob: &Blob, progress: &Progress, visit: &mut Visit) -> Result<()> {
    let mut volume = Volume::open(blob, progress)?;
    let mut walk = Walk::default();
    walk.visit_tree(&mut volume, visit)?;

    // In the order of the data, so that each fragment block is decompressed once.
    walk.files.sort();
    for file in walk.files {
        visit_file(&mut volume, file, visit)?;
    }
    for hard_link in walk.hard_links {
        visit(hard_link, &mut io::empty())?;
    }
    Ok(())
}

/// What the walk over the directories has seen, and what it leaves for later.
#[derive(Default)]
struct Walk {
    /// Names that a directory has listed, and whose inodes are still to be read.
    waiting: Vec<(PathBuf, MetadataRef)>,
    directories: HashSet<MetadataRef>,
    /// For each inode with several names, the one that the others become hard links to.
    first_names: HashMap<MetadataRef, PathBuf>,
    files: Vec<PendingFile>,
    hard_links: Vec<Entry>,
    entry_count: u64,
    path_bytes: u64,
}

/// A file that waits for its turn. Its inode is read again then, so that no xattrs wait in memory.
///
/// Files sort by these fields, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PendingFile {
    fragment_index: u32,
    blocks_start: u64,
    path: PathBuf,
    inode: MetadataRef,
}

impl Walk {
    fn visit_tree(&mut self, volume: &mut Volume, visit: &mut Visit) -> Result<()> {
        let root = MetadataRef(volume.superblock.root_inode.get());
        self.waiting.push((PathBuf::from("/"), root));
        while let Some((path, reference)) = self.waiting.pop() {
            let inode = Inode::read(volume, reference)?;
            if let Some(target) = self.earlier_name(&path, reference, &inode) {
                self.add_hard_link(path, target)?;
                continue;
            }
            let meta = inode.meta;
            match inode.content {
                Content::File(data) => self.files.push(PendingFile {
                    path,
                    inode: reference,
                    fragment_index: data.fragment_index,
                    blocks_start: data.blocks_start,
                }),
                Content::Other(kind) => visit(Entry { path, kind, meta }, &mut io::empty())?,
                Content::Directory(listing) => {
                    if !self.directories.insert(reference) {
                        bail!("the folder {} contains itself", path.display());
                    }
                    let entry = Entry {
                        path: path.clone(),
                        kind: EntryKind::Directory,
                        meta,
                    };
                    visit(entry, &mut io::empty())?;
                    self.add_children(volume, &path, listing)?;
                }
            }
        }
        Ok(())
    }

    /// The name under which the walk has met this inode before, if it has.
    fn earlier_name(
        &mut self,
        path: &Path,
        reference: MetadataRef,
        inode: &Inode,
    ) -> Option<PathBuf> {
        if inode.link_count <= 1 || matches!(inode.content, Content::Directory(_)) {
            return None;
        }
        let first = self
            .first_names
            .entry(reference)
            .or_insert_with(|| path.to_owned());
        if first == path {
            None
        } else {
            Some(first.clone())
        }
    }

    fn add_hard_link(&mut self, path: PathBuf, target: PathBuf) -> Result<()> {
        self.path_bytes += target.as_os_str().len() as u64;
        self.ensure_within_limits()?;
        self.hard_links.push(Entry {
            path,
            kind: EntryKind::Hardlink(target),
            meta: Meta::default(),
        });
        Ok(())
    }

    fn add_children(&mut self, volume: &mut Volume, parent: &Path, listing: Listing) -> Result<()> {
        read_listing(volume, listing, |name, inode| {
            let path = parent.join(path_of(name));
            self.entry_count += 1;
            self.path_bytes += path.as_os_str().len() as u64;
            self.ensure_within_limits()?;
            self.waiting.push((path, inode));
            Ok(())
        })
    }

    /// Names wait here before the scan sees them, so its limits must hold here too.
    fn ensure_within_limits(&self) -> Result<()> {
        if self.entry_count > limits::ENTRIES || self.path_bytes > limits::METADATA_BYTES {
            bail!(
                "it exceeds the limit of {} entries or 1 GiB of names",
                limits::ENTRIES
            );
        }
        Ok(())
    }
}

/// Gives `visit` each name in a directory, and where its inode is.
fn read_listing(
    volume: &mut Volume,
    listing: Listing,
    mut visit: impl FnMut(&[u8], MetadataRef) -> Result<()>,
) -> Result<()> {
    let mut cursor = listing.start;
    let mut bytes_read = 0;
    while (bytes_read as u64) < listing.size {
        let header: DirectoryHeader = volume.read(&mut cursor)?;
        if header.count.get() as usize >= MOST_ENTRIES_PER_HEADER {
            bail!("a folder's listing is corrupt");
        }
        bytes_read += size_of::<DirectoryHeader>();
        for _ in 0..=header.count.get() {
            let entry: DirectoryEntry = volume.read(&mut cursor)?;
            let name = volume.read_bytes(&mut cursor, usize::from(entry.name_size.get()) + 1)?;
            if name.contains(&b'/') || name == b"." || name == b".." {
                bail!(
                    "a folder lists the impossible name `{}`",
                    path_of(&name).display()
                );
            }
            bytes_read += size_of::<DirectoryEntry>() + name.len();
            let inode = MetadataRef::new(header.start.get().into(), entry.offset.get());
            visit(&name, inode)?;
        }
    }
    Ok(())
}

fn visit_file(volume: &mut Volume, file: PendingFile, visit: &mut Visit) -> Result<()> {
    let inode = Inode::read(volume, file.inode)?;
    let Content::File(data) = inode.content else {
        return Ok(());
    };
    let entry = Entry {
        path: file.path,
        kind: EntryKind::File { size: data.size },
        meta: inode.meta,
    };
    visit(entry, &mut FileReader::new(volume, data))
}
