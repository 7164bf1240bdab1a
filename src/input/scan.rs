//! Reads every layer once: verifies it, gathers facts, and offers each file's bytes to an optional sink.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::inspect::blocks::Tee;
use super::inspect::inspector::{Inspection, Inspector};
use super::inspect::interest::Interest;
use super::layer::{Dialect, Layer, Storage, Verified};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::parallel::in_parallel;
use crate::common::progress::Progress;
use crate::common::resources::Resources;
use crate::common::{limits, text};
use crate::formats::entry::{Entry, EntryKind};
use crate::formats::squashfs::block::{CurrentBlock, DataBlock};

/// Each thread keeps up to 20 MiB of an ELF file, so more would break the promise on memory.
pub const MOST_SCANNING_THREADS: usize = 4;
/// What an xattr takes in memory beside its bytes: two vectors.
const XATTR_OVERHEAD_BYTES: usize = 48;

/// Where a file's bytes are: a layer, and the entry's number in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EntryPosition {
    pub layer: u32,
    pub entry: u32,
}

/// All that stays in memory of an entry once its bytes have passed.
pub struct ScannedEntry {
    pub entry: Entry,
    pub inspection: Inspection,
}

impl ScannedEntry {
    /// Returns the part of the entry's memory whose size depends on the input.
    fn retained_bytes(&self) -> usize {
        let Entry { path, kind, meta } = &self.entry;
        let mut bytes = path.as_os_str().len() + self.inspection.retained_bytes();
        if let EntryKind::Symlink(target) | EntryKind::Hardlink(target) = kind {
            bytes += target.as_os_str().len();
        }
        for (name, value) in &meta.xattrs {
            bytes += name.len() + value.len() + XATTR_OVERHEAD_BYTES;
        }
        bytes
    }
}

/// What the scan found in one layer, ready to be merged.
#[derive(Default)]
pub struct LayerScan {
    /// The entries in the layer's order, so that an index is an entry's number.
    pub records: Vec<ScannedEntry>,
    /// The digests and compression of a tar. `None` for any other layer.
    pub verified: Option<Verified>,
}

/// Takes file contents while they are inspected. Layers come newest first.
pub trait Sink {
    /// Offers an entry, and returns whether the sink wants its bytes. If so, `block` is called until they are all sent.
    fn begin(&mut self, position: EntryPosition, entry: &Entry, dialect: Dialect) -> bool;
    /// Takes the next block of the current file.
    /// `origin` is the block that the bytes were read from, where the layer is a SquashFS.
    fn block(&mut self, bytes: &[u8], origin: Option<&Arc<DataBlock>>) -> Result<()>;
    fn end_layer(&mut self, layer: u32, records: &[ScannedEntry]) -> Result<()>;
}

/// Limits the number and size of the records of all layers, which stay in memory.
struct Budget {
    entries: AtomicU64,
    bytes: AtomicU64,
    most_bytes: u64,
}

impl Budget {
    fn for_layers(layers: &[Layer]) -> Self {
        // A folder has no stored size to go by.
        let has_folder = layers
            .iter()
            .any(|layer| matches!(layer.content, Storage::Folder(_)));
        let mut most_bytes = limits::METADATA_BYTES;
        if !has_folder {
            most_bytes = most_bytes.min(limits::METADATA_EXPANSION.of(stored_size(layers)));
        }
        Self {
            entries: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            most_bytes,
        }
    }

    fn charge(&self, record: &ScannedEntry) -> Result<()> {
        let bytes = record.retained_bytes() as u64;
        if self.entries.fetch_add(1, Ordering::Relaxed) >= limits::ENTRIES {
            bail!(
                "the image has more entries than the limit of {}",
                limits::ENTRIES
            );
        }
        if self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.most_bytes {
            bail!(
                "the image's names and metadata exceed the limit of {} for an input of its size",
                text::size(self.most_bytes)
            );
        }
        Ok(())
    }
}

/// Scans every layer, and returns the results oldest first. Layers are scanned in parallel unless there is a sink.
pub fn scan(
    layers: &[Layer],
    interests: &[Interest],
    resources: &Resources,
    sink: Option<&mut dyn Sink>,
) -> Result<Vec<LayerScan>> {
    let stage = if sink.is_some() {
        "converting"
    } else {
        "reading"
    };
    resources.progress.begin_stage(stage, stored_size(layers));
    let scanner = Scanner {
        layers,
        interests,
        resources,
        budget: Budget::for_layers(layers),
    };
    match sink {
        Some(sink) => scanner.scan_newest_first(sink),
        None => scanner.scan_in_parallel(),
    }
}

/// What the scans of all layers of an image share.
struct Scanner<'a> {
    layers: &'a [Layer],
    interests: &'a [Interest],
    resources: &'a Resources,
    budget: Budget,
}

