//! A run of metadata blocks: 8 KiB each, compressed one by one.

use super::codec::Compressor;
use crate::common::error::Result;
use crate::formats::squashfs::layout::{METADATA_BLOCK_BYTES, METADATA_UNCOMPRESSED, MetadataRef};
use crate::model::output::SifCompression;

/// A table that grows in memory. Blocks are compressed as they fill, because a reference needs their stored sizes.
pub struct MetadataTable {
    compressor: Compressor,
    closed: MetadataBlocks,
    open_block: Vec<u8>,
}

/// Metadata blocks as they are stored.
#[derive(Default)]
pub struct MetadataBlocks {
    pub bytes: Vec<u8>,
    /// Where each block starts in `bytes`.
    pub starts: Vec<u64>,
}

impl MetadataTable {
    pub fn new(compression: SifCompression) -> Result<Self> {
        Ok(Self {
            compressor: Compressor::new(compression)?,
            closed: MetadataBlocks::default(),
            open_block: Vec::new(),
        })
    }

    /// Returns the reference at which the next byte goes.
    pub fn end(&self) -> MetadataRef {
        MetadataRef::new(self.closed.bytes.len() as u64, self.open_block.len() as u16)
    }

    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = METADATA_BLOCK_BYTES - self.open_block.len();
            let (fitting, rest) = bytes.split_at(bytes.len().min(room));
            self.open_block.extend(fitting);
            if self.open_block.len() == METADATA_BLOCK_BYTES {
                self.close_block();
            }
            bytes = rest;
        }
    }

    fn close_block(&mut self) {
        let compressed = self.compressor.compress(&self.open_block);
        let stored = compressed.as_ref().unwrap_or(&self.open_block);
        let mut header = stored.len() as u16;
        if compressed.is_none() {
            header |= METADATA_UNCOMPRESSED;
        }
        self.closed.starts.push(self.closed.bytes.len() as u64);
        self.closed.bytes.extend(header.to_le_bytes());
        self.closed.bytes.extend(stored);
        self.open_block.clear();
    }

    pub fn finish(mut self) -> MetadataBlocks {
        if !self.open_block.is_empty() {
            self.close_block();
        }
        self.closed
    }
}
