//! The kept parts of a file, as `object` reads them.

use std::cell::Cell;
use std::ops::Range;

use object::{ReadCache, ReadRef};

use super::error::{ElfError, Parsed};
use crate::common::blob::{Blob, BlobReader};

/// Bytes of a file that are in memory.
pub struct Piece<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// A file of which only some ranges can be read. It records whether a read fell outside them.
pub struct ElfBytes<'a> {
    size: u64,
    pieces: Vec<Piece<'a>>,
    /// A temporary file, which has these ranges at their own offsets.
    copy: Option<(ReadCache<BlobReader>, Vec<Range<u64>>)>,
    has_missed: Cell<bool>,
}

impl<'a> ElfBytes<'a> {
    pub fn new(size: u64, pieces: Vec<Piece<'a>>) -> Self {
        Self {
            size,
            pieces,
            copy: None,
            has_missed: Cell::new(false),
        }
    }

    /// Adds a temporary file from which these ranges can be read too.
    pub fn with_copy(self, copy: &Blob, ranges: Vec<Range<u64>>) -> Self {
        Self {
            copy: Some((ReadCache::new(copy.reader()), ranges)),
            ..self
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Turns an error into `NotKept` if a read fell outside the kept ranges, since the file itself may then be sound.
    pub fn explain<T>(&self, parsed: Parsed<T>) -> Parsed<T> {
        match parsed {
            Err(_) if self.has_missed.take() => Err(ElfError::NotKept),
            other => other,
        }
    }

    /// Returns the bytes in memory from this offset on, from the piece that reaches furthest.
    fn in_memory_from(&self, offset: u64) -> &'a [u8] {
        let rest_of = |piece: &Piece<'a>| {
            piece
                .bytes
                .get(offset.checked_sub(piece.offset)? as usize..)
        };
        let rests = self.pieces.iter().filter_map(rest_of);
        rests.max_by_key(|rest| rest.len()).unwrap_or_default()
    }

    /// Returns the temporary file if it has the whole range. Otherwise it records the miss and fails.
    fn copy_with(&self, range: &Range<u64>) -> Result<&ReadCache<BlobReader>, ()> {
        if let Some((copy, ranges)) = &self.copy
            && ranges
                .iter()
                .any(|kept| kept.start <= range.start && range.end <= kept.end)
        {
            return Ok(copy);
        }
        self.has_missed.set(true);
        Err(())
    }
}

impl<'a> ReadRef<'a> for &'a ElfBytes<'a> {
    fn len(self) -> Result<u64, ()> {
        Ok(self.size)
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        let end = offset
            .checked_add(size)
            .filter(|&end| end <= self.size)
            .ok_or(())?;
        match self.in_memory_from(offset).get(..size as usize) {
            Some(bytes) => Ok(bytes),
            None => self.copy_with(&(offset..end))?.read_bytes_at(offset, size),
        }
    }

    /// Reads up to the delimiter. A string that has not ended by the end of the range is cut there.
    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let most = range.end.saturating_sub(range.start);
        let in_memory = self.in_memory_from(range.start);
        let mut bytes = &in_memory[..in_memory.len().min(most as usize)];
        if memchr::memchr(delimiter, bytes).is_none() {
            bytes = self.read_bytes_at(range.start, most)?;
        }
        Ok(&bytes[..memchr::memchr(delimiter, bytes).unwrap_or(bytes.len())])
    }
}
