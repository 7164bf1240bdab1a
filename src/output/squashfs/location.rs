//! Where each file's bytes are in the data area.

use crate::formats::squashfs::layout::FragmentEntry;

/// A SHA-256 that stands for some bytes.
pub type Fingerprint = [u8; 32];

/// Where one file's bytes are, as far as that is known before its blocks have been compressed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// A file smaller than a block shares a fragment block with others.
    Fragment { index: u32, offset: u32 },
    /// Any other file has a number, counted in the order in which they came. [`DataLayout::run`] gives its blocks.
    Blocks(u32),
}

/// Indexed by inode. With a million files, a hash map's cache misses would cost seconds.
pub type Locations = Vec<Option<Location>>;

/// The blocks of one file, which follow each other without a gap.
#[derive(Default)]
pub struct Run {
    pub start: u64,
    /// Each block's size as an inode lists it: with its flag, and 0 for a hole.
    pub sizes: Vec<u32>,
}

/// Where everything in the finished data area is.
#[derive(Default)]
pub struct DataLayout {
    pub(super) runs: Vec<Run>,
    /// For each file that has blocks, the index of its run. Duplicates share one.
    pub(super) run_of_file: Vec<u32>,
    pub fragments: Vec<FragmentEntry>,
    /// How many different files the fragment blocks hold.
    pub(super) small_file_count: usize,
    /// Stands for all bytes of the area.
    pub fingerprint: Fingerprint,
    pub end: u64,
}

impl DataLayout {
    pub fn run(&self, file: u32) -> &Run {
        &self.runs[self.run_of_file[file as usize] as usize]
    }

    /// Whether every byte that was written belongs to one of these files.
    pub fn holds_only<'a>(&self, files: impl Iterator<Item = &'a Location>) -> bool {
        // Duplicates have numbers of their own, so they are compared by their run.
        let by_content = files.map(|location| match *location {
            Location::Blocks(file) => Location::Blocks(self.run_of_file[file as usize]),
            fragment => fragment,
        });
        let mut contents: Vec<Location> = by_content.collect();
        contents.sort_unstable();
        contents.dedup();
        contents.len() == self.runs.len() + self.small_file_count
    }
}