impl Scanner<'_> {
    fn scan_newest_first(&self, sink: &mut dyn Sink) -> Result<Vec<LayerScan>> {
        let mut scans = Vec::new();
        for index in (0..self.layers.len()).rev() {
            let scan = self.scan_layer(index, Some(sink));
            scans.push(scan.with_context(|| layer_name(self.layers, index))?);
        }
        scans.reverse();
        Ok(scans)
    }

    fn scan_in_parallel(&self) -> Result<Vec<LayerScan>> {
        let mut order: Vec<usize> = (0..self.layers.len()).rev().collect();
        // Scan the largest first, so that it does not run alone at the end. Downloads keep their order, newest first.
        if !self.layers.iter().any(Layer::is_downloaded) {
            order.sort_by_key(|&index| Reverse(self.layers[index].stored_size()));
        }
        let threads = self.resources.jobs.min(MOST_SCANNING_THREADS);
        let mut scans = in_parallel(&order, threads, |&index| {
            let scan = self.scan_layer(index, None);
            Ok((index, scan.with_context(|| layer_name(self.layers, index))?))
        })?;
        scans.sort_by_key(|(index, _)| *index);
        Ok(scans.into_iter().map(|(_, scan)| scan).collect())
    }

    fn scan_layer(&self, index: usize, mut sink: Option<&mut dyn Sink>) -> Result<LayerScan> {
        let layer = &self.layers[index];
        let mut records: Vec<ScannedEntry> = Vec::new();
        let mut inspector = Inspector::new(self.interests, self.resources);
        let origin = CurrentBlock::default();
        let verified = layer.walk_showing_blocks(self.resources, &origin, &mut |entry, body| {
            let position = EntryPosition {
                layer: index as u32,
                entry: records.len() as u32,
            };
            let inspection = if let Some(sink) = &mut sink
                && sink.begin(position, &entry, layer.dialect)
            {
                let mut tee = |bytes: &[u8]| sink.block(bytes, origin.borrow().as_ref());
                inspect(&mut inspector, &entry, body, Some(&mut tee))?
            } else {
                inspect(&mut inspector, &entry, body, None)?
            };
            let record = ScannedEntry { entry, inspection };
            self.budget.charge(&record)?;
            records.push(record);
            Ok(())
        })?;
        // Free its buffers before a second walk makes its own.
        drop(inspector);
        inspect_again_with_spooling(layer, self.resources, &mut records)?;
        if let Some(sink) = sink {
            sink.end_layer(index as u32, &records)?;
        }
        Ok(LayerScan { records, verified })
    }
}

/// Inspects an entry if it is a file, and sends its bytes to the tee meanwhile.
fn inspect(
    inspector: &mut Inspector,
    entry: &Entry,
    body: &mut dyn Read,
    tee: Option<&mut Tee>,
) -> Result<Inspection> {
    let EntryKind::File { size } = entry.kind else {
        return Ok(Inspection::default());
    };
    inspector.inspect(&entry.path, size, body, tee)
}

/// Walks the layer a second time for the ELF files whose tables the first walk did not keep.
fn inspect_again_with_spooling(
    layer: &Layer,
    resources: &Resources,
    records: &mut [ScannedEntry],
) -> Result<()> {
    if !records
        .iter()
        .any(|record| record.inspection.needs_spooling)
    {
        return Ok(());
    }
    let mut inspector = Inspector::new(&[], resources);
    inspector.spools_elf = true;
    let without_progress = Resources {
        progress: Progress::default(),
        ..resources.clone()
    };
    let mut records = records.iter_mut();
    layer.walk(&without_progress, &mut |entry, body| {
        if let Some(record) = records.next()
            && record.inspection.needs_spooling
            && let EntryKind::File { size } = entry.kind
        {
            record.inspection = inspector.inspect(&entry.path, size, body, None)?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Reads chosen files again, oldest layer first, walking only the layers that hold some. `visit` gets each file's value
/// in `wanted`, its size and its bytes.
pub fn reread<T>(
    layers: &[Layer],
    mut wanted: HashMap<EntryPosition, T>,
    resources: &Resources,
    mut visit: impl FnMut(T, u64, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let mut indexes = BTreeSet::new();
    for position in wanted.keys() {
        indexes.insert(position.layer as usize);
    }
    let bytes = indexes
        .iter()
        .map(|&index| layers[index].stored_size())
        .sum();
    resources.progress.begin_stage("reading again", bytes);

    for index in indexes {
        let mut position = EntryPosition {
            layer: index as u32,
            entry: 0,
        };
        let walked = layers[index].walk(resources, &mut |entry, body| {
            let item = wanted.remove(&position);
            position.entry += 1;
            let Some(item) = item else { return Ok(()) };
            let EntryKind::File { size } = entry.kind else {
                bail!("it changed while it was read")
            };
            visit(item, size, body)
        });
        walked.with_context(|| layer_name(layers, index))?;
    }
    if !wanted.is_empty() {
        bail!("the input changed while it was read");
    }
    Ok(())
}

fn stored_size(layers: &[Layer]) -> u64 {
    layers.iter().map(Layer::stored_size).sum()
}

/// Returns the name by which messages refer to a layer.
fn layer_name(layers: &[Layer], index: usize) -> String {
    if layers.len() == 1 {
        "its file system".into()
    } else {
        format!("layer {} of {}", index + 1, layers.len())
    }
}
