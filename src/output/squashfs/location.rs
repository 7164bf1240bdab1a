//! Where each file's bytes are in the data area.

use blake3::Hasher;

use super::pool::{Checksums, Packed};
use crate::formats::block_index::IndexEntry;
use crate::formats::squashfs::block::stored_length;
use crate::formats::squashfs::layout::{
    DATA_UNCOMPRESSED, FragmentEntry, SPARSE_BLOCK, Superblock,
};

/// The data area follows the superblock.
pub const DATA_START: u64 = size_of::<Superblock>() as u64;

/// A BLAKE3 hash that stands for some bytes. No two contents can be made to share one.
pub type Fingerprint = [u8; 32];

/// Where one file's bytes are, as far as that is known before its blocks have been compressed.
#[derive(Clone, Copy)]
pub enum Location {
    /// A file smaller than a block shares a fragment block with others.
    Fragment(FragmentPart),
    /// Any other file has a number, counted in the order in which they came. [`DataLayout::run`] gives its blocks.
    Blocks(u32),
}

/// The part of a fragment block that one small file takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FragmentPart {
    pub index: u32,
    pub offset: u32,
    pub length: u32,
}

/// Each file's location, indexed by inode. With a million files, a hash map's cache misses would cost seconds.
pub type Locations = Vec<Option<Location>>;

/// Blocks that follow each other without a gap: those of one file, or a single fragment block.
#[derive(Default)]
pub struct Run {
    pub start: u64,
    /// Each block's size as an inode lists it: with its flag, and 0 for a hole.
    pub sizes: Vec<u32>,
    /// Each block's checksums, or `None` for a block that the index does not list.
    checksums: Vec<Option<Checksums>>,
    copied_blocks: usize,
    pub fingerprint: Fingerprint,
}

impl Run {
    pub fn stored_length(&self) -> u64 {
        self.sizes.iter().map(|&size| stored_length(size)).sum()
    }
}

/// A run while its blocks are written.
#[derive(Default)]
pub struct RunBuilder {
    run: Run,
    /// Equal blocks compress alike, so the smaller, compressed bytes are the ones that get hashed.
    hasher: Hasher,
}

impl RunBuilder {
    pub fn add_block(&mut self, block: &Packed) {
        self.hasher.update(&block.bytes);
        self.run.sizes.push(block.size);
        self.run.checksums.push(block.checksums);
        self.run.copied_blocks += usize::from(block.is_copied);
    }

    pub fn add_hole(&mut self) {
        self.run.sizes.push(SPARSE_BLOCK);
        self.run.checksums.push(None);
    }

    /// Completes the run and its fingerprint. `end` is the position after its last block.
    pub fn finish(mut self, end: u64) -> Run {
        for size in &self.run.sizes {
            self.hasher.update(&size.to_le_bytes());
        }
        self.hasher
            .update(&(self.run.sizes.len() as u32).to_le_bytes());
        Run {
            start: end - self.run.stored_length(),
            fingerprint: self.hasher.finalize().into(),
            ..self.run
        }
    }
}

/// Where everything in the data area is.
#[derive(Default)]
pub struct DataLayout {
    pub(super) runs: Vec<Run>,
    /// For each file that has blocks, the index of its run. Duplicates share one.
    pub(super) run_of_file: Vec<u32>,
    pub(super) fragments: Vec<Run>,
    /// How many bytes each fragment block holds before compression.
    pub(super) fragment_lengths: Vec<u32>,
    pub end: u64,
}

/// How much compressing was saved.
pub struct BlockCounts {
    pub compressed: usize,
    /// Of those, the ones that came from an earlier SIF.
    pub copied: usize,
}

impl DataLayout {
    /// Returns the blocks of the file with this number in `Location::Blocks`.
    pub fn run(&self, file: u32) -> &Run {
        &self.runs[self.run_of_file[file as usize] as usize]
    }

    fn all_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().chain(&self.fragments)
    }

    pub fn fragment_table(&self) -> Vec<FragmentEntry> {
        let entry_for = |fragment: &Run| FragmentEntry {
            start: fragment.start.into(),
            size: fragment.sizes[0].into(),
            unused: 0.into(),
        };
        self.fragments.iter().map(entry_for).collect()
    }

    /// Returns a hash that stands for all bytes of the area.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut hasher = Hasher::new();
        for run in self.all_runs() {
            hasher.update(&run.fingerprint);
        }
        hasher.finalize().into()
    }

    /// Lists the blocks that have checksums, for a later conversion to reuse.
    pub fn block_index(&self) -> Vec<IndexEntry> {
        let mut entries = Vec::new();
        for run in self.all_runs() {
            let mut start = run.start;
            for (&size, checksums) in run.sizes.iter().zip(&run.checksums) {
                if let Some(checksums) = checksums {
                    entries.push(IndexEntry {
                        start: start.into(),
                        length: size.into(),
                        plain_crc: checksums.plain.into(),
                        stored_crc: checksums.stored.into(),
                    });
                }
                start += stored_length(size);
            }
        }
        entries
    }

    pub fn block_counts(&self) -> BlockCounts {
        let sizes = self.all_runs().flat_map(|run| &run.sizes);
        let is_compressed = |size: &&u32| **size != SPARSE_BLOCK && **size & DATA_UNCOMPRESSED == 0;
        BlockCounts {
            compressed: sizes.filter(is_compressed).count(),
            copied: self.all_runs().map(|run| run.copied_blocks).sum(),
        }
    }
}
