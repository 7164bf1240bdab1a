//! Readers for the bytes of one member of a tar.

use std::io::{self, Read};
use std::ops::Range;

use super::header::SparseMap;
use crate::formats::entry::path_of;

/// The stored bytes of one member. Unlike `Read::take`, it fails if the stream ends before they do.
pub struct Body<'a> {
    pub stream: &'a mut dyn Read,
    pub remaining: u64,
    pub path: &'a [u8],
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.remaining.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.stream.read(&mut buffer[..wanted])?;
        if length == 0 {
            return Err(io::Error::other(format!(
                "it is truncated inside {}",
                path_of(self.path).display()
            )));
        }
        self.remaining -= length as u64;
        Ok(length)
    }
}

/// Puts the holes back into a sparse file.
pub struct SparseBody<'a> {
    stored: &'a mut dyn Read,
    /// The extents that have not been passed yet.
    extents: &'a [Range<u64>],
    position: u64,
    size: u64,
}

impl<'a> SparseBody<'a> {
    pub fn new(stored: &'a mut dyn Read, map: &'a SparseMap) -> Self {
        Self {
            stored,
            extents: &map.extents,
            position: 0,
            size: map.real_size,
        }
    }

    /// Returns the extent that is being read or comes next.
    /// After the last, it returns an empty one at the end of the file.
    fn next_extent(&mut self) -> Range<u64> {
        while let Some((extent, later)) = self.extents.split_first() {
            if extent.end > self.position {
                return extent.clone();
            }
            self.extents = later;
        }
        self.size..self.size
    }
}

impl Read for SparseBody<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let extent = self.next_extent();
        let is_in_hole = self.position < extent.start;
        let end = if is_in_hole { extent.start } else { extent.end };
        let wanted = (end - self.position).min(buffer.len() as u64) as usize;
        let length = if is_in_hole {
            buffer[..wanted].fill(0);
            wanted
        } else {
            self.stored.read(&mut buffer[..wanted])?
        };
        self.position += length as u64;
        Ok(length)
    }
}
