//! A file's bytes as they pass, a block at a time.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use super::facts::Unreadable;
use crate::common::blob::Blob;
use crate::common::bytes::{is_all_zeros, read_fully};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::Resources;
use crate::common::{limits, text};

/// A callback that receives every block of a file while the file is inspected.
pub type Tee<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// Holds one block of a file. The blocks are those of a written SquashFS, so that a tee can store them as they are.
pub struct Blocks<'a, 't> {
    body: &'a mut dyn Read,
    tee: Option<&'a mut Tee<'t>>,
    buffer: &'a mut [u8],
    length: usize,
    /// Where the current block starts.
    pub position: u64,
    pub size: u64,
    zeros: u64,
}

impl<'a, 't> Blocks<'a, 't> {
    /// Reads the first block.
    pub fn open(
        body: &'a mut dyn Read,
        size: u64,
        buffer: &'a mut [u8],
        tee: Option<&'a mut Tee<'t>>,
    ) -> Result<Self> {
        let mut blocks = Self {
            body,
            tee,
            buffer,
            length: 0,
            position: 0,
            size,
            zeros: 0,
        };
        blocks.advance()?;
        Ok(blocks)
    }

    /// Returns the current block, which is empty at the end of the file.
    pub fn current(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Reads the next block, and passes it to the tee.
    pub fn advance(&mut self) -> Result<()> {
        self.position += self.length as u64;
        self.length = (self.size - self.position).min(self.buffer.len() as u64) as usize;
        if read_fully(self.body, &mut self.buffer[..self.length])? < self.length {
            bail!("a file is shorter than its stated size");
        }
        match &mut self.tee {
            Some(tee) if self.length > 0 => tee(&self.buffer[..self.length]),
            _ => Ok(()),
        }
    }

    /// Calls `visit` with the position and bytes of each remaining block.
    /// Returns false if it stopped at the limit on zeros.
    pub fn visit_all(&mut self, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<bool> {
        while self.length > 0 {
            if is_all_zeros(self.current()) {
                self.zeros += self.length as u64;
            }
            if self.zeros > limits::INSPECTED_ZEROS {
                return Ok(false);
            }
            visit(self.position, self.current())?;
            self.advance()?;
        }
        Ok(true)
    }

    /// Sends the unread rest of the file to the tee. Without a tee, the rest stays unread.
    pub fn finish(mut self) -> Result<()> {
        while self.tee.is_some() && self.length > 0 {
            self.advance()?;
        }
        Ok(())
    }
}

pub fn too_many_zeros() -> Unreadable {
    Unreadable(format!(
        "it has more zeros than the limit of {}",
        text::size(limits::INSPECTED_ZEROS)
    ))
}

/// A temporary copy of a file that must be read out of order. Blocks of zeros take no room in it.
pub struct Spool<'a> {
    file: File,
    resources: &'a Resources,
}

impl<'a> Spool<'a> {
    pub fn new(resources: &'a Resources) -> Result<Self> {
        Ok(Self {
            file: resources.scratch_file()?,
            resources,
        })
    }

    pub fn write(&self, position: u64, block: &[u8]) -> Result<()> {
        let written = if is_all_zeros(block) {
            self.file.set_len(position + block.len() as u64)
        } else {
            self.file.write_all_at(block, position)
        };
        written.with_context(|| {
            format!(
                "cannot write to {} (see --tmpdir)",
                self.resources.tmpdir.display()
            )
        })
    }

    pub fn into_blob(self) -> Result<Blob> {
        Blob::of_file(self.file)
    }
}
