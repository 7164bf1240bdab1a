//! File data: larger files are cut into blocks, and smaller ones share fragment blocks.
//!
//! Every decision is made in the order of the files, so the bytes do not depend on the number of threads.

use std::collections::HashMap;
use std::sync::Arc;

use super::appender::{Appender, Item, stopped};
use super::destination::Destination;
use super::location::{DataLayout, Fingerprint, FragmentPart, Location, Locations};
use super::pool::{EarlierSifs, Pool};
use super::sweep::sweep;
use crate::common::bytes::is_all_zeros;
use crate::common::error::{Error, Result};
use crate::formats::squashfs::block::DataBlock;
use crate::formats::squashfs::layout::BLOCK_BYTES;

/// About once in this many bytes, a small file ends its fragment block because of its content. After a file that has
/// changed, the blocks then soon begin where they did before, which `--reuse` and rsync depend on.
const BYTES_BETWEEN_ANCHORS: u32 = 8 * BLOCK_BYTES as u32;

/// Takes files block by block, and says where each will be found.
pub struct Packer {
    destination: Destination,
    /// The appender, or `None` once it has failed or finished.
    appender: Option<Appender>,
    pool: Pool,
    failure: Option<Error>,
    /// The size of the file that is being added. `remaining_bytes` is about the same file.
    file_size: u64,
    remaining_bytes: u64,
    large_file_count: u32,
    /// The small files, by their content, so that equal files are stored once.
    small_files: HashMap<Fingerprint, FragmentPart>,
    open_fragment: Vec<u8>,
    /// The input's block that the files of the open fragment come from. If all its files come, it is copied.
    fragment_origin: Option<Arc<DataBlock>>,
    fragment_lengths: Vec<u32>,
}

impl Packer {
    pub fn start(destination: &Destination, earlier: &EarlierSifs, jobs: usize) -> Result<Self> {
        let pool = Pool::start(destination.compression, earlier, jobs)?;
        Ok(Self {
            destination: destination.clone(),
            appender: Some(Appender::start(destination, pool.queue_length)),
            pool,
            failure: None,
            file_size: 0,
            remaining_bytes: 0,
            large_file_count: 0,
            small_files: HashMap::new(),
            open_fragment: Vec::with_capacity(BLOCK_BYTES),
            fragment_origin: None,
            fragment_lengths: Vec::new(),
        })
    }

    pub fn begin_file(&mut self, size: u64) {
        self.file_size = size;
        self.remaining_bytes = size;
    }

