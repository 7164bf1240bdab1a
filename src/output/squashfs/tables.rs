//! Completes a file system whose data has been written: its tables, and its superblock.

use blake3::Hasher;
use zerocopy::IntoBytes;

use super::codec::compressor_id;
use super::destination::Destination;
use super::location::{DataLayout, Fingerprint, Locations};
use super::metadata::MetadataTable;
use super::tree;
use super::xattrs::XattrTable;
use crate::common::error::Result;
use crate::formats::squashfs::layout::{
    BLOCK_BYTES, FLAG_DEDUPLICATED, FLAG_NO_XATTRS, MAGIC, NO_TABLE, Superblock, VERSION_MAJOR,
    XattrTableHeader,
};
use crate::image::rootfs::tree::Rootfs;

/// The file system is padded to whole blocks of the device that it is mounted from.
const DEVICE_BLOCK_BYTES: u64 = 4096;

/// What the SIF around a finished file system must know about it.
pub struct FileSystem {
    /// Its size, including the padding.
    pub size: u64,
    /// A hash that stands for all its bytes.
    pub fingerprint: Fingerprint,
}

/// Appends the tables in the order that the kernel checks, then writes the superblock.
pub fn write_tables(
    destination: &Destination,
    rootfs: &Rootfs,
    data: &DataLayout,
    locations: &Locations,
    mod_time: u32,
) -> Result<FileSystem> {
    let tree = tree::encode(rootfs, data, locations, destination.compression)?;
    let mut writer = TableWriter {
        destination,
        end: data.end,
        hasher: Hasher::new(),
    };
    writer.hasher.update(&data.fingerprint());
    let inode_table = writer.append(&tree.inodes.finish().bytes)?;
    let dir_table = writer.append(&tree.directories.finish().bytes)?;
    let frag_table = writer.append_lookup_table(data.fragment_table().as_bytes(), &[])?;
    let id_table = writer.append_lookup_table(tree.ids.ids.as_bytes(), &[])?;
    let mut flags = FLAG_DEDUPLICATED;
    let mut xattr_table = NO_TABLE;
    if tree.xattrs.sets.is_empty() {
        flags |= FLAG_NO_XATTRS;
    } else {
        xattr_table = writer.append_xattr_table(tree.xattrs)?;
    }
    let bytes_used = writer.end;
    let size = bytes_used.next_multiple_of(DEVICE_BLOCK_BYTES);
    writer.append(&vec![0; (size - bytes_used) as usize])?;

    let superblock = Superblock {
        magic: *MAGIC,
        inode_count: tree.inode_count.into(),
        mod_time: mod_time.into(),
        block_size: (BLOCK_BYTES as u32).into(),
        frag_count: (data.fragments.len() as u32).into(),
        compressor: compressor_id(destination.compression).into(),
        block_log: (BLOCK_BYTES.ilog2() as u16).into(),
        flags: flags.into(),
        id_count: (tree.ids.ids.len() as u16).into(),
        version_major: VERSION_MAJOR.into(),
        version_minor: 0.into(),
        root_inode: tree.root_inode.0.into(),
        bytes_used: bytes_used.into(),
        id_table: id_table.into(),
        xattr_table: xattr_table.into(),
        inode_table: inode_table.into(),
        dir_table: dir_table.into(),
        frag_table: frag_table.into(),
        export_table: NO_TABLE.into(),
    };
    destination.write(0, superblock.as_bytes())?;
    Ok(FileSystem {
        size,
        fingerprint: writer.hasher.finalize().into(),
    })
}

/// Appends to the file system and hashes what it appends. Each method returns the position that the superblock needs.
struct TableWriter<'a> {
    destination: &'a Destination,
    end: u64,
    hasher: Hasher,
}

impl TableWriter<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.end;
        self.destination.write(start, bytes)?;
        self.hasher.update(bytes);
        self.end += bytes.len() as u64;
        Ok(start)
    }

    /// Appends a lookup table: its records in metadata blocks, then `header`, then the position of each block.
    /// Returns the position of the header.
    fn append_lookup_table(&mut self, records: &[u8], header: &[u8]) -> Result<u64> {
        let mut table = MetadataTable::new(self.destination.compression)?;
        table.add(records);
        let blocks = table.finish();
        let first_block = self.append(&blocks.bytes)?;

        let mut header_and_positions = header.to_vec();
        for start in blocks.starts {
            header_and_positions.extend((first_block + start).to_le_bytes());
        }
        self.append(&header_and_positions)
    }

    fn append_xattr_table(&mut self, xattrs: XattrTable) -> Result<u64> {
        let kv_start = self.append(&xattrs.keys_and_values.finish().bytes)?;
        let header = XattrTableHeader {
            kv_start: kv_start.into(),
            count: (xattrs.sets.len() as u32).into(),
            unused: 0.into(),
        };
        self.append_lookup_table(xattrs.sets.as_bytes(), header.as_bytes())
    }
}
