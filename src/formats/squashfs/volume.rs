//! The superblock, blocks and lookup tables of a SquashFS.

use std::collections::HashMap;
use std::rc::Rc;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::block::BlockReader;
use super::decompress::Decompressor;
use super::layout::{
    FragmentEntry, MAGIC, METADATA_BLOCK_BYTES, METADATA_UNCOMPRESSED, MetadataRef, Superblock,
    VERSION_MAJOR,
};
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::limits;

const CACHED_METADATA_BLOCKS: usize = 2048;

/// A place in a run of metadata blocks. Reading moves it on, from one block into the next.
#[derive(Clone, Copy)]
pub struct Cursor {
    /// The position of the block in the file system.
    block: u64,
    offset: usize,
}

impl Cursor {
    /// Makes a cursor at `reference`, in the table that starts at the position `table`.
    pub fn at(table: u64, reference: MetadataRef) -> Self {
        Self {
            block: table.saturating_add(reference.block()),
            offset: reference.offset().into(),
        }
    }
}

/// A metadata block after decompression.
#[derive(Clone)]
struct MetadataBlock {
    bytes: Rc<Vec<u8>>,
    /// The position of the block that follows it.
    next: u64,
}

/// An open SquashFS. It keeps recent metadata blocks, because neighbouring inodes share them.
pub struct Volume {
    blob: Blob,
    decompressor: Decompressor,
    pub superblock: Superblock,
    /// The cached metadata blocks, by their position.
    metadata_blocks: HashMap<u64, MetadataBlock>,
    /// The cached owners and groups, by their index in the id table.
    ids: HashMap<u16, u32>,
    /// The fragment entry that was read last, with its index in the fragment table.
    last_fragment: Option<(u32, FragmentEntry)>,
}

impl Volume {
    pub fn open(blob: &Blob) -> Result<Self> {
        let superblock = read_superblock(blob)?;
        Ok(Self {
            blob: blob.clone(),
            decompressor: Decompressor::with_id(superblock.compressor.get())?,
            superblock,
            metadata_blocks: HashMap::new(),
            ids: HashMap::new(),
            last_fragment: None,
        })
    }

    pub fn block_size(&self) -> usize {
        self.superblock.block_size.get() as usize
    }

    /// Reads a record that is stored as it is, outside any metadata block.
    pub fn read_at<T: FromBytes + IntoBytes>(&self, position: u64) -> Result<T> {
        let bytes = self.blob.bytes_at(position, size_of::<T>())?;
        let mut record = T::new_zeroed();
        record.as_mut_bytes().copy_from_slice(&bytes);
        Ok(record)
    }

    /// Reads a record from metadata blocks.
    pub fn read<T: FromBytes + IntoBytes>(&mut self, cursor: &mut Cursor) -> Result<T> {
        let mut record = T::new_zeroed();
        self.read_exact(cursor, record.as_mut_bytes())?;
        Ok(record)
    }

    /// Reads a name or value from metadata blocks.
    pub fn read_bytes(&mut self, cursor: &mut Cursor, length: usize) -> Result<Vec<u8>> {
        if length as u64 > limits::MIB {
            bail!("its SquashFS has a name or value of {length} bytes");
        }
        let mut bytes = vec![0; length];
        self.read_exact(cursor, &mut bytes)?;
        Ok(bytes)
    }

    fn read_exact(&mut self, cursor: &mut Cursor, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let block = self.metadata_block(cursor.block)?;
            let Some(available) = block.bytes.get(cursor.offset..) else {
                bail!("its SquashFS points outside a block")
            };
            let length = available.len().min(buffer.len());
            buffer[..length].copy_from_slice(&available[..length]);
            buffer = &mut buffer[length..];
            cursor.offset += length;
            if cursor.offset == block.bytes.len() {
                cursor.block = block.next;
                cursor.offset = 0;
            }
        }
        Ok(())
    }

    /// Returns the metadata block at this position, from the cache if it is there.
    fn metadata_block(&mut self, position: u64) -> Result<MetadataBlock> {
        if let Some(block) = self.metadata_blocks.get(&position) {
            return Ok(block.clone());
        }
        let block = self.read_metadata_block(position)?;
        if self.metadata_blocks.len() == CACHED_METADATA_BLOCKS {
            self.metadata_blocks.clear();
        }
        self.metadata_blocks.insert(position, block.clone());
        Ok(block)
    }

    fn read_metadata_block(&mut self, position: u64) -> Result<MetadataBlock> {
        let header = self.read_at::<U16>(position)?.get();
        let start = position + size_of::<U16>() as u64;
        let length = header & !METADATA_UNCOMPRESSED;
        let mut bytes = self.blob.bytes_at(start, length.into())?;
        if header & METADATA_UNCOMPRESSED == 0 {
            bytes = self.decompressor.decompress(&bytes, METADATA_BLOCK_BYTES)?;
        }
        if bytes.is_empty() {
            bail!("its SquashFS has an empty metadata block");
        }
        Ok(MetadataBlock {
            bytes: Rc::new(bytes),
            next: start + u64::from(length),
        })
    }

    /// Reads one record of a lookup table. At `table` are the positions of the metadata blocks that hold the records.
    pub fn look_up<T: FromBytes + IntoBytes>(&mut self, table: u64, index: u32) -> Result<T> {
        let bytes_before = u64::from(index) * size_of::<T>() as u64;
        let blocks_before = bytes_before / METADATA_BLOCK_BYTES as u64;
        let listed_at = table.saturating_add(blocks_before * size_of::<U64>() as u64);
        let mut cursor = Cursor {
            block: self.read_at::<U64>(listed_at)?.get(),
            offset: (bytes_before % METADATA_BLOCK_BYTES as u64) as usize,
        };
        self.read(&mut cursor)
    }

    /// Looks up the owner or group that an inode names by this index.
    pub fn id(&mut self, index: u16) -> Result<u32> {
        if let Some(&id) = self.ids.get(&index) {
            return Ok(id);
        }
        let id: U32 = self.look_up(self.superblock.id_table.get(), index.into())?;
        self.ids.insert(index, id.get());
        Ok(id.get())
    }

    pub fn block_reader(&self) -> Result<BlockReader> {
        BlockReader::new(
            self.blob.clone(),
            self.superblock.compressor.get(),
            self.block_size(),
        )
    }

    /// Looks up the position and size of a fragment block.
    pub fn fragment(&mut self, index: u32) -> Result<FragmentEntry> {
        if let Some((last_index, entry)) = self.last_fragment
            && last_index == index
        {
            return Ok(entry);
        }
        let entry = self.look_up(self.superblock.frag_table.get(), index)?;
        self.last_fragment = Some((index, entry));
        Ok(entry)
    }
}

fn read_superblock(blob: &Blob) -> Result<Superblock> {
    let head = blob.head(size_of::<Superblock>())?;
    let superblock = match Superblock::read_from_bytes(&head) {
        Ok(found) if found.magic == *MAGIC && found.version_major == VERSION_MAJOR => found,
        _ => bail!("it is not a SquashFS of version 4"),
    };
    if superblock.bytes_used.get() > blob.size {
        bail!("its SquashFS is truncated");
    }
    let block_size = u64::from(superblock.block_size.get());
    if !block_size.is_power_of_two() || !(4 * limits::KIB..=limits::MIB).contains(&block_size) {
        bail!("its SquashFS has the impossible block size {block_size}");
    }
    Ok(superblock)
}
