//! Encodes the merged tree as inodes, and fills the tables that they point into.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use zerocopy::{Immutable, IntoBytes};

use super::directory::{Child, DirectoryTable};
use super::ids::IdTable;
use super::location::{DataLayout, Location, Locations};
use super::metadata::MetadataTable;
use super::xattrs::XattrTable;
use crate::common::error::Result;
use crate::formats::entry::Special;
use crate::formats::squashfs::layout::{
    BLOCK_BYTES, BasicDirectory, BasicFile, DOT_ENTRIES_BYTES, Device, ExtendedDirectory,
    ExtendedFile, InodeHeader, InodeType, Ipc, MetadataRef, NO_INDEX, SPARSE_BLOCK, Symlink,
};
use crate::image::rootfs::tree::{Id, Kind, ROOT, Rootfs};
use crate::model::output::SifCompression;

/// Everything about the tree but the files' data, ready to be appended to that data.
pub struct EncodedTree {
    pub inodes: MetadataTable,
    pub directories: MetadataTable,
    pub xattrs: XattrTable,
    pub ids: IdTable,
    pub root_inode: MetadataRef,
    pub inode_count: u32,
}

/// Encodes the tree's inodes and directories, and collects their xattrs, owners and groups.
pub fn encode(
    rootfs: &Rootfs,
    data: &DataLayout,
    locations: &Locations,
    compression: SifCompression,
) -> Result<EncodedTree> {
    let mut encoder = Encoder {
        rootfs,
        data,
        locations,
        states: vec![InodeState::default(); rootfs.all_inodes().len()],
        inode_count: 0,
        inodes: MetadataTable::new(compression)?,
        directories: MetadataTable::new(compression)?,
        xattrs: XattrTable::new(compression)?,
        ids: IdTable::default(),
    };
    encoder.assign_numbers(ROOT);
    // The root has no parent, so it names the number after the last.
    let root_inode = encoder.write_inode(ROOT, encoder.inode_count + 1)?;
    Ok(EncodedTree {
        inodes: encoder.inodes,
        directories: encoder.directories,
        xattrs: encoder.xattrs,
        ids: encoder.ids,
        root_inode,
        inode_count: encoder.inode_count,
    })
}

/// Walks the tree twice: to number the inodes and count their names, and then to write them.
struct Encoder<'a> {
    rootfs: &'a Rootfs,
    data: &'a DataLayout,
    locations: &'a Locations,
    /// Each inode's state, indexed by its id in the tree.
    states: Vec<InodeState>,
    inode_count: u32,
    inodes: MetadataTable,
    directories: MetadataTable,
    xattrs: XattrTable,
    ids: IdTable,
}

/// What the encoder knows about one inode of the tree.
#[derive(Clone, Copy, Default)]
struct InodeState {
    number: u32,
    name_count: u32,
    written_at: Option<MetadataRef>,
}

/// What follows an inode's header.
struct Body {
    is_extended: bool,
    bytes: Vec<u8>,
}

impl Body {
    fn basic(record: impl IntoBytes + Immutable) -> Self {
        Self {
            is_extended: false,
            bytes: record.as_bytes().to_vec(),
        }
    }

    fn extended(record: impl IntoBytes + Immutable) -> Self {
        Self {
            is_extended: true,
            bytes: record.as_bytes().to_vec(),
        }
    }

    /// Switches to the extended layout if the inode has xattrs.
    /// For all but directories and files, that is the basic layout followed by an xattr index.
    fn with_xattrs(mut self, xattr_index: u32) -> Self {
        if xattr_index != NO_INDEX {
            self.is_extended = true;
            self.bytes.extend(xattr_index.to_le_bytes());
        }
        self
    }
}

