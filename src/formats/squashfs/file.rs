//! Reads the bytes of one file in a SquashFS.

use std::io::{self, Read};
use std::ops::Range;
use std::rc::Rc;

use zerocopy::little_endian::U32;

use super::inode::FileData;
use super::layout::{DATA_UNCOMPRESSED, NO_INDEX, SPARSE_BLOCK};
use super::volume::Volume;
use crate::common::error::{Result, bail};

/// A file as a stream, with one block in memory at a time.
pub struct FileReader<'a, 'v> {
    volume: &'a mut Volume<'v>,
    block: Rc<Vec<u8>>,
    /// The part of `block` that is still to be read.
    unread: Range<usize>,
    /// What is left of the file after `block`.
    rest: FileData,
}

impl<'a, 'v> FileReader<'a, 'v> {
    pub fn new(volume: &'a mut Volume<'v>, data: FileData) -> Self {
        Self {
            volume,
            block: Rc::default(),
            unread: 0..0,
            rest: data,
        }
    }

    fn load_next_block(&mut self) -> Result<()> {
        let block_size = self.volume.block_size();
        let length = self.rest.size.min(block_size as u64) as usize;
        let mut start = 0;
        if length < block_size && self.rest.fragment_index != NO_INDEX {
            self.block = self.volume.fragment_block(self.rest.fragment_index)?;
            start = self.rest.fragment_offset;
        } else {
            self.block = Rc::new(self.next_data_block(length)?);
        }
        if start + length > self.block.len() {
            bail!("a block of file data is shorter than its file says");
        }
        self.rest.size -= length as u64;
        self.unread = start..start + length;
        Ok(())
    }

    fn next_data_block(&mut self, length: usize) -> Result<Vec<u8>> {
        let size = self.volume.read::<U32>(&mut self.rest.block_sizes)?.get();
        if size == SPARSE_BLOCK {
            return Ok(vec![0; length]);
        }
        let block = self.volume.data_block(self.rest.blocks_start, size)?;
        self.rest.blocks_start += u64::from(size & !DATA_UNCOMPRESSED);
        Ok(block)
    }
}

impl Read for FileReader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.rest.size > 0 {
            self.load_next_block().map_err(io::Error::other)?;
        }
        let length = (&self.block[self.unread.clone()]).read(buffer)?;
        self.unread.start += length;
        Ok(length)
    }
}
