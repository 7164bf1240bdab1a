//! A run of metadata blocks: 8 KiB each, compressed one by one.

use super::codec::Compressor;
use crate::common::error::Result;
use crate::formats::squashfs::layout::{METADATA_BLOCK, METADATA_IS_PLAIN};
use crate::model::output::SifCompression;

pub struct Table {
    compressor: Compressor,
    blocks: Vec<u8>,
    starts: Vec<u64>,
    pending: Vec<u8>,
}

impl Table {
    pub fn new(compression: SifCompression) -> Result<Self> {
        Ok(Self {
            compressor: Compressor::new(compression)?,
            blocks: Vec::new(),
            starts: Vec::new(),
            pending: Vec::new(),
        })
    }

    /// Where the next byte goes: the place of its block, then 16 bits of offset.
    pub fn reference(&self) -> u64 {
        (self.blocks.len() as u64) << 16 | self.pending.len() as u64
    }

    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let taken;
            (taken, bytes) = bytes.split_at(bytes.len().min(METADATA_BLOCK - self.pending.len()));
            self.pending.extend(taken);
            if self.pending.len() == METADATA_BLOCK {
                self.close_block();
            }
        }
    }

    fn close_block(&mut self) {
        let packed = self.compressor.compress(&self.pending);
        let (bytes, flag) = packed
            .as_ref()
            .map_or((&self.pending, METADATA_IS_PLAIN), |packed| (packed, 0));
        self.starts.push(self.blocks.len() as u64);
        self.blocks.extend(
            (bytes.len() as u16 | flag)
                .to_le_bytes()
                .iter()
                .chain(bytes),
        );
        self.pending.clear();
    }

    /// The blocks, and where each starts.
    pub fn finish(mut self) -> (Vec<u8>, Vec<u64>) {
        if !self.pending.is_empty() {
            self.close_block();
        }
        (self.blocks, self.starts)
    }
}