impl Encoder<'_> {
    /// Numbers the inodes and counts their names.
    /// Children come before their folder, as they are written, so that neighbours get neighbouring numbers.
    fn assign_numbers(&mut self, id: Id) {
        for (_, child) in self.rootfs.children(id) {
            self.assign_numbers(child);
        }
        let state = &mut self.states[id as usize];
        state.name_count += 1;
        if state.name_count == 1 {
            self.inode_count += 1;
            state.number = self.inode_count;
        }
    }

    /// Writes an inode unless another of its names did, and returns where it is.
    fn write_inode(&mut self, id: Id, parent_number: u32) -> Result<MetadataRef> {
        let state = self.states[id as usize];
        if let Some(reference) = state.written_at {
            return Ok(reference);
        }
        let inode = &self.rootfs[id];
        let xattr_index = self.xattrs.index_of(&inode.meta.xattrs);
        let link_count = state.name_count;
        let body = match &inode.kind {
            Kind::Directory(_) => self.write_directory(id, parent_number, xattr_index)?,
            Kind::File { size, .. } => self.file_body(id, *size, xattr_index),
            Kind::Symlink(target) => symlink_body(target, link_count).with_xattrs(xattr_index),
            Kind::Special(special) => special_body(*special, link_count).with_xattrs(xattr_index),
        };
        let type_code = if body.is_extended {
            inode_type(&inode.kind).extended_code()
        } else {
            inode_type(&inode.kind).basic_code()
        };
        let header = InodeHeader {
            inode_type: type_code.into(),
            permissions: inode.meta.mode.into(),
            uid: self.ids.index_of(inode.meta.uid)?.into(),
            gid: self.ids.index_of(inode.meta.gid)?.into(),
            mtime: inode.meta.mtime.into(),
            inode_number: state.number.into(),
        };
        let reference = self.inodes.end();
        self.inodes.add(header.as_bytes());
        self.inodes.add(&body.bytes);
        self.states[id as usize].written_at = Some(reference);
        Ok(reference)
    }

    /// Writes the children's inodes and the listing, and returns the body of the directory's own inode.
    fn write_directory(&mut self, id: Id, parent_number: u32, xattr_index: u32) -> Result<Body> {
        let number = self.states[id as usize].number;
        let mut children = Vec::new();
        // A directory's links are its name, its own `.`, and the `..` of each directory in it.
        let mut link_count = 2;
        for (name, child) in self.rootfs.children(id) {
            children.push(Child {
                name: name.as_bytes(),
                inode: self.write_inode(child, number)?,
                inode_number: self.states[child as usize].number,
                inode_type: inode_type(&self.rootfs[child].kind),
            });
            if self.rootfs[child].is_directory() {
                link_count += 1;
            }
        }
        let listing = DirectoryTable::write(&mut self.directories, &children);
        Ok(directory_body(
            &listing,
            link_count,
            parent_number,
            xattr_index,
        ))
    }

    fn file_body(&self, id: Id, size: u64, xattr_index: u32) -> Body {
        let mut blocks_start = 0;
        let mut block_sizes: &[u32] = &[];
        let mut frag_index = NO_INDEX;
        let mut block_offset = 0;
        match self.locations[id as usize] {
            Some(Location::Fragment(part)) => {
                frag_index = part.index;
                block_offset = part.offset;
            }
            Some(Location::Blocks(file)) => {
                let run = self.data.run(file);
                blocks_start = run.start;
                block_sizes = &run.sizes;
            }
            None => {}
        }
        let link_count = self.states[id as usize].name_count;
        let sparse = bytes_in_holes(block_sizes, size);
        let is_large = blocks_start.max(size) > u64::from(u32::MAX);
        let mut body = if link_count > 1 || xattr_index != NO_INDEX || sparse > 0 || is_large {
            Body::extended(ExtendedFile {
                blocks_start: blocks_start.into(),
                file_size: size.into(),
                sparse: sparse.into(),
                link_count: link_count.into(),
                frag_index: frag_index.into(),
                block_offset: block_offset.into(),
                xattr_index: xattr_index.into(),
            })
        } else {
            Body::basic(BasicFile {
                blocks_start: (blocks_start as u32).into(),
                frag_index: frag_index.into(),
                block_offset: block_offset.into(),
                file_size: (size as u32).into(),
            })
        };
        body.bytes
            .extend(block_sizes.iter().flat_map(|size| size.to_le_bytes()));
        body
    }
}

/// Counts a file's bytes in holes.
/// Like mksquashfs, it stays below the file's size, so that `du` never shows a file with data as empty.
fn bytes_in_holes(block_sizes: &[u32], file_size: u64) -> u64 {
    let holes = block_sizes.iter().filter(|&&size| size == SPARSE_BLOCK);
    let bytes = holes.count() as u64 * BLOCK_BYTES as u64;
    bytes.min(file_size.saturating_sub(1))
}

fn directory_body(
    listing: &DirectoryTable,
    link_count: u32,
    parent_number: u32,
    xattr_index: u32,
) -> Body {
    let file_size = listing.size + DOT_ENTRIES_BYTES;
    let block_index = listing.start.block() as u32;
    if listing.index_count == 0 && xattr_index == NO_INDEX && file_size <= u64::from(u16::MAX) {
        return Body::basic(BasicDirectory {
            block_index: block_index.into(),
            link_count: link_count.into(),
            file_size: (file_size as u16).into(),
            block_offset: listing.start.offset().into(),
            parent_inode: parent_number.into(),
        });
    }
    let mut body = Body::extended(ExtendedDirectory {
        link_count: link_count.into(),
        file_size: (file_size as u32).into(),
        block_index: block_index.into(),
        parent_inode: parent_number.into(),
        index_count: listing.index_count.into(),
        block_offset: listing.start.offset().into(),
        xattr_index: xattr_index.into(),
    });
    body.bytes.extend(&listing.index);
    body
}

fn symlink_body(target: &Path, link_count: u32) -> Body {
    let target = target.as_os_str().as_bytes();
    let mut body = Body::basic(Symlink {
        link_count: link_count.into(),
        target_size: (target.len() as u32).into(),
    });
    body.bytes.extend(target);
    body
}

fn special_body(special: Special, link_count: u32) -> Body {
    match special {
        Special::Block { major, minor } | Special::Character { major, minor } => {
            Body::basic(Device {
                link_count: link_count.into(),
                device_number: Special::join_device(major, minor).into(),
            })
        }
        Special::Fifo | Special::Socket => Body::basic(Ipc {
            link_count: link_count.into(),
        }),
    }
}

fn inode_type(kind: &Kind) -> InodeType {
    match kind {
        Kind::Directory(_) => InodeType::Directory,
        Kind::File { .. } => InodeType::File,
        Kind::Symlink(_) => InodeType::Symlink,
        Kind::Special(Special::Block { .. }) => InodeType::BlockDevice,
        Kind::Special(Special::Character { .. }) => InodeType::CharacterDevice,
        Kind::Special(Special::Fifo) => InodeType::Fifo,
        Kind::Special(Special::Socket) => InodeType::Socket,
    }
}
