//! Compresses blocks on as many threads as can be had, which may be none.

use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::codec::Compressor;
use crate::common::error::{Error, Result};
use crate::formats::squashfs::layout::DATA_UNCOMPRESSED;
use crate::model::output::SifCompression;

const MOST_WORKERS: usize = 64;
/// Blocks on their way to the file, which bounds the memory.
const MOST_QUEUED: usize = 192;
const QUEUED_PER_WORKER: usize = 8;
const QUEUED_BESIDES: usize = 32;

/// A block as it is stored.
pub struct Packed {
    pub bytes: Vec<u8>,
    /// The length of `bytes`, with the flag for a block that did not shrink.
    pub size: u32,
}

/// A block that is being compressed.
pub struct Pending(Receiver<Packed>);

impl Pending {
    pub fn wait(self) -> Result<Packed> {
        self.0
            .recv()
            .map_err(|_| Error::new("a block could not be compressed"))
    }
}

/// A block for a worker, and where to send it once it is compressed.
struct Task {
    plain: Vec<u8>,
    result: Sender<Packed>,
}

/// Workers finish blocks in any order. Each caller keeps its `Pending` blocks in the order that it needs.
pub struct Pool {
    tasks: Sender<Task>,
    /// Serves where no worker could be started.
    fallback: Option<Compressor>,
}

/// How many blocks may wait, so that no worker is idle while the oldest block is awaited.
pub fn queue_length(jobs: usize) -> usize {
    let workers = jobs.min(MOST_WORKERS);
    (QUEUED_PER_WORKER * workers + QUEUED_BESIDES).min(MOST_QUEUED)
}

impl Pool {
    pub fn start(compression: SifCompression, jobs: usize) -> Result<Self> {
        let (tasks, queue) = bounded::<Task>(queue_length(jobs));
        let mut fallback = Some(Compressor::new(compression)?);
        for _ in 0..jobs.min(MOST_WORKERS) {
            let queue = queue.clone();
            let mut compressor = Compressor::new(compression)?;
            let worker = thread::Builder::new().spawn(move || {
                for Task { plain, result } in queue {
                    let _ = result.send(pack(&mut compressor, plain));
                }
            });
            if worker.is_err() {
                break;
            }
            fallback = None;
        }
        Ok(Self { tasks, fallback })
    }

    pub fn compress(&mut self, plain: Vec<u8>) -> Pending {
        let (result, packed) = bounded(1);
        // If sending fails, `Pending::wait` reports it.
        if let Some(compressor) = &mut self.fallback {
            let _ = result.send(pack(compressor, plain));
        } else {
            let _ = self.tasks.send(Task { plain, result });
        }
        Pending(packed)
    }
}

fn pack(compressor: &mut Compressor, plain: Vec<u8>) -> Packed {
    match compressor.compress(&plain) {
        Some(bytes) => Packed {
            size: bytes.len() as u32,
            bytes,
        },
        None => Packed {
            size: plain.len() as u32 | DATA_UNCOMPRESSED,
            bytes: plain,
        },
    }
}
