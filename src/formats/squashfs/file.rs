//! Reads the bytes of one file in a SquashFS.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::block::{CurrentBlock, DataBlock};
use super::read_ahead::{BegunFile, ReadAhead};
use crate::common::error::{Result, bail};

/// A file as a stream.
pub struct FileReader<'a> {
    ahead: &'a mut ReadAhead,
    file: BegunFile,
    /// The block that is being read, which is `None` in a hole.
    current: &'a CurrentBlock,
    /// The part of the current block that is still to be read.
    unread: Range<usize>,
    is_past_first_piece: bool,
}

impl<'a> FileReader<'a> {
    pub fn new(ahead: &'a mut ReadAhead, file: BegunFile, current: &'a CurrentBlock) -> Self {
        Self {
            ahead,
            file,
            current,
            unread: 0..0,
            is_past_first_piece: false,
        }
    }

    /// Makes the file's next piece current, and waits for its block. At the end of the file it changes nothing.
    fn load_next_piece(&mut self) -> Result<()> {
        // A reader that wants more than the first block probably wants them all.
        if self.is_past_first_piece {
            self.ahead
                .request_pieces(&mut self.file, self.ahead.depth)?;
        }
        self.is_past_first_piece = true;
        let Some(piece) = self.file.pieces.pop_front() else {
            return Ok(());
        };
        let mut block: Option<Arc<DataBlock>> = None;
        if let Some(requested) = &piece.block {
            let arrived = Result::clone(requested)?;
            if piece.range.end > arrived.plain.len() {
                bail!("a block of file data is shorter than its file says");
            }
            block = Some(arrived);
        }
        self.current.replace(block);
        self.unread = piece.range;
        Ok(())
    }
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.load_next_piece().map_err(io::Error::other)?;
        }
        let length = self.unread.len().min(buffer.len());
        let range = self.unread.start..self.unread.start + length;
        match &*self.current.borrow() {
            Some(block) if length > 0 => buffer[..length].copy_from_slice(&block.plain[range]),
            _ => buffer[..length].fill(0),
        }
        self.unread.start += length;
        Ok(length)
    }
}
