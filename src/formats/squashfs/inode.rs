//! Reads an inode, in any of its fourteen layouts: seven types, each basic or extended.

use zerocopy::little_endian::U32;

use super::layout::{
    BasicDirectory, BasicFile, DOT_ENTRIES_BYTES, Device, ExtendedDirectory, ExtendedFile,
    InodeHeader, InodeType, Ipc, MetadataRef, NO_INDEX, Symlink,
};
use super::volume::{Cursor, Volume};
use super::xattrs::read_xattrs;
use crate::common::error::{Result, bail};
use crate::formats::entry::{EntryKind, Meta, PERMISSION_BITS, Special, path_of};

/// An inode with its owner, group and xattrs looked up.
pub struct StoredInode {
    pub meta: Meta,
    pub link_count: u32,
    pub content: StoredContent,
}

/// What an inode holds or leads to.
pub enum StoredContent {
    Directory(DirectoryIndex),
    File(FileData),
    /// A symbolic link, device, FIFO or socket, which the inode describes in full.
    Other(EntryKind),
}

/// Where a directory's names are in the directory table.
pub struct DirectoryIndex {
    pub start: Cursor,
    pub size: u64,
}

/// Where a file's bytes are: in blocks of its own, and perhaps the last of them in a fragment block.
pub struct FileData {
    pub size: u64,
    pub blocks_start: u64,
    /// The list of its blocks' sizes, which follows the inode.
    pub block_sizes: Cursor,
    pub fragment_index: u32,
    pub fragment_offset: usize,
}

impl FileData {
    /// Whether its last bytes are in a fragment block.
    pub fn has_tail(&self, block_size: usize) -> bool {
        self.fragment_index != NO_INDEX && !self.size.is_multiple_of(block_size as u64)
    }
}

/// What follows an inode's header, whichever layout it has.
struct Body {
    link_count: u32,
    xattr_index: u32,
    content: StoredContent,
}

impl StoredInode {
    pub fn read(volume: &mut Volume, reference: MetadataRef) -> Result<Self> {
        let mut cursor = Cursor::at(volume.superblock.inode_table.get(), reference);
        let header: InodeHeader = volume.read(&mut cursor)?;
        let body = read_body(volume, &mut cursor, header.inode_type.get())?;
        let meta = Meta {
            mode: header.permissions.get() & PERMISSION_BITS,
            uid: volume.id(header.uid.get())?,
            gid: volume.id(header.gid.get())?,
            mtime: header.mtime.get(),
            xattrs: read_xattrs(volume, body.xattr_index)?,
        };
        Ok(Self {
            meta,
            link_count: body.link_count,
            content: body.content,
        })
    }
}

fn read_body(volume: &mut Volume, cursor: &mut Cursor, code: u16) -> Result<Body> {
    let Some(inode_type) = InodeType::from_code(code) else {
        bail!("its SquashFS has an inode of the unknown type {code}")
    };
    let is_extended = code == inode_type.extended_code();
    let mut body = match inode_type {
        InodeType::Directory if is_extended => return extended_directory(volume, cursor),
        InodeType::Directory => return basic_directory(volume, cursor),
        InodeType::File if is_extended => return extended_file(volume, cursor),
        InodeType::File => return basic_file(volume, cursor),
        InodeType::Symlink => symlink(volume, cursor)?,
        InodeType::BlockDevice | InodeType::CharacterDevice => device(volume, cursor, inode_type)?,
        InodeType::Fifo => ipc(volume, cursor, Special::Fifo)?,
        InodeType::Socket => ipc(volume, cursor, Special::Socket)?,
    };
    // For all but directories and files, the extended layout is the basic one and an xattr index.
    if is_extended {
        body.xattr_index = volume.read::<U32>(cursor)?.get();
    }
    Ok(body)
}

fn basic_directory(volume: &mut Volume, cursor: &mut Cursor) -> Result<Body> {
    let record: BasicDirectory = volume.read(cursor)?;
    let start = MetadataRef::new(record.block_index.get().into(), record.block_offset.get());
    Ok(Body {
        link_count: record.link_count.get(),
        xattr_index: NO_INDEX,
        content: directory_content(volume, start, record.file_size.get().into()),
    })
}

fn extended_directory(volume: &mut Volume, cursor: &mut Cursor) -> Result<Body> {
    let record: ExtendedDirectory = volume.read(cursor)?;
    let start = MetadataRef::new(record.block_index.get().into(), record.block_offset.get());
    Ok(Body {
        link_count: record.link_count.get(),
        xattr_index: record.xattr_index.get(),
        content: directory_content(volume, start, record.file_size.get().into()),
    })
}

fn directory_content(volume: &Volume, start: MetadataRef, file_size: u64) -> StoredContent {
    StoredContent::Directory(DirectoryIndex {
        start: Cursor::at(volume.superblock.dir_table.get(), start),
        size: file_size.saturating_sub(DOT_ENTRIES_BYTES),
    })
}

fn basic_file(volume: &mut Volume, cursor: &mut Cursor) -> Result<Body> {
    let record: BasicFile = volume.read(cursor)?;
    Ok(Body {
        link_count: 1,
        xattr_index: NO_INDEX,
        content: StoredContent::File(FileData {
            size: record.file_size.get().into(),
            blocks_start: record.blocks_start.get().into(),
            block_sizes: *cursor,
            fragment_index: record.frag_index.get(),
            fragment_offset: record.block_offset.get() as usize,
        }),
    })
}

fn extended_file(volume: &mut Volume, cursor: &mut Cursor) -> Result<Body> {
    let record: ExtendedFile = volume.read(cursor)?;
    Ok(Body {
        link_count: record.link_count.get(),
        xattr_index: record.xattr_index.get(),
        content: StoredContent::File(FileData {
            size: record.file_size.get(),
            blocks_start: record.blocks_start.get(),
            block_sizes: *cursor,
            fragment_index: record.frag_index.get(),
            fragment_offset: record.block_offset.get() as usize,
        }),
    })
}

fn symlink(volume: &mut Volume, cursor: &mut Cursor) -> Result<Body> {
    let record: Symlink = volume.read(cursor)?;
    let target = volume.read_bytes(cursor, record.target_size.get() as usize)?;
    Ok(Body {
        link_count: record.link_count.get(),
        xattr_index: NO_INDEX,
        content: StoredContent::Other(EntryKind::Symlink(path_of(&target).to_owned())),
    })
}

fn device(volume: &mut Volume, cursor: &mut Cursor, inode_type: InodeType) -> Result<Body> {
    let record: Device = volume.read(cursor)?;
    let (major, minor) = Special::split_device(record.device_number.get());
    let special = if inode_type == InodeType::BlockDevice {
        Special::Block { major, minor }
    } else {
        Special::Character { major, minor }
    };
    Ok(Body {
        link_count: record.link_count.get(),
        xattr_index: NO_INDEX,
        content: StoredContent::Other(EntryKind::Special(special)),
    })
}

/// Reads the body of a FIFO or socket.
fn ipc(volume: &mut Volume, cursor: &mut Cursor, special: Special) -> Result<Body> {
    let record: Ipc = volume.read(cursor)?;
    Ok(Body {
        link_count: record.link_count.get(),
        xattr_index: NO_INDEX,
        content: StoredContent::Other(EntryKind::Special(special)),
    })
}
