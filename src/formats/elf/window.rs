//! Keeps the parts of a streaming ELF file that hold its dynamic tables, in bounded memory.
//!
//! Linkers put strings and version needs near the start and the table that points to them far later; patchelf moves
//! them to the very end. So both ends are kept, and the segments that the program headers name.

use std::ops::Range;

use object::elf;

use super::bytes::{ElfBytes, Piece};
use super::segments::Segments;
use crate::common::limits::MIB;

pub const HEAD_BYTES: u64 = 12 * MIB;
pub const TAIL_BYTES: u64 = 8 * MIB;
const LARGEST_SEGMENT: u64 = MIB;
/// A file's tables are assumed to fill at most its size divided by this.
const TABLES_SHARE: u64 = 6;
const MOST_APPENDED_SEGMENTS: usize = 8;

/// A buffer that one thread reuses from file to file.
#[derive(Default)]
pub struct Window {
    size: u64,
    /// The head, and then the tail.
    ends: Vec<u8>,
    segments: Vec<(Range<u64>, Vec<u8>)>,
}

/// Returns the part of a block that lies in a range of the file. The block starts at `position`.
fn overlap<'a>(position: u64, block: &'a [u8], range: &Range<u64>) -> &'a [u8] {
    let inside = |offset: u64| offset.saturating_sub(position).min(block.len() as u64) as usize;
    &block[inside(range.start)..inside(range.end)]
}

impl Window {
    /// Empties the window for a new file of this size.
    pub fn reset(&mut self, size: u64) {
        self.size = size;
        self.ends.clear();
        self.ends.reserve_exact((HEAD_BYTES + TAIL_BYTES) as usize);
        self.segments.clear();
    }

    /// Returns the range between head and tail, which is empty for a file that is kept whole.
    fn gap(&self) -> Range<u64> {
        if self.size <= HEAD_BYTES + TAIL_BYTES {
            self.size..self.size
        } else {
            HEAD_BYTES..self.size - TAIL_BYTES
        }
    }

    /// Keeps the parts of a block that lie in the head, the tail or a watched segment.
    pub fn feed(&mut self, position: u64, block: &[u8]) {
        let gap = self.gap();
        self.ends
            .extend_from_slice(overlap(position, block, &(0..gap.start)));
        self.ends
            .extend_from_slice(overlap(position, block, &(gap.end..self.size)));
        if position == 0 && !gap.is_empty() {
            self.watch_small_segments();
        }
        for (range, bytes) in &mut self.segments {
            bytes.extend_from_slice(overlap(position, block, range));
        }
    }

    /// Starts keeping the dynamic and interpreter segments, which may lie between head and tail.
    fn watch_small_segments(&mut self) {
        let Ok(segments) = Segments::read(&self.bytes()) else {
            return;
        };
        for kind in [elf::PT_DYNAMIC, elf::PT_INTERP] {
            if let Some(segment) = segments.find(kind) {
                let end = segment
                    .range()
                    .end
                    .min(segment.offset.saturating_add(LARGEST_SEGMENT));
                self.segments.push((segment.offset..end, Vec::new()));
            }
        }
    }

    /// Returns the ranges in which a huge file may have tables that neither end holds: its first segment, and those
    /// that patchelf appends after the data. Call it once the first block has been fed.
    pub fn ranges_to_spill(&self) -> Vec<Range<u64>> {
        let gap = self.gap();
        let mut ranges = Vec::new();
        if gap.is_empty() {
            return ranges;
        }
        let Ok(segments) = Segments::read(&self.bytes()) else {
            return ranges;
        };
        let most = self.size / TABLES_SHARE;
        let loads = || segments.of_kind(elf::PT_LOAD);
        ranges.extend(loads().next().map(|first| 0..first.range().end.min(most)));
        let writable = loads().filter(|segment| segment.flags.contains(elf::PF_W));
        for segment in writable.skip(1).take(MOST_APPENDED_SEGMENTS) {
            if segment.size <= self.size / 2 {
                ranges.push(segment.range());
            }
        }
        ranges.retain(|range| range.start < gap.end && range.end > gap.start);
        ranges
    }

    /// Returns the parts that have been kept so far.
    pub fn bytes(&self) -> ElfBytes<'_> {
        let gap = self.gap();
        let (head, tail) = self.ends.split_at(self.ends.len().min(gap.start as usize));
        let mut pieces = vec![
            Piece {
                offset: 0,
                bytes: head,
            },
            Piece {
                offset: gap.end,
                bytes: tail,
            },
        ];
        for (range, bytes) in &self.segments {
            pieces.push(Piece {
                offset: range.start,
                bytes,
            });
        }
        ElfBytes::new(self.size, pieces)
    }
}
