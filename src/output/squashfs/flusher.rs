//! Sends written data to the disk in the background, so that the flush at the end has little left to wait for.

use std::io;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};

use super::destination::Destination;
use crate::common::error::{Result, ResultExt};
use crate::common::limits::MIB;

const BYTES_BETWEEN_FLUSHES: u64 = 16 * MIB;

/// A thread that flushes the file whenever enough has been written.
pub struct Flusher {
    requests: Sender<()>,
    /// The flushing thread, or `None` if it could not start.
    thread: Option<JoinHandle<io::Result<()>>>,
    unflushed_bytes: u64,
    error_context: String,
}

impl Flusher {
    pub fn start(destination: &Destination) -> Self {
        let (requests, received) = bounded(1);
        let file = destination.file.clone();
        let thread = thread::Builder::new().spawn(move || {
            for () in received {
                file.sync_data()?;
            }
            Ok(())
        });
        Self {
            requests,
            thread: thread.ok(),
            unflushed_bytes: 0,
            error_context: destination.error_context.clone(),
        }
    }

    /// Counts written bytes, and asks for a flush once there are enough.
    pub fn note_written(&mut self, bytes: u64) {
        self.unflushed_bytes += bytes;
        if self.unflushed_bytes >= BYTES_BETWEEN_FLUSHES {
            self.unflushed_bytes = 0;
            // One request that is waiting already covers these bytes too.
            let _ = self.requests.try_send(());
        }
    }

    /// Waits for the thread, and returns its error.
    /// The system reports a failed write to one flush only, so this result must not be lost.
    pub fn finish(self) -> Result<()> {
        drop(self.requests);
        match self.thread.map(JoinHandle::join) {
            Some(Ok(result)) => result.with_context(|| self.error_context),
            _ => Ok(()),
        }
    }
}
