//! Reads a stream on a second thread, so that inflating overlaps with the work on its output.

use std::io::{self, BufReader, Read};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::blob::read_fully;

const CHUNK_BYTES: usize = 1 << 18;
const CHUNKS_AHEAD: usize = 8;

pub fn with<T>(stream: &mut (impl Read + Send), threaded: bool, consume: impl FnOnce(&mut dyn Read) -> T) -> T {
    if !threaded {
        return consume(&mut BufReader::with_capacity(CHUNK_BYTES, stream));
    }
    let (send_full, full) = bounded(CHUNKS_AHEAD);
    let (spent, reusable) = bounded::<Vec<u8>>(CHUNKS_AHEAD + 2);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                let mut chunk = reusable.try_recv().unwrap_or_default();
                chunk.resize(CHUNK_BYTES, 0);
                let filled = read_fully(stream, &mut chunk);
                let is_last = !matches!(filled, Ok(CHUNK_BYTES));
                let message = filled.map(|length| {
                    chunk.truncate(length);
                    chunk
                });
                if send_full.send(message).is_err() || is_last {
                    return;
                }
            }
        });
        // Dropping the reader ends the thread, also when `consume` stops early.
        consume(&mut Chunks { full, spent, chunk: Vec::new(), position: 0 })
    })
}

struct Chunks {
    full: Receiver<io::Result<Vec<u8>>>,
    spent: Sender<Vec<u8>>,
    chunk: Vec<u8>,
    position: usize,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position == self.chunk.len() {
            let Ok(next) = self.full.recv() else { return Ok(0) };
            let _ = self.spent.try_send(std::mem::replace(&mut self.chunk, next?));
            self.position = 0;
        }
        let length = (&self.chunk[self.position..]).read(buffer)?;
        self.position += length;
        Ok(length)
    }
}
