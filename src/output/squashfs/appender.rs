//! Appends compressed blocks to the file in the order given, and stores equal files once.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};
use sha2::{Digest, Sha256};

use super::destination::Destination;
use super::location::{DataLayout, Fingerprint, Run};
use super::pool::{Packed, Pending};
use crate::common::error::{Error, Result};
use crate::formats::squashfs::layout::{FragmentEntry, SPARSE_BLOCK, Superblock};

/// The data area follows the superblock.
const DATA_START: u64 = size_of::<Superblock>() as u64;

/// The next thing in the file.
pub enum Item {
    /// The next block of the current file.
    Block(Pending),
    /// A block of that file that is all zeros.
    Hole,
    EndOfFile,
    /// A block of small files. It never comes between the blocks of a file.
    Fragment(Pending),
}

/// Takes items on a thread of its own if it can have one, and else on the caller's.
pub enum Appender {
    Threaded {
        items: Sender<Item>,
        thread: JoinHandle<Result<DataLayout>>,
    },
    Inline(Box<DataArea>),
}

impl Appender {
    pub fn start(destination: &Destination, queue_length: usize) -> Self {
        let (items, received) = bounded(queue_length);
        let mut area = DataArea::new(destination);
        let thread = thread::Builder::new().spawn(move || {
            for item in received {
                area.append(item)?;
            }
            Ok(area.finish())
        });
        match thread {
            Ok(thread) => Self::Threaded { items, thread },
            Err(_) => Self::Inline(Box::new(DataArea::new(destination))),
        }
    }

    /// After an error, `finish` may know the cause better.
    pub fn append(&mut self, item: Item) -> Result<()> {
        match self {
            Self::Threaded { items, .. } => items.send(item).map_err(|_| stopped()),
            Self::Inline(area) => area.append(item),
        }
    }

    pub fn finish(self) -> Result<DataLayout> {
        match self {
            Self::Threaded { items, thread } => {
                drop(items);
                thread.join().map_err(|_| stopped())?
            }
            Self::Inline(area) => Ok(area.finish()),
        }
    }
}

/// The error for a writer that has failed or finished before.
pub fn stopped() -> Error {
    Error::new("the writer stopped")
}

/// The part of the file system that holds file contents, while it grows.
pub struct DataArea {
    destination: Destination,
    data: DataLayout,
    runs_by_content: HashMap<Fingerprint, u32>,
    /// The file that is being written.
    run: Run,
    /// Equal blocks compress alike, so the smaller, compressed bytes are the ones that get hashed.
    run_hasher: Sha256,
    area_hasher: Sha256,
}

impl DataArea {
    fn new(destination: &Destination) -> Self {
        Self {
            destination: destination.clone(),
            data: DataLayout {
                end: DATA_START,
                ..DataLayout::default()
            },
            runs_by_content: HashMap::new(),
            run: Run {
                start: DATA_START,
                sizes: Vec::new(),
            },
            run_hasher: Sha256::new(),
            area_hasher: Sha256::new(),
        }
    }

    fn append(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Hole => self.run.sizes.push(SPARSE_BLOCK),
            Item::Block(pending) => {
                let packed = self.write(pending)?;
                self.run_hasher.update(&packed.bytes);
                self.run.sizes.push(packed.size);
            }
            Item::EndOfFile => self.end_file(),
            Item::Fragment(pending) => {
                let start = self.data.end;
                let packed = self.write(pending)?;
                self.area_hasher.update(&packed.bytes);
                self.data.fragments.push(FragmentEntry {
                    start: start.into(),
                    size: packed.size.into(),
                    unused: 0.into(),
                });
                self.run.start = self.data.end;
            }
        }
        Ok(())
    }

    fn write(&mut self, pending: Pending) -> Result<Packed> {
        let packed = pending.wait()?;
        self.destination.write(self.data.end, &packed.bytes)?;
        self.data.end += packed.bytes.len() as u64;
        Ok(packed)
    }

    /// A duplicate shows only at its end, and is then written over.
    fn end_file(&mut self) {
        let run = std::mem::take(&mut self.run);
        for size in &run.sizes {
            self.run_hasher.update(size.to_le_bytes());
        }
        self.run_hasher
            .update((run.sizes.len() as u32).to_le_bytes());
        let content: Fingerprint = self.run_hasher.finalize_reset().into();
        self.area_hasher.update(content);

        let new_index = self.data.runs.len() as u32;
        let index = *self.runs_by_content.entry(content).or_insert(new_index);
        if index == new_index {
            self.data.runs.push(run);
        } else {
            self.data.end = run.start;
        }
        self.data.run_of_file.push(index);
        self.run.start = self.data.end;
    }

    fn finish(self) -> DataLayout {
        DataLayout {
            fingerprint: self.area_hasher.finalize().into(),
            ..self.data
        }
    }
}
