//! Keeps the files that additions will replace out of a SIF, which would otherwise have to be written twice.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::common::error::Result;
use crate::formats::entry::Entry;
use crate::formats::squashfs::block::DataBlock;
use crate::input::layer::Dialect;
use crate::input::scan::{EntryPosition, ScannedEntry, Sink};

/// Passes on all files but some. One that turns out to stay is read again later, so a wrong guess only costs time.
pub struct SparingSink<'a> {
    pub sink: &'a mut dyn Sink,
    pub spared: HashSet<PathBuf>,
}

impl Sink for SparingSink<'_> {
    fn begin(&mut self, position: EntryPosition, entry: &Entry, dialect: Dialect) -> bool {
        !self.spared.contains(&entry.path) && self.sink.begin(position, entry, dialect)
    }

    fn block(&mut self, bytes: &[u8], origin: Option<&Arc<DataBlock>>) -> Result<()> {
        self.sink.block(bytes, origin)
    }

    fn end_layer(&mut self, layer: u32, records: &[ScannedEntry]) -> Result<()> {
        self.sink.end_layer(layer, records)
    }
}
