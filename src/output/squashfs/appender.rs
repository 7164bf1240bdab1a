//! Appends compressed blocks to the file in the order given, and stores equal files once.

use std::collections::HashMap;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};

use super::destination::Destination;
use super::flusher::Flusher;
use super::location::{DATA_START, DataLayout, Fingerprint, RunBuilder};
use super::pool::Packed;
use crate::common::error::{Error, Result};
use crate::common::workers::Pending;

/// The next thing in the file.
pub enum Item {
    /// The next block of the current file.
    Block(Pending<Packed>),
    /// A block of that file that is all zeros.
    Hole,
    EndOfFile,
    /// A block of small files. It never comes between the blocks of a file.
    Fragment(Pending<Packed>),
}

/// Appends items on a thread of its own, or on the caller's if no thread can start.
pub enum Appender {
    Threaded {
        items: Sender<Item>,
        thread: JoinHandle<Result<DataArea>>,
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
            Ok(area)
        });
        match thread {
            Ok(thread) => Self::Threaded { items, thread },
            Err(_) => Self::Inline(Box::new(DataArea::new(destination))),
        }
    }

    /// Queues an item or, without a thread, writes it. After an error, `finish` may return a more exact cause.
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
                thread.join().map_err(|_| stopped())??.finish()
            }
            Self::Inline(area) => area.finish(),
        }
    }
}

/// Makes the error for a writer that has already failed or finished.
pub fn stopped() -> Error {
    Error::new("the writer stopped")
}

/// The part of the file system that holds file contents, while it grows.
pub struct DataArea {
    destination: Destination,
    data: DataLayout,
    runs_by_content: HashMap<Fingerprint, u32>,
    /// The file that is being written.
    run: RunBuilder,
    flusher: Flusher,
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
            run: RunBuilder::default(),
            flusher: Flusher::start(destination),
        }
    }

    fn append(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Hole => self.run.add_hole(),
            Item::Block(pending) => self.write(pending)?,
            Item::EndOfFile => self.end_file(),
            Item::Fragment(pending) => {
                self.write(pending)?;
                let fragment = std::mem::take(&mut self.run).finish(self.data.end);
                self.data.fragments.push(fragment);
            }
        }
        Ok(())
    }

    fn write(&mut self, pending: Pending<Packed>) -> Result<()> {
        let packed = pending.wait()?;
        self.destination.write(self.data.end, &packed.bytes)?;
        self.data.end += packed.bytes.len() as u64;
        self.flusher.note_written(packed.bytes.len() as u64);
        self.run.add_block(&packed);
        Ok(())
    }

    /// Records the file whose blocks were just written. If it duplicates an earlier file, which shows only at its end,
    /// it shares that file's blocks and its own are written over.
    fn end_file(&mut self) {
        let run = std::mem::take(&mut self.run).finish(self.data.end);
        let new_index = self.data.runs.len() as u32;
        let index = *self
            .runs_by_content
            .entry(run.fingerprint)
            .or_insert(new_index);
        if index == new_index {
            self.data.runs.push(run);
        } else {
            self.data.end = run.start;
        }
        self.data.run_of_file.push(index);
    }

    fn finish(self) -> Result<DataLayout> {
        self.flusher.finish()?;
        Ok(self.data)
    }
}
