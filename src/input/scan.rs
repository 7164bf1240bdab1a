//! Reads every layer once: verifies it, gathers facts, and offers each file's bytes to an optional sink.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};

use super::inspect::inspector::{Inspection, Inspector};
use super::inspect::interest::Interest;
use super::layer::{Dialect, Layer, Storage, Verified};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::{Event, Resources, in_parallel};
use crate::common::{limits, text};
use crate::formats::entry::{Entry, EntryKind};

/// Each lane keeps up to 20 MiB of an ELF file, so more would break the promise on memory.
pub const MOST_SCANNING_THREADS: usize = 4;

/// Where a file's bytes are: a layer, and the entry's number in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EntryPosition {
    pub layer: u32,
    pub entry: u32,
}

pub struct ScannedEntry {
    pub entry: Entry,
    pub inspection: Inspection,
}

#[derive(Default)]
pub struct LayerScan {
    pub records: Vec<ScannedEntry>,
    pub verified: Option<Verified>,
}

/// Takes file contents while they are inspected. Layers come newest first.
pub trait Sink {
    /// Whether to send the entry's bytes. If so, `block` follows until they are all sent.
    fn begin(&mut self, place: EntryPosition, entry: &Entry, dialect: Dialect) -> bool;
    fn block(&mut self, bytes: &[u8]) -> Result<()>;
    fn end_layer(&mut self, layer: u32, records: &[ScannedEntry]);
}

/// What the records of all layers may take, which is what stays in memory.
struct Budget {
    entries: AtomicU64,
    bytes: AtomicU64,
    most_bytes: u64,
}

impl Budget {
    fn for_layers(layers: &[Layer]) -> Self {
        let mut most_bytes = limits::METADATA_BYTES;
        if !layers
            .iter()
            .any(|layer| matches!(layer.content, Storage::Folder(_)))
        {
            most_bytes = most_bytes
                .min(limits::METADATA_EXPANSION.of(layers.iter().map(Layer::stored_size).sum()));
        }
        Self {
            entries: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            most_bytes,
        }
    }

    fn charge(&self, record: &ScannedEntry) -> Result<()> {
        let Entry { path, kind, meta } = &record.entry;
        let target = if let EntryKind::Symlink(to) | EntryKind::Hardlink(to) = kind {
            to.as_os_str().len()
        } else {
            0
        };
        let xattrs: usize = meta
            .xattrs
            .iter()
            .map(|(name, value)| name.len() + value.len() + 48)
            .sum();
        let bytes =
            (path.as_os_str().len() + target + xattrs + record.inspection.retained_bytes()) as u64;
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

pub fn scan(
    layers: &[Layer],
    interests: &[Interest],
    resources: &Resources,
    sink: Option<&mut dyn Sink>,
) -> Result<Vec<LayerScan>> {
    let name = if sink.is_some() {
        "converting"
    } else {
        "reading"
    };
    resources.progress.tell(Event::Stage {
        name,
        bytes: layers.iter().map(Layer::stored_size).sum(),
    });
    let budget = Budget::for_layers(layers);
    let mut order: Vec<usize> = (0..layers.len()).rev().collect();
    let one = |index: usize, sink: Option<&mut dyn Sink>| {
        let scanned = scan_layer(
            &layers[index],
            index as u32,
            interests,
            resources,
            &budget,
            sink,
        );
        Ok((index, scanned.with_context(|| describe(layers, index))?))
    };
    let mut scans: Vec<(usize, LayerScan)> = match sink {
        Some(sink) => order
            .iter()
            .map(|&index| one(index, Some(sink)))
            .collect::<Result<_>>()?,
        None => {
            // The largest first, so that it does not run alone at the end.
            order.sort_by_key(|&index| Reverse(layers[index].stored_size()));
            in_parallel(
                &order,
                resources.jobs.min(MOST_SCANNING_THREADS),
                |&index| one(index, None),
            )?
        }
    };
    scans.sort_by_key(|(index, _)| *index);
    Ok(scans.into_iter().map(|(_, scan)| scan).collect())
}

fn describe(layers: &[Layer], index: usize) -> String {
    if layers.len() == 1 {
        "its file system".into()
    } else {
        format!("layer {} of {}", index + 1, layers.len())
    }
}

fn scan_layer(
    layer: &Layer,
    index: u32,
    interests: &[Interest],
    resources: &Resources,
    budget: &Budget,
    mut sink: Option<&mut dyn Sink>,
) -> Result<LayerScan> {
    let mut records: Vec<ScannedEntry> = Vec::new();
    let mut inspector = Inspector::new(interests, resources);
    let verified = layer.walk(resources, &mut |entry, body| {
        let place = EntryPosition {
            layer: index,
            entry: records.len() as u32,
        };
        let inspection = match (
            &entry.kind,
            sink.as_mut()
                .and_then(|sink| sink.begin(place, &entry, layer.dialect).then_some(sink)),
        ) {
            (&EntryKind::File { size }, Some(sink)) => inspector.inspect(
                &entry.path,
                size,
                body,
                Some(&mut |bytes| sink.block(bytes)),
            )?,
            (&EntryKind::File { size }, None) => {
                inspector.inspect(&entry.path, size, body, None)?
            }
            _ => Inspection::default(),
        };
        let record = ScannedEntry { entry, inspection };
        budget.charge(&record)?;
        records.push(record);
        Ok(())
    })?;
    drop(inspector);
    inspect_again_with_spooling(layer, resources, &mut records)?;
    if let Some(sink) = sink {
        sink.end_layer(index, &records);
    }
    Ok(LayerScan { records, verified })
}

fn inspect_again_with_spooling(
    layer: &Layer,
    resources: &Resources,
    records: &mut [ScannedEntry],
) -> Result<()> {
    let needs_it = |record: &ScannedEntry| record.inspection.needs_spooling;
    if !records.iter().any(needs_it) {
        return Ok(());
    }
    let mut inspector = Inspector::new(&[], resources);
    inspector.spools_elf = true;
    let mut records = records.iter_mut();
    let quietly = Resources {
        progress: Default::default(),
        ..resources.clone()
    };
    layer.walk(&quietly, &mut |entry, body| {
        if let (Some(record), EntryKind::File { size }) =
            (records.next().filter(|record| needs_it(record)), entry.kind)
        {
            record.inspection = inspector.inspect(&entry.path, size, body, None)?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Reads chosen files again, oldest layer first, walking only the layers that hold some.
pub fn reread<T>(
    layers: &[Layer],
    mut wanted: HashMap<EntryPosition, T>,
    resources: &Resources,
    mut visit: impl FnMut(T, u64, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let mut indexes: Vec<u32> = wanted.keys().map(|place| place.layer).collect();
    indexes.sort_unstable();
    indexes.dedup();
    if !indexes.is_empty() {
        let bytes = indexes
            .iter()
            .map(|&index| layers[index as usize].stored_size())
            .sum();
        resources.progress.tell(Event::Stage {
            name: "reading again",
            bytes,
        });
    }
    for layer in indexes {
        let mut numbers = 0..;
        let walked = layers[layer as usize].walk(resources, &mut |entry, body| match (
            numbers
                .next()
                .and_then(|entry| wanted.remove(&EntryPosition { layer, entry })),
            entry.kind,
        ) {
            (Some(item), EntryKind::File { size }) => visit(item, size, body),
            (Some(_), _) => bail!("it changed while it was read"),
            (None, _) => Ok(()),
        });
        walked.with_context(|| describe(layers, layer as usize))?;
    }
    if !wanted.is_empty() {
        bail!("the input changed while it was read");
    }
    Ok(())
}