    /// Adds the next block of the current file.
    /// Only the last block may be short. Returns the file's location once the file is complete, and `None` before.
    ///
    /// `origin` is the block of a SquashFS that the bytes were read from.
    pub fn add_block(
        &mut self,
        block: &[u8],
        origin: Option<&Arc<DataBlock>>,
    ) -> Result<Option<Location>> {
        let origin = origin.filter(|origin| self.pool.can_copy(origin));
        if self.file_size < BLOCK_BYTES as u64 {
            let part = self.add_small_file(block, origin)?;
            return Ok(Some(Location::Fragment(part)));
        }
        let item = if is_all_zeros(block) {
            Item::Hole
        } else {
            Item::Block(self.pool.pack(block, origin))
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

    /// Adds a whole small file to the open fragment block, or returns the place of an equal file.
    fn add_small_file(
        &mut self,
        bytes: &[u8],
        origin: Option<&Arc<DataBlock>>,
    ) -> Result<FragmentPart> {
        let fingerprint = blake3::hash(bytes).into();
        if let Some(&known) = self.small_files.get(&fingerprint) {
            return Ok(known);
        }
        let has_same_origin =
            origin.map(Arc::as_ptr) == self.fragment_origin.as_ref().map(Arc::as_ptr);
        if !has_same_origin || self.open_fragment.len() + bytes.len() > BLOCK_BYTES {
            self.close_fragment()?;
        }
        let part = FragmentPart {
            index: self.fragment_lengths.len() as u32,
            offset: self.open_fragment.len() as u32,
            length: bytes.len() as u32,
        };
        self.open_fragment.extend(bytes);
        self.fragment_origin = origin.cloned();
        self.small_files.insert(fingerprint, part);

        let is_last = match origin {
            // Close it at once, so that the block keeps its place among the large files.
            Some(origin) => self.open_fragment.len() == origin.plain.len(),
            None => is_anchor(&fingerprint, part.length),
        };
        if is_last {
            self.close_fragment()?;
        }
        Ok(part)
    }

    /// Sends off the open fragment block, so that the next small file begins a new one. Call it only between files.
    pub fn close_fragment(&mut self) -> Result<()> {
        if self.open_fragment.is_empty() {
            return Ok(());
        }
        let origin = self.fragment_origin.take();
        let pending = self.pool.pack(&self.open_fragment, origin.as_ref());
        self.fragment_lengths.push(self.open_fragment.len() as u32);
        self.open_fragment.clear();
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

    /// Returns the error that stopped the writing, if any.
    pub fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    /// Ends the data area, and leaves in it only the files at these locations, which may move.
    pub fn finish(mut self, locations: &mut Locations) -> Result<DataLayout> {
        self.close_fragment()?;
        self.small_files = HashMap::new();
        let mut data = self.finish_appending()?;
        data.fragment_lengths = std::mem::take(&mut self.fragment_lengths);
        sweep(&self.destination, &mut self.pool, &mut data, locations)?;
        Ok(data)
    }
}

impl Drop for Packer {
    /// Waits for the thread, so that nothing is written after the file is gone.
    fn drop(&mut self) {
        let _ = self.finish_appending();
    }
}

/// Whether a small file ends its fragment block.
/// The chance is in proportion to the file's length, and the same content always gives the same answer.
fn is_anchor(fingerprint: &Fingerprint, length: u32) -> bool {
    let [a, b, c, d, ..] = *fingerprint;
    u32::from_le_bytes([a, b, c, d]) % BYTES_BETWEEN_ANCHORS < length
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::common::blob::Blob;
    use crate::formats::squashfs::block::{BlockReader, stored_length};
    use crate::formats::squashfs::layout::{COMPRESSOR_GZIP, SPARSE_BLOCK};
    use crate::model::output::SifCompression;
    use crate::output::squashfs::location::{DATA_START, Run};
    use crate::testing::images::noise;

    /// Noise, text or zeros. Few seeds and sizes, so that some files are equal.
    fn content(seed: u64, size: usize) -> Vec<u8> {
        match seed {
            0 => vec![0; size],
            1..4 => noise(seed, size),
            _ => noise(seed, 50).into_iter().cycle().take(size).collect(),
        }
    }

    fn read_run(reader: &mut BlockReader, run: &Run) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut position = run.start;
        for &size in &run.sizes {
            match size {
                SPARSE_BLOCK => bytes.extend([0; BLOCK_BYTES]),
                _ => bytes.extend(reader.read(position, size).unwrap().plain),
            }
            position += stored_length(size);
        }
        bytes
    }

    /// Stores the files, then finishes with only those that are marked. Returns the file too.
    fn pack(files: &[(Vec<u8>, bool)]) -> (Blob, DataLayout, Locations) {
        let destination = Destination {
            file: Arc::new(tempfile::tempfile().unwrap()),
            offset: 0,
            compression: SifCompression::Gzip,
            error_context: String::new(),
        };
        let mut packer = Packer::start(&destination, &EarlierSifs::default(), 2).unwrap();
        let mut locations = Vec::new();
        for (bytes, is_kept) in files {
            packer.begin_file(bytes.len() as u64);
            let mut location = None;
            for block in bytes.chunks(BLOCK_BYTES) {
                location = packer.add_block(block, None).unwrap();
            }
            locations.push(if *is_kept { location } else { None });
        }
        let data = packer.finish(&mut locations).unwrap();
        (Blob::of_end(destination.file, 0).unwrap(), data, locations)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_area_holds_the_kept_files_and_nothing_else(
            plans in prop::collection::vec((0..7_u64, prop::sample::select(vec![9, 30_000, 70_000, BLOCK_BYTES, 2 * BLOCK_BYTES]), any::<bool>()), 0..16),
        ) {
            let files: Vec<_> = plans.iter().map(|&(seed, size, is_kept)| (content(seed, size), is_kept)).collect();
            let (file, data, locations) = pack(&files);
            let mut reader = BlockReader::new(file.clone(), COMPRESSOR_GZIP, BLOCK_BYTES).unwrap();
            let mut kept = std::collections::BTreeSet::new();
            for ((bytes, _), location) in files.iter().zip(locations) {
                let found = match location {
                    None => continue,
                    Some(Location::Blocks(number)) => read_run(&mut reader, data.run(number)),
                    Some(Location::Fragment(part)) => {
                        let block = read_run(&mut reader, &data.fragments[part.index as usize]);
                        block[part.offset as usize..][..part.length as usize].to_vec()
                    }
                };
                prop_assert!(found == *bytes);
                kept.insert(found);
            }
            let all_runs = || data.runs.iter().chain(&data.fragments);
            let held: usize = all_runs().map(|run| read_run(&mut reader, run).len()).sum();
            prop_assert_eq!(held, kept.iter().map(Vec::len).sum::<usize>());
            prop_assert_eq!(file.size, DATA_START + all_runs().map(Run::stored_length).sum::<u64>());
        }
    }
}
