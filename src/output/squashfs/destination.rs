//! The place of a file system inside the file that is being written.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::common::error::{Result, ResultExt};
use crate::model::output::SifCompression;

pub const SUPERBLOCK_BYTES: u64 = 96;

/// Where the file system goes.
#[derive(Clone)]
pub struct Destination {
    pub file: Arc<File>,
    pub offset: u64,
    pub compression: SifCompression,
    /// How an error about it begins.
    pub name: String,
}

impl Destination {
    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, self.offset + position)
            .with_context(|| &self.name)
    }

    pub fn discard(&self) -> Result<()> {
        self.file.set_len(0).with_context(|| &self.name)
    }
}
