//! Writes a SquashFS 4. File data comes first and names last, so the tree need not be known while data is written.

mod appender;
mod codec;
pub mod destination;
mod metadata;
pub mod packer;
mod pool;
pub mod stored;
pub mod tree;

use sha2::{Digest, Sha256};

use crate::common::error::Result;
use crate::formats::squashfs::layout::{BLOCK_BYTES, MAGIC};
use crate::image::rootfs::tree::Rootfs;
use crate::model::output::SifCompression;
use destination::Destination;
use metadata::Table;
use stored::{Data, Fingerprint, StoredById};

const HAS_NO_DUPLICATES: u16 = 0x40;
const HAS_NO_XATTRS: u16 = 0x200;
const NO_TABLE: u64 = u64::MAX;

/// The finished file system.
pub struct Written {
    /// With its padding.
    pub size: u64,
    /// Stands for all its bytes.
    pub fingerprint: Fingerprint,
}

/// Appends the tables in the order that the kernel checks, then writes the superblock.
pub fn write_tables(
    target: &Destination,
    rootfs: &Rootfs,
    data: &Data,
    stored: &StoredById,
    time: u32,
) -> Result<Written> {
    let tree = tree::encode(rootfs, data, stored, target.compression)?;
    let mut end = data.end;
    let mut hasher = Sha256::new_with_prefix(data.fingerprint);
    let mut append = |bytes: &[u8]| -> Result<u64> {
        target.write(end, bytes)?;
        hasher.update(bytes);
        end += bytes.len() as u64;
        Ok(end - bytes.len() as u64)
    };
    let inode_table = append(&tree.inodes.finish().0)?;
    let directory_table = append(&tree.directories.finish().0)?;
    // A look-up table is its blocks, then perhaps a header, then the place of each block.
    let look_up = |append: &mut dyn FnMut(&[u8]) -> Result<u64>, rows: &[u8], header: &[u8]| {
        let mut table = Table::new(target.compression)?;
        table.add(rows);
        let (blocks, starts) = table.finish();
        let first = append(&blocks)?;
        append(
            &[
                header,
                &starts
                    .iter()
                    .flat_map(|start| (first + start).to_le_bytes())
                    .collect::<Vec<_>>(),
            ]
            .concat(),
        )
    };
    let fragments: Vec<u8> = data
        .fragments
        .iter()
        .flat_map(|&(start, size)| [start, size.into()])
        .flat_map(u64::to_le_bytes)
        .collect();
    let fragment_table = look_up(&mut append, &fragments, &[])?;
    let id_table = look_up(
        &mut append,
        &tree
            .ids
            .iter()
            .flat_map(|id| id.to_le_bytes())
            .collect::<Vec<_>>(),
        &[],
    )?;
    let (mut flags, mut xattr_table) = (HAS_NO_DUPLICATES | HAS_NO_XATTRS, NO_TABLE);
    if !tree.xattr_rows.is_empty() {
        let header = [
            append(&tree.xattrs.finish().0)?,
            tree.xattr_rows.len() as u64 / 16,
        ]
        .map(u64::to_le_bytes)
        .concat();
        (flags, xattr_table) = (
            HAS_NO_DUPLICATES,
            look_up(&mut append, &tree.xattr_rows, &header)?,
        );
    }
    let used = append(&[])?;
    let size = used.next_multiple_of(4096);
    append(&vec![0; (size - used) as usize])?;
    let compressor = if target.compression == SifCompression::Zstd {
        6
    } else {
        1
    };
    let superblock = [
        MAGIC.to_vec(),
        [
            tree.inode_count,
            time,
            BLOCK_BYTES as u32,
            data.fragments.len() as u32,
        ]
        .map(u32::to_le_bytes)
        .concat(),
        [
            compressor,
            BLOCK_BYTES.ilog2() as u16,
            flags,
            tree.ids.len() as u16,
            4,
            0,
        ]
        .map(u16::to_le_bytes)
        .concat(),
        [
            tree.root,
            used,
            id_table,
            xattr_table,
            inode_table,
            directory_table,
            fragment_table,
            NO_TABLE,
        ]
        .map(u64::to_le_bytes)
        .concat(),
    ];
    target.write(0, &superblock.concat())?;
    Ok(Written {
        size,
        fingerprint: hasher.finalize().into(),
    })
}
