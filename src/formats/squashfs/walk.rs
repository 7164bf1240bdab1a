//! Walks a SquashFS 4 file system as one layer.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use super::block::CurrentBlock;
use super::file::FileReader;
use super::inode::{DirectoryIndex, FileData, StoredContent, StoredInode};
use super::layout::{DirectoryEntry, DirectoryHeader, MOST_ENTRIES_PER_HEADER, MetadataRef};
use super::read_ahead::{BegunFile, ReadAhead};
use super::volume::Volume;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::limits;
use crate::common::resources::Resources;
use crate::formats::entry::{Entry, EntryKind, Meta, Visit, path_of};

/// Bounds the files that are begun early, where very many share a block.
const MOST_FILES_AHEAD: usize = 1024;

/// Visits every entry of a SquashFS: first those without data, then the files, and last the further names of
/// inodes, as hard links.
pub fn walk_squashfs(
    blob: &Blob,
    resources: &Resources,
    current: &CurrentBlock,
    visit: &mut Visit,
) -> Result<()> {
    let mut volume = Volume::open(blob)?;
    let mut walk = Walk::default();
    walk.visit_tree(&mut volume, visit)?;

    // Sort the files by their data, so that each fragment block is decompressed once, and a copy keeps that order.
    walk.files.sort();
    visit_files(
        ReadAhead::new(volume, resources)?,
        walk.files,
        current,
        visit,
    )?;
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
    /// The position of the fragment block that it uses, or else of its own blocks.
    position: u64,
    fragment_offset: u32,
    path: PathBuf,
    inode: MetadataRef,
}

impl Walk {
    /// Walks the directories. It visits the entries that have no data, and queues the files and hard links.
    fn visit_tree(&mut self, volume: &mut Volume, visit: &mut Visit) -> Result<()> {
        let root = MetadataRef(volume.superblock.root_inode.get());
        self.waiting.push((PathBuf::from("/"), root));
        while let Some((path, reference)) = self.waiting.pop() {
            let inode = StoredInode::read(volume, reference)?;
            if let Some(target) = self.earlier_name(&path, reference, &inode) {
                self.add_hard_link(path, target)?;
                continue;
            }
            let meta = inode.meta;
            match inode.content {
                StoredContent::File(data) => self.files.push(PendingFile {
                    position: position_of(volume, &data)?,
                    fragment_offset: data.fragment_offset as u32,
                    path,
                    inode: reference,
                }),
                StoredContent::Other(kind) => visit(Entry { path, kind, meta }, &mut io::empty())?,
                StoredContent::Directory(listing) => {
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

    /// Returns the name under which the walk has met this inode before.
    /// If there is none, it records `path` and returns `None`.
    fn earlier_name(
        &mut self,
        path: &Path,
        reference: MetadataRef,
        inode: &StoredInode,
    ) -> Option<PathBuf> {
        if inode.link_count <= 1 || matches!(inode.content, StoredContent::Directory(_)) {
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

    /// Queues the names that a directory lists.
    fn add_children(
        &mut self,
        volume: &mut Volume,
        parent: &Path,
        listing: DirectoryIndex,
    ) -> Result<()> {
        read_listing(volume, listing, |name, inode| {
            let path = parent.join(path_of(name));
            self.entry_count += 1;
            self.path_bytes += path.as_os_str().len() as u64;
            self.ensure_within_limits()?;
            self.waiting.push((path, inode));
            Ok(())
        })
    }

    /// Checks the scan's limits on entries and names.
    /// Names wait here before the scan sees them, so the limits must hold here too.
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

/// Calls `visit` with each name in a directory, and the reference to its inode.
fn read_listing(
    volume: &mut Volume,
    listing: DirectoryIndex,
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

/// Returns the position by which a file is sorted: that of its fragment block, or else of its first block.
fn position_of(volume: &mut Volume, data: &FileData) -> Result<u64> {
    if data.has_tail(volume.block_size()) {
        return Ok(volume.fragment(data.fragment_index)?.start.get());
    }
    Ok(data.blocks_start)
}

/// A file whose first block is being decompressed while earlier files are visited.
struct UpcomingFile {
    pending: PendingFile,
    size: u64,
    begun: BegunFile,
    /// How many blocks it has requested: 1, or 0 if it shares a fragment block with the file before.
    requests: usize,
}

/// Visits the files in order, while the first blocks of the next ones are decompressed.
fn visit_files(
    mut ahead: ReadAhead,
    files: Vec<PendingFile>,
    current: &CurrentBlock,
    visit: &mut Visit,
) -> Result<()> {
    let mut files = files.into_iter();
    let mut upcoming = VecDeque::new();
    let mut requests = 0;
    loop {
        while requests < ahead.depth
            && upcoming.len() < MOST_FILES_AHEAD
            && let Some(pending) = files.next()
        {
            let file = begin_file(&mut ahead, pending)?;
            requests += file.requests;
            upcoming.push_back(file);
        }
        let Some(file) = upcoming.pop_front() else {
            return Ok(());
        };
        requests -= file.requests;
        let entry = Entry {
            path: file.pending.path,
            kind: EntryKind::File { size: file.size },
            meta: StoredInode::read(&mut ahead.volume, file.pending.inode)?.meta,
        };
        visit(entry, &mut FileReader::new(&mut ahead, file.begun, current))?;
    }
}

/// Reads a file's inode again, and requests its first block.
fn begin_file(ahead: &mut ReadAhead, pending: PendingFile) -> Result<UpcomingFile> {
    let StoredContent::File(data) = StoredInode::read(&mut ahead.volume, pending.inode)?.content
    else {
        bail!("it changed while it was read")
    };
    let size = data.size;
    let earlier_requests = ahead.request_count;
    let begun = ahead.begin_file(data)?;
    Ok(UpcomingFile {
        pending,
        size,
        begun,
        requests: ahead.request_count - earlier_requests,
    })
}
