//! The place of a file system inside the file that is being written.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::common::error::{Result, ResultExt};
use crate::model::output::SifCompression;

/// Where the file system goes. It is written by position, so that several threads can hold the file.
#[derive(Clone)]
pub struct Destination {
    pub file: Arc<File>,
    /// Where the file system starts in the file.
    pub offset: u64,
    pub compression: SifCompression,
    /// The text to put in front of an error.
    pub error_context: String,
}

impl Destination {
    /// Writes bytes at `position`, which counts from the start of the file system.
    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, self.offset + position)
            .with_context(|| &self.error_context)
    }

    /// Reads back what has been written.
    pub fn read(&self, position: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file
            .read_exact_at(&mut bytes, self.offset + position)
            .with_context(|| &self.error_context)?;
        Ok(bytes)
    }

    /// Ends the file at this position of the file system.
    pub fn truncate(&self, position: u64) -> Result<()> {
        self.file
            .set_len(self.offset + position)
            .with_context(|| &self.error_context)
    }
}
