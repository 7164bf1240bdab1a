//! File data: workers compress blocks in any order, and one writer takes them in the order given.
//!
//! Every decision is made in that order, so the bytes do not depend on the number of workers.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};
use sha2::{Digest, Sha256};

use super::codec::Compressor;
use super::{SUPERBLOCK_BYTES, Target};
use crate::error::{Error, Result};
use crate::facts::BLOCK_BYTES;
use crate::layer::squashfs::DATA_IS_PLAIN;

const MOST_WORKERS: usize = 64;
/// Blocks on their way to the writer, which bounds the memory.
const MOST_QUEUED: usize = 192;

type Fingerprint = [u8; 32];

/// Where one file's bytes are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stored {
    /// A file smaller than a block shares one with others.
    Fragment { index: u32, offset: u32 },
    /// Counts the larger files in the order in which they came.
    Blocks(u32),
}

/// Indexed by inode. With a million files, a hash map's cache misses would cost seconds.
pub type StoredById = Vec<Option<Stored>>;

#[derive(Default)]
pub struct Run {
    pub start: u64,
    /// Each block's stored size, with its flag. A hole is 0.
    pub sizes: Vec<u32>,
}

pub struct Data {
    runs: Vec<Run>,
    /// For each larger file, its run. Duplicates share one.
    run_of_file: Vec<u32>,
    pub fragments: Vec<(u64, u32)>,
    small_contents: usize,
    pub end: u64,
}

impl Data {
    pub fn run(&self, file: u32) -> &Run {
        &self.runs[self.run_of_file[file as usize] as usize]
    }

    /// Whether every byte that was written belongs to one of these files.
    pub fn holds_only<'a>(&self, files: impl Iterator<Item = &'a Stored>) -> bool {
        let content = |stored: &Stored| {
            if let Stored::Blocks(file) = *stored { Stored::Blocks(self.run_of_file[file as usize]) } else { *stored }
        };
        let mut contents: Vec<Stored> = files.map(content).collect();
        contents.sort_unstable();
        contents.dedup();
        contents.len() == self.runs.len() + self.small_contents
    }
}

struct Packed {
    bytes: Vec<u8>,
    size: u32,
}

enum Item {
    Block(Receiver<Packed>),
    Hole,
    EndOfFile,
    Fragment(Receiver<Packed>),
}

pub struct Packer {
    work: Sender<(Vec<u8>, Sender<Packed>)>,
    order: Option<Sender<Item>>,
    writer: Option<JoinHandle<Result<Data>>>,
    failure: Option<Error>,
    size: u64,
    remaining: u64,
    large_files: u32,
    small_files: HashMap<Fingerprint, Stored>,
    fragment: Vec<u8>,
    fragments: u32,
}

impl Packer {
    pub fn start(target: &Target, jobs: usize) -> Self {
        let workers = jobs.min(MOST_WORKERS);
        let queued = (8 * workers + 32).min(MOST_QUEUED);
        let ((work, blocks), (order, items)) = (bounded::<(Vec<u8>, Sender<Packed>)>(queued), bounded(queued));
        for _ in 0..workers {
            let (blocks, compression) = (blocks.clone(), target.compression);
            thread::spawn(move || {
                // Without a compressor the results never come, which the writer reports.
                let Ok(mut compressor) = Compressor::new(compression) else { return };
                for (plain, result) in blocks {
                    let (bytes, flag) =
                        compressor.compress(&plain).map_or((plain, DATA_IS_PLAIN), |packed| (packed, 0));
                    let _ = result.send(Packed { size: bytes.len() as u32 | flag, bytes });
                }
            });
        }
        let target = target.clone();
        Self {
            work,
            order: Some(order),
            writer: Some(thread::spawn(move || write_in_order(&target, &items))),
            failure: None,
            size: 0,
            remaining: 0,
            large_files: 0,
            small_files: HashMap::new(),
            fragment: Vec::with_capacity(BLOCK_BYTES),
            fragments: 0,
        }
    }

