//! One block of file data, both as it is stored and as it reads.

use std::cell::RefCell;
use std::sync::Arc;

use super::decompress::Decompressor;
use super::layout::DATA_UNCOMPRESSED;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};

/// A block of a large file, or a fragment block. A writer that has the same bytes to store can copy it.
pub struct DataBlock {
    pub plain: Vec<u8>,
    /// The stored bytes, or `None` for a block that is stored uncompressed.
    pub compressed: Option<Vec<u8>>,
    /// The file system's compressor, by its id.
    pub compressor: u16,
    /// The file system's block size.
    pub block_size: usize,
}

/// The block that a walk's most recent bytes came from. It stays `None` unless a SquashFS is walked.
pub type CurrentBlock = RefCell<Option<Arc<DataBlock>>>;

/// Reads the data blocks of one file system. Each thread has its own.
pub struct BlockReader {
    file_system: Blob,
    decompressor: Decompressor,
    compressor: u16,
    block_size: usize,
}

impl BlockReader {
    pub fn new(file_system: Blob, compressor: u16, block_size: usize) -> Result<Self> {
        Ok(Self {
            file_system,
            decompressor: Decompressor::with_id(compressor)?,
            compressor,
            block_size,
        })
    }

    /// Reads and decompresses the block at `position`. `size` is as an inode or fragment entry lists it, with its flag.
    pub fn read(&mut self, position: u64, size: u32) -> Result<DataBlock> {
        let length = stored_length(size) as usize;
        if length > self.block_size {
            bail!("its SquashFS has a block larger than the block size");
        }
        let stored = self.file_system.bytes_at(position, length)?;
        let (plain, compressed) = if size & DATA_UNCOMPRESSED == 0 {
            (
                self.decompressor.decompress(&stored, self.block_size)?,
                Some(stored),
            )
        } else {
            (stored, None)
        };
        Ok(DataBlock {
            plain,
            compressed,
            compressor: self.compressor,
            block_size: self.block_size,
        })
    }
}

/// Returns how many bytes a block takes, by removing the flag from its listed size.
pub fn stored_length(size: u32) -> u64 {
    u64::from(size & !DATA_UNCOMPRESSED)
}
