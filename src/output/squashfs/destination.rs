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
    /// How an error about it begins.
    pub error_context: String,
}

impl Destination {
    /// `position` counts from the start of the file system.
    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, self.offset + position)
            .with_context(|| &self.error_context)
    }

    /// Empties the whole file, so that writing can start again.
    pub fn discard(&self) -> Result<()> {
        self.file.set_len(0).with_context(|| &self.error_context)
    }
}
