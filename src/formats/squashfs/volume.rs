//! The superblock, blocks and look-up tables of a SquashFS.

use std::collections::HashMap;
use std::rc::Rc;

use super::decompress::Codec;
use super::layout::{
    DATA_IS_PLAIN, MAGIC, METADATA_BLOCK, METADATA_IS_PLAIN, NO_INDEX, XATTR_PREFIXES,
};
use crate::common::blob::{Blob, little_endian};
use crate::common::error::{Result, bail};
use crate::common::limits;
use crate::common::resources::{Event, Progress};
use crate::formats::entry::Xattrs;

const CACHED_METADATA_BLOCKS: usize = 2048;

/// A place in a run of metadata blocks.
#[derive(Clone, Copy)]
pub struct Cursor {
    block: u64,
    offset: usize,
}

impl Cursor {
    /// A reference holds a block's place within its table, then 16 bits of offset.
    pub fn at(table: u64, reference: u64) -> Self {
        Self {
            block: table.saturating_add(reference >> 16),
            offset: (reference & 0xffff) as usize,
        }
    }
}

pub struct Volume<'a> {
    blob: &'a Blob,
    progress: &'a Progress,
    codec: Codec,
    pub block_size: usize,
    pub root: u64,
    pub inode_table: u64,
    pub directory_table: u64,
    id_table: u64,
    xattr_table: u64,
    fragment_table: u64,
    /// Each block's bytes, and where the next block starts.
    metadata: HashMap<u64, (Rc<Vec<u8>>, u64)>,
    ids: HashMap<u64, u32>,
    last_fragment: Option<(u32, Rc<Vec<u8>>)>,
}

impl<'a> Volume<'a> {
    pub fn open(blob: &'a Blob, progress: &'a Progress) -> Result<Self> {
        let superblock = blob.head(96)?;
        let field = |offset, width| little_endian(&superblock, offset, width).unwrap_or(0);
        if superblock.len() < 96 || !superblock.starts_with(MAGIC) || field(28, 2) != 4 {
            bail!("it is not a SquashFS of version 4");
        }
        if field(40, 8) > blob.size {
            bail!("its SquashFS is truncated");
        }
        let block_size = field(12, 4);
        if !block_size.is_power_of_two() || !(4 * limits::KIB..=limits::MIB).contains(&block_size) {
            bail!("its SquashFS has the impossible block size {block_size}");
        }
        Ok(Self {
            blob,
            progress,
            codec: Codec::with_id(field(20, 2))?,
            block_size: block_size as usize,
            root: field(32, 8),
            id_table: field(48, 8),
            xattr_table: field(56, 8),
            inode_table: field(64, 8),
            directory_table: field(72, 8),
            fragment_table: field(80, 8),
            metadata: HashMap::new(),
            ids: HashMap::new(),
            last_fragment: None,
        })
    }

    fn number_at(&self, offset: u64, width: usize) -> Result<u64> {
        Ok(little_endian(&self.blob.bytes_at(offset, width)?, 0, width).unwrap_or(0))
    }

    fn metadata_block(&mut self, start: u64) -> Result<(Rc<Vec<u8>>, u64)> {
        if let Some(known) = self.metadata.get(&start) {
            return Ok(known.clone());
        }
        let header = self.number_at(start, 2)? as u16;
        let mut bytes = self
            .blob
            .bytes_at(start + 2, usize::from(header & !METADATA_IS_PLAIN))?;
        let next = start + 2 + bytes.len() as u64;
        if header & METADATA_IS_PLAIN == 0 {
            bytes = self.codec.decompress(&bytes, METADATA_BLOCK)?;
        }
        if bytes.is_empty() {
            bail!("its SquashFS has an empty metadata block");
        }
        if self.metadata.len() == CACHED_METADATA_BLOCKS {
            self.metadata.clear();
        }
        Ok(self
            .metadata
            .entry(start)
            .or_insert((Rc::new(bytes), next))
            .clone())
    }

