//! File data: larger files are cut into blocks, and smaller ones share fragment blocks.
//!
//! Every decision is made in the order of the files, so the bytes do not depend on the number of threads.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::appender::{Appender, Item, stopped};
use super::destination::Destination;
use super::location::{DataLayout, Fingerprint, Location};
use super::pool::{Pool, queue_length};
use crate::common::bytes::is_all_zeros;
use crate::common::error::{Error, Result};
use crate::formats::squashfs::layout::BLOCK_BYTES;

/// Takes files block by block, and says where each will be found.
pub struct Packer {
    /// Nothing once it has failed or finished.
    appender: Option<Appender>,
    pool: Pool,
    failure: Option<Error>,
    /// Of the file that is being added, as is `remaining_bytes`.
    file_size: u64,
    remaining_bytes: u64,
    large_file_count: u32,
    /// By their content, so that equal files are stored once.
    small_files: HashMap<Fingerprint, Location>,
    open_fragment: Vec<u8>,
    fragment_count: u32,
}

impl Packer {
    pub fn start(destination: &Destination, jobs: usize) -> Result<Self> {
        Ok(Self {
            appender: Some(Appender::start(destination, queue_length(jobs))),
            pool: Pool::start(destination.compression, jobs)?,
            failure: None,
            file_size: 0,
            remaining_bytes: 0,
            large_file_count: 0,
            small_files: HashMap::new(),
            open_fragment: Vec::with_capacity(BLOCK_BYTES),
            fragment_count: 0,
        })
    }

    pub fn begin_file(&mut self, size: u64) {
        self.file_size = size;
        self.remaining_bytes = size;
    }

    /// Takes whole blocks, and a shorter last one. Returns the file's location once it is complete.
    pub fn add_block(&mut self, block: &[u8]) -> Result<Option<Location>> {
        if self.file_size < BLOCK_BYTES as u64 {
            return self.add_small_file(block).map(Some);
        }
        let item = if is_all_zeros(block) {
            Item::Hole
        } else {
            Item::Block(self.pool.compress(block.to_vec()))
        };
        self.append(item)?;
        self.remaining_bytes = self.remaining_bytes.saturating_sub(block.len() as u64);
        if self.remaining_bytes > 0 {
            return Ok(None);
        }
        self.append(Item::EndOfFile)?;
        let location = Location::Blocks(self.large_file_count);
        self.large_file_count += 1;
        Ok(Some(location))
    }

    fn add_small_file(&mut self, bytes: &[u8]) -> Result<Location> {
        let fingerprint = Sha256::digest(bytes).into();
        if let Some(&known) = self.small_files.get(&fingerprint) {
            return Ok(known);
        }
        if self.open_fragment.len() + bytes.len() > BLOCK_BYTES {
            self.close_fragment()?;
        }
        let location = Location::Fragment {
            index: self.fragment_count,
            offset: self.open_fragment.len() as u32,
        };
        self.open_fragment.extend(bytes);
        self.small_files.insert(fingerprint, location);
        Ok(location)
    }

    fn close_fragment(&mut self) -> Result<()> {
        let block = std::mem::replace(&mut self.open_fragment, Vec::with_capacity(BLOCK_BYTES));
        self.fragment_count += 1;
        let pending = self.pool.compress(block);
        self.append(Item::Fragment(pending))
    }

    fn append(&mut self, item: Item) -> Result<()> {
        let appender = self.appender.as_mut().ok_or_else(stopped)?;
        let Err(error) = appender.append(item) else {
            return Ok(());
        };
        // A thread that has stopped tells why only when it is joined.
        let cause = self.finish_appending().err().unwrap_or(error);
        self.failure = Some(cause.clone());
        Err(cause)
    }

    fn finish_appending(&mut self) -> Result<DataLayout> {
        self.appender.take().ok_or_else(stopped)?.finish()
    }

    /// Why writing stopped, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    pub fn finish(mut self) -> Result<DataLayout> {
        if !self.open_fragment.is_empty() {
            self.close_fragment()?;
        }
        Ok(DataLayout {
            small_file_count: self.small_files.len(),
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
