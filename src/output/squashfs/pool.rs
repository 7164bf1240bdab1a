//! Turns blocks into their stored form on several threads: by copying where that is possible, else by compressing.

use std::sync::Arc;

use libdeflater::crc32;

use super::codec::{Compressor, compressor_id};
use super::old_blocks::OldBlocks;
use crate::common::error::Result;
use crate::common::workers::{Pending, Workers};
use crate::formats::squashfs::block::DataBlock;
use crate::formats::squashfs::decompress::Decompressor;
use crate::formats::squashfs::layout::{BLOCK_BYTES, DATA_UNCOMPRESSED};
use crate::model::output::SifCompression;

const MOST_WORKERS: usize = 64;
/// The most blocks on their way to the file, which bounds the memory.
const MOST_QUEUED: usize = 192;
const QUEUED_PER_WORKER: usize = 8;
const QUEUED_BESIDES: usize = 32;

/// A block as it is stored.
pub struct Packed {
    pub bytes: Vec<u8>,
    /// The length of `bytes`, with the flag for a block that did not shrink.
    pub size: u32,
    /// The checksums for the block index.
    /// Only a block that this compressor made has them, since no other block may stand in for compressing.
    pub checksums: Option<Checksums>,
    pub is_copied: bool,
}

/// What the index of blocks says about one.
#[derive(Clone, Copy)]
pub struct Checksums {
    pub plain: u32,
    pub stored: u32,
}

/// The SIFs that blocks can come from.
#[derive(Clone, Default)]
pub struct EarlierSifs {
    /// The input's own index. It tells which of the blocks that are copied from the input are this compressor's.
    pub input: Option<Arc<OldBlocks>>,
    pub reused: Option<Arc<OldBlocks>>,
}

/// Workers finish blocks in any order. Each caller keeps its `Pending` blocks in the order that it needs.
pub struct Pool {
    workers: Workers<Worker>,
    compression: SifCompression,
    /// How many blocks may wait, so that no worker is idle while the oldest block is awaited.
    pub queue_length: usize,
}

impl Pool {
    pub fn start(compression: SifCompression, earlier: &EarlierSifs, jobs: usize) -> Result<Self> {
        let threads = jobs.min(MOST_WORKERS);
        let make_worker = || {
            Ok(Worker {
                compressor: Compressor::new(compression)?,
                decompressor: Decompressor::with_id(compressor_id(compression))?,
                earlier: earlier.clone(),
            })
        };
        Ok(Self {
            workers: Workers::start(threads, make_worker)?,
            compression,
            queue_length: (QUEUED_PER_WORKER * threads + QUEUED_BESIDES).min(MOST_QUEUED),
        })
    }

    /// Whether a block of the input is stored in a way that suits the output.
    pub fn can_copy(&self, block: &DataBlock) -> bool {
        block.compressor == compressor_id(self.compression) && block.block_size == BLOCK_BYTES
    }

    /// Queues a block to be packed.
    /// If `origin`, a block that can be copied, holds exactly these bytes, it is copied instead of compressed.
    pub fn pack(&mut self, plain: &[u8], origin: Option<&Arc<DataBlock>>) -> Pending<Packed> {
        if let Some(origin) = origin
            && origin.plain == plain
        {
            let origin = origin.clone();
            return self.workers.run(move |worker| worker.copy(&origin));
        }
        let plain = plain.to_vec();
        self.workers.run(move |worker| worker.pack(&plain))
    }
}

/// What one thread keeps from block to block.
struct Worker {
    compressor: Compressor,
    decompressor: Decompressor,
    earlier: EarlierSifs,
}

impl Worker {
    /// Copies a block of the input. It gets checksums only if the input's own index lists it.
    fn copy(&mut self, block: &DataBlock) -> Packed {
        // The input may have been made without compression.
        let Some(stored) = &block.compressed else {
            return self.pack(&block.plain);
        };
        let mut packed = compressed_block(stored.clone(), None, true);
        if let Some(input) = &self.earlier.input {
            let checksums = Checksums {
                plain: crc32(&block.plain),
                stored: crc32(stored),
            };
            if input.lists(checksums.plain, checksums.stored) {
                packed.checksums = Some(checksums);
            }
        }
        packed
    }

    /// Takes an equal block from the reused SIF, or else compresses the bytes.
    /// A block that does not shrink is stored as it is.
    fn pack(&mut self, plain: &[u8]) -> Packed {
        let plain_crc = crc32(plain);
        if let Some(old) = &self.earlier.reused
            && let Some(stored) = old.find(plain, plain_crc, &mut self.decompressor)
        {
            return compressed_block(stored, Some(plain_crc), true);
        }
        match self.compressor.compress(plain) {
            Some(stored) => compressed_block(stored, Some(plain_crc), false),
            None => Packed {
                size: plain.len() as u32 | DATA_UNCOMPRESSED,
                bytes: plain.to_vec(),
                checksums: None,
                is_copied: false,
            },
        }
    }
}

fn compressed_block(bytes: Vec<u8>, plain_crc: Option<u32>, is_copied: bool) -> Packed {
    Packed {
        size: bytes.len() as u32,
        checksums: plain_crc.map(|plain| Checksums {
            plain,
            stored: crc32(&bytes),
        }),
        bytes,
        is_copied,
    }
}
