//! File data: larger files are cut into blocks, and smaller ones share fragment blocks.
//!
//! Every decision is made in the order of the files, so the bytes do not depend on the number of threads.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::appender::{Appender, Item, stopped};
use super::destination::Destination;
use super::pool::{Pool, queue_length};
use super::stored::{Data, Fingerprint, Stored};
use crate::common::blob::is_all_zeros;
use crate::common::error::{Error, Result};
use crate::formats::squashfs::layout::BLOCK_BYTES;

/// Takes files block by block, and says where each will be found.
pub struct Packer {
    /// Nothing once it has failed or finished.
    appender: Option<Appender>,
    pool: Pool,
    failure: Option<Error>,
    file_size: u64,
    remaining: u64,
    large_files: u32,
    small_files: HashMap<Fingerprint, Stored>,
    fragment: Vec<u8>,
    fragments: u32,
}

impl Packer {
    pub fn start(target: &Destination, jobs: usize) -> Result<Self> {
        Ok(Self {
            appender: Some(Appender::start(target, queue_length(jobs))),
            pool: Pool::start(target.compression, jobs)?,
            failure: None,
            file_size: 0,
            remaining: 0,
            large_files: 0,
            small_files: HashMap::new(),
            fragment: Vec::with_capacity(BLOCK_BYTES),
            fragments: 0,
        })
    }

    pub fn begin_file(&mut self, size: u64) {
        self.file_size = size;
        self.remaining = size;
    }

    /// Takes whole blocks, and a shorter last one. Returns the file's place once it is complete.
    pub fn add_block(&mut self, block: &[u8]) -> Result<Option<Stored>> {
        if self.file_size < BLOCK_BYTES as u64 {
            return self.add_small_file(block).map(Some);
        }
        let item = if is_all_zeros(block) {
            Item::Hole
        } else {
            Item::Block(self.pool.compress(block.to_vec()))
        };
        self.append(item)?;
        self.remaining = self.remaining.saturating_sub(block.len() as u64);
        if self.remaining > 0 {
            return Ok(None);
        }
        self.append(Item::EndOfFile)?;
        self.large_files += 1;
        Ok(Some(Stored::Blocks(self.large_files - 1)))
    }

    fn add_small_file(&mut self, bytes: &[u8]) -> Result<Stored> {
        let fingerprint = Sha256::digest(bytes).into();
        if let Some(&known) = self.small_files.get(&fingerprint) {
            return Ok(known);
        }
        if self.fragment.len() + bytes.len() > BLOCK_BYTES {
            self.close_fragment()?;
        }
        let stored = Stored::Fragment {
            index: self.fragments,
            offset: self.fragment.len() as u32,
        };
        self.fragment.extend(bytes);
        self.small_files.insert(fingerprint, stored);
        Ok(stored)
    }

    fn close_fragment(&mut self) -> Result<()> {
        let block = std::mem::replace(&mut self.fragment, Vec::with_capacity(BLOCK_BYTES));
        self.fragments += 1;
        let pending = self.pool.compress(block);
        self.append(Item::Fragment(pending))
    }

    fn append(&mut self, item: Item) -> Result<()> {
        let Err(error) = self.appender.as_mut().ok_or_else(stopped)?.append(item) else {
            return Ok(());
        };
        let cause = self.finish_appending().err().unwrap_or(error);
        self.failure = Some(cause.clone());
        Err(cause)
    }

    fn finish_appending(&mut self) -> Result<Data> {
        self.appender.take().ok_or_else(stopped)?.finish()
    }

    /// Why writing stopped, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    pub fn finish(mut self) -> Result<Data> {
        if !self.fragment.is_empty() {
            self.close_fragment()?;
        }
        Ok(Data {
            small_contents: self.small_files.len(),
            ..self.finish_appending()?
        })
    }
}

impl Drop for Packer {
    /// Waits for the thread, so that nothing is written after the file is gone.
    fn drop(&mut self) {
        let _ = self.finish_appending();
    }
}
