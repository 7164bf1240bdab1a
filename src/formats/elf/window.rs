//! Keeps the parts of a streaming ELF file that hold its dynamic tables, in bounded memory.
//!
//! Linkers put strings and version needs near the start and the table that points to them far later; patchelf moves
//! them to the very end. So both ends are kept, and the segments that the program headers name.

use std::borrow::Cow;
use std::ops::Range;

use super::parse::{ElfBytes, ElfError, small_segments};
use crate::common::limits::MIB;

const HEAD_BYTES: u64 = 12 * MIB;
const TAIL_BYTES: u64 = 8 * MIB;

#[derive(Default)]
pub struct Window {
    size: u64,
    ends: Vec<u8>,
    segments: Vec<(Range<u64>, Vec<u8>)>,
}

impl Window {
    pub fn reset(&mut self, size: u64) {
        self.size = size;
        self.ends.clear();
        self.segments.clear();
    }

    /// The bytes between head and tail; empty for a file that is kept whole.
    fn gap(&self) -> Range<u64> {
        if self.size <= HEAD_BYTES + TAIL_BYTES {
            self.size..self.size
        } else {
            HEAD_BYTES..self.size - TAIL_BYTES
        }
    }

    pub fn feed(&mut self, position: u64, block: &[u8]) {
        let overlap = |range: &Range<u64>| {
            let inside =
                |offset: u64| (offset.saturating_sub(position)).min(block.len() as u64) as usize;
            &block[inside(range.start)..inside(range.end)]
        };
        let gap = self.gap();
        if position == 0 {
            self.ends.reserve_exact((HEAD_BYTES + TAIL_BYTES) as usize);
        }
        self.ends.extend_from_slice(overlap(&(0..gap.start)));
        self.ends.extend_from_slice(overlap(&(gap.end..self.size)));
        if position == 0 && !gap.is_empty() {
            self.segments = small_segments(self)
                .into_iter()
                .map(|range| (range, Vec::new()))
                .collect();
        }
        for (range, bytes) in &mut self.segments {
            bytes.extend_from_slice(overlap(range));
        }
    }
}

impl ElfBytes for Window {
    fn size(&self) -> u64 {
        self.size
    }

    fn kept(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>, ElfError> {
        let gap = self.gap();
        let segment = self
            .segments
            .iter()
            .find(|(kept, _)| kept.start <= range.start && range.end <= kept.end);
        let (bytes, skipped) = match segment {
            _ if range.end <= gap.start => (&self.ends, 0),
            _ if range.start >= gap.end => (&self.ends, gap.end - gap.start),
            Some((kept, bytes)) => (bytes, kept.start),
            None => return Err(ElfError::NotKept),
        };
        let part = bytes.get((range.start - skipped) as usize..(range.end - skipped) as usize);
        part.map(Cow::Borrowed).ok_or(ElfError::NotKept)
    }
}