    pub fn begin_file(&mut self, size: u64) {
        (self.size, self.remaining) = (size, size);
    }

    /// Takes whole blocks, and a shorter last one. Returns the file's place once it is complete.
    pub fn add_block(&mut self, block: &[u8]) -> Result<Option<Stored>> {
        if self.size < BLOCK_BYTES as u64 {
            return self.add_small_file(block).map(Some);
        }
        let is_hole = block.chunks(256).all(|part| part.iter().fold(0, |any, byte| any | byte) == 0);
        let item = if is_hole { Item::Hole } else { Item::Block(self.compress(block.to_vec())) };
        self.send(item)?;
        self.remaining = self.remaining.saturating_sub(block.len() as u64);
        if self.remaining > 0 {
            return Ok(None);
        }
        self.send(Item::EndOfFile)?;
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
        let stored = Stored::Fragment { index: self.fragments, offset: self.fragment.len() as u32 };
        self.fragment.extend(bytes);
        self.small_files.insert(fingerprint, stored);
        Ok(stored)
    }

    fn close_fragment(&mut self) -> Result<()> {
        let block = std::mem::replace(&mut self.fragment, Vec::with_capacity(BLOCK_BYTES));
        self.fragments += 1;
        self.send(Item::Fragment(self.compress(block)))
    }

    fn compress(&self, block: Vec<u8>) -> Receiver<Packed> {
        let (result, packed) = bounded(1);
        let _ = self.work.send((block, result));
        packed
    }

    fn send(&mut self, item: Item) -> Result<()> {
        match self.order.as_ref().map(|order| order.send(item)) {
            Some(Ok(())) => Ok(()),
            _ => self.join().map(drop),
        }
    }

    fn join(&mut self) -> Result<Data> {
        self.order = None;
        let result = self.writer.take().and_then(|writer| writer.join().ok());
        let result =
            result.unwrap_or_else(|| Err(self.failure.clone().unwrap_or_else(|| Error::new("the writer stopped"))));
        result.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Why the writer stopped, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    pub fn finish(mut self) -> Result<Data> {
        if !self.fragment.is_empty() {
            self.close_fragment()?;
        }
        Ok(Data { small_contents: self.small_files.len(), ..self.join()? })
    }
}

impl Drop for Packer {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

/// A duplicate shows only at its end, and is then written over. Equal blocks compress alike, so the smaller,
/// compressed bytes are the ones that get hashed.
fn write_in_order(target: &Target, items: &Receiver<Item>) -> Result<Data> {
    let mut data = Data {
        runs: Vec::new(),
        run_of_file: Vec::new(),
        fragments: Vec::new(),
        small_contents: 0,
        end: SUPERBLOCK_BYTES,
    };
    let (mut known, mut sizes, mut hasher, mut start) =
        (HashMap::<Fingerprint, u32>::new(), Vec::new(), Sha256::new(), data.end);
    let write = |end: &mut u64, result: Receiver<Packed>| {
        let packed = result.recv().map_err(|_| Error::new("a block could not be compressed"))?;
        target.write(*end, &packed.bytes)?;
        *end += packed.bytes.len() as u64;
        Ok::<_, Error>(packed)
    };
    for item in items {
        match item {
            Item::Hole => sizes.push(0),
            Item::Block(result) => {
                let packed = write(&mut data.end, result)?;
                hasher.update(&packed.bytes);
                sizes.push(packed.size);
            }
            Item::EndOfFile => {
                let sizes = std::mem::take(&mut sizes);
                sizes.iter().chain([&(sizes.len() as u32)]).for_each(|size| hasher.update(size.to_le_bytes()));
                let run = *known.entry(hasher.finalize_reset().into()).or_insert(data.runs.len() as u32);
                if run as usize == data.runs.len() {
                    data.runs.push(Run { start, sizes });
                } else {
                    data.end = start;
                }
                data.run_of_file.push(run);
                start = data.end;
            }
            Item::Fragment(result) => {
                data.fragments.push((start, write(&mut data.end, result)?.size));
                start = data.end;
            }
        }
    }
    Ok(data)
}
