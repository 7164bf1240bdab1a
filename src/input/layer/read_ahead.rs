//! Reads a stream on a second thread, so that inflating overlaps with the work on its output.

use std::io::{self, BufReader, Read};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::common::bytes::read_fully;

const CHUNK_BYTES: usize = 1 << 18;
const CHUNKS_AHEAD: usize = 8;

/// Calls `consume` with a reader of the stream, which a second thread fills ahead of it.
/// If `threaded` is false or the thread cannot start, the stream is read on demand.
pub fn with<T>(
    stream: &mut (impl Read + Send),
    threaded: bool,
    mut consume: impl FnMut(&mut dyn Read) -> T,
) -> T {
    if threaded && let Some(result) = on_two_threads(stream, &mut consume) {
        return result;
    }
    consume(&mut BufReader::with_capacity(CHUNK_BYTES, stream))
}

/// Reads the stream on a second thread while `consume` runs on this one. Returns `None` if the thread cannot start.
fn on_two_threads<T>(
    stream: &mut (impl Read + Send),
    consume: impl FnOnce(&mut dyn Read) -> T,
) -> Option<T> {
    let (send_full, receive_full) = bounded(CHUNKS_AHEAD);
    // Each thread holds one chunk beside those that wait.
    let (send_spent, receive_spent) = bounded(CHUNKS_AHEAD + 2);
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .name("read-ahead".into())
            .spawn_scoped(scope, move || {
                fill_chunks(stream, &receive_spent, &send_full)
            })
            .ok()?;
        // Dropping the reader ends the thread, also when `consume` stops early.
        let mut reader = Chunks {
            full: receive_full,
            spent: send_spent,
            chunk: Vec::new(),
            position: 0,
        };
        Some(consume(&mut reader))
    })
}

/// Sends the stream to the consumer in chunks, until it ends or fails, or the consumer stops.
fn fill_chunks(
    stream: &mut impl Read,
    spent: &Receiver<Vec<u8>>,
    full: &Sender<io::Result<Vec<u8>>>,
) {
    loop {
        let mut chunk = spent.try_recv().unwrap_or_default();
        chunk.resize(CHUNK_BYTES, 0);
        let length = match read_fully(stream, &mut chunk) {
            Ok(length) => length,
            Err(error) => {
                let _ = full.send(Err(error));
                return;
            }
        };
        chunk.truncate(length);
        if full.send(Ok(chunk)).is_err() || length < CHUNK_BYTES {
            return;
        }
    }
}

/// The consumer's end: it takes full chunks, and hands spent ones back to be filled again.
struct Chunks {
    full: Receiver<io::Result<Vec<u8>>>,
    spent: Sender<Vec<u8>>,
    chunk: Vec<u8>,
    position: usize,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position == self.chunk.len() {
            let Ok(next) = self.full.recv() else {
                return Ok(0);
            };
            let spent = std::mem::replace(&mut self.chunk, next?);
            let _ = self.spent.try_send(spent);
            self.position = 0;
        }
        let length = (&self.chunk[self.position..]).read(buffer)?;
        self.position += length;
        Ok(length)
    }
}