    pub fn bytes(&mut self, cursor: &mut Cursor, length: usize) -> Result<Vec<u8>> {
        if length as u64 > limits::MIB {
            bail!("its SquashFS has a name or value of {length} bytes");
        }
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let (block, next) = self.metadata_block(cursor.block)?;
            let Some(available) = block.get(cursor.offset..) else {
                bail!("its SquashFS points outside a block")
            };
            let taken = available.len().min(length - bytes.len());
            bytes.extend(&available[..taken]);
            cursor.offset += taken;
            if cursor.offset == block.len() {
                *cursor = Cursor {
                    block: next,
                    offset: 0,
                };
            }
        }
        Ok(bytes)
    }

    /// Consecutive numbers of the given widths.
    pub fn numbers<const N: usize>(
        &mut self,
        cursor: &mut Cursor,
        widths: [usize; N],
    ) -> Result<[u64; N]> {
        let bytes = self.bytes(cursor, widths.iter().sum())?;
        let mut offset = 0;
        Ok(widths.map(|width| {
            offset += width;
            little_endian(&bytes, offset - width, width).unwrap_or(0)
        }))
    }

    /// Look-up tables are lists of block places; the blocks hold rows of one size.
    fn row(&self, table: u64, index: u64, row_bytes: u64) -> Result<Cursor> {
        let (block, offset) = (
            index * row_bytes / METADATA_BLOCK as u64,
            index * row_bytes % METADATA_BLOCK as u64,
        );
        Ok(Cursor {
            block: self.number_at(table.saturating_add(block * 8), 8)?,
            offset: offset as usize,
        })
    }

    pub fn id(&mut self, index: u64) -> Result<u32> {
        if let Some(&id) = self.ids.get(&index) {
            return Ok(id);
        }
        let [id] = self.numbers(&mut self.row(self.id_table, index, 4)?, [4])?;
        Ok(*self.ids.entry(index).or_insert(id as u32))
    }

    pub fn data_block(&mut self, start: u64, stored: u32) -> Result<Vec<u8>> {
        let length = (stored & !DATA_IS_PLAIN) as usize;
        if length > self.block_size {
            bail!("its SquashFS has a block larger than the block size");
        }
        let bytes = self.blob.bytes_at(start, length)?;
        self.progress.tell(Event::Advance(length as u64));
        if stored & DATA_IS_PLAIN == 0 {
            self.codec.decompress(&bytes, self.block_size)
        } else {
            Ok(bytes)
        }
    }

    pub fn fragment(&mut self, index: u32) -> Result<Rc<Vec<u8>>> {
        if let Some((_, block)) = self
            .last_fragment
            .as_ref()
            .filter(|(last, _)| *last == index)
        {
            return Ok(block.clone());
        }
        let [start, stored] = self.numbers(
            &mut self.row(self.fragment_table, index.into(), 16)?,
            [8, 4],
        )?;
        let block = Rc::new(self.data_block(start, stored as u32)?);
        self.last_fragment = Some((index, block.clone()));
        Ok(block)
    }

    pub fn xattrs(&mut self, index: u64) -> Result<Xattrs> {
        const VALUE_IS_ELSEWHERE: u64 = 0x100;
        if index == u64::from(NO_INDEX) || self.xattr_table == u64::MAX {
            return Ok(Vec::new());
        }
        let pairs_start = self.number_at(self.xattr_table, 8)?;
        let [reference, count] =
            self.numbers(&mut self.row(self.xattr_table + 16, index, 16)?, [8, 4])?;
        let mut cursor = Cursor::at(pairs_start, reference);
        let (mut xattrs, mut total) = (Vec::new(), 0);
        for _ in 0..count {
            let [kind, name_length] = self.numbers(&mut cursor, [2, 2])?;
            let Some(prefix) = XATTR_PREFIXES.get((kind & 0xff) as usize) else {
                bail!("an xattr has an unknown prefix")
            };
            let name = [
                prefix.as_bytes(),
                &self.bytes(&mut cursor, name_length as usize)?,
            ]
            .concat();
            let mut elsewhere;
            let mut value_at = &mut cursor;
            if kind & VALUE_IS_ELSEWHERE != 0 {
                elsewhere = Cursor::at(pairs_start, self.numbers(value_at, [4, 8])?[1]);
                value_at = &mut elsewhere;
            }
            let [length] = self.numbers(value_at, [4])?;
            total += name.len() as u64 + length;
            if total > limits::MIB {
                bail!("a file has more than the limit of 1 MiB of xattrs");
            }
            xattrs.push((name, self.bytes(value_at, length as usize)?));
        }
        Ok(xattrs)
    }
}
