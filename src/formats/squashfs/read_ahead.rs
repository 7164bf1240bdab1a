//! Asks for the blocks of files before they are read, so that other threads decompress them meanwhile.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use zerocopy::little_endian::U32;

use super::block::{BlockReader, DataBlock, stored_length};
use super::inode::FileData;
use super::layout::SPARSE_BLOCK;
use super::volume::Volume;
use crate::common::error::Result;
use crate::common::limits::MIB;
use crate::common::progress::Progress;
use crate::common::resources::Resources;
use crate::common::workers::Workers;

/// The most threads that decompress. One thread inspects their output, so more would only wait for it.
const MOST_THREADS: usize = 4;
const BYTES_AHEAD: u64 = 4 * MIB;

type Answer = Result<Arc<DataBlock>>;
/// A block that has been requested. Dereferencing it waits for the block. All the files of a fragment block share one.
type RequestedBlock = Rc<LazyCell<Answer, Box<dyn FnOnce() -> Answer>>>;

/// A part of a file that lies in one block.
pub struct Piece {
    /// The block that holds the piece, or `None` for a hole.
    pub block: Option<RequestedBlock>,
    pub range: Range<usize>,
}

/// A file whose first pieces have been asked for.
pub struct BegunFile {
    pub pieces: VecDeque<Piece>,
    /// The part of the file that has not been requested yet.
    rest: FileData,
}

/// A file system with the threads that read its data.
pub struct ReadAhead {
    pub volume: Volume,
    /// How many blocks are worth asking for before they are needed.
    pub depth: usize,
    /// How many blocks have been requested in all.
    pub request_count: usize,
    workers: Workers<BlockReader>,
    progress: Progress,
    /// The fragment block that was requested last, with its index in the fragment table.
    last_fragment: Option<(u32, RequestedBlock)>,
}

impl ReadAhead {
    pub fn new(volume: Volume, resources: &Resources) -> Result<Self> {
        let mut threads = 0;
        let mut depth = 1;
        if resources.jobs > 1 {
            threads = resources.jobs.min(MOST_THREADS);
            depth = BYTES_AHEAD as usize / volume.block_size();
        }
        Ok(Self {
            workers: Workers::start(threads, || volume.block_reader())?,
            volume,
            depth,
            request_count: 0,
            progress: resources.progress.clone(),
            last_fragment: None,
        })
    }

    /// Requests a file's first block. The others wait, since the rest of most large files is never read.
    pub fn begin_file(&mut self, data: FileData) -> Result<BegunFile> {
        let mut file = BegunFile {
            pieces: VecDeque::new(),
            rest: data,
        };
        self.request_pieces(&mut file, 1)?;
        Ok(file)
    }

    /// Requests a file's next pieces until `count` are waiting or the file ends.
    pub fn request_pieces(&mut self, file: &mut BegunFile, count: usize) -> Result<()> {
        while file.pieces.len() < count && file.rest.size > 0 {
            let piece = self.request_next_piece(&mut file.rest)?;
            file.pieces.push_back(piece);
        }
        Ok(())
    }

    /// Requests the first block or the tail of `rest`, and removes that piece from `rest`.
    fn request_next_piece(&mut self, rest: &mut FileData) -> Result<Piece> {
        let block_size = self.volume.block_size();
        let length = rest.size.min(block_size as u64) as usize;
        let is_tail = length < block_size && rest.has_tail(block_size);
        rest.size -= length as u64;
        if is_tail {
            return Ok(Piece {
                block: Some(self.request_fragment(rest.fragment_index)?),
                range: rest.fragment_offset..rest.fragment_offset + length,
            });
        }
        let size = self.volume.read::<U32>(&mut rest.block_sizes)?.get();
        let mut block = None;
        if size != SPARSE_BLOCK {
            block = Some(self.request(rest.blocks_start, size));
            rest.blocks_start = rest.blocks_start.saturating_add(stored_length(size));
        }
        Ok(Piece {
            block,
            range: 0..length,
        })
    }

    /// Requests a fragment block, or shares the previous request if that was for the same block.
    fn request_fragment(&mut self, index: u32) -> Result<RequestedBlock> {
        if let Some((last_index, block)) = &self.last_fragment
            && *last_index == index
        {
            return Ok(block.clone());
        }
        let entry = self.volume.fragment(index)?;
        let block = self.request(entry.start.get(), entry.size.get());
        self.last_fragment = Some((index, block.clone()));
        Ok(block)
    }

    /// Queues a block for a worker thread to read and decompress.
    fn request(&mut self, position: u64, size: u32) -> RequestedBlock {
        self.request_count += 1;
        self.progress.advance(stored_length(size));
        let pending = self
            .workers
            .run(move |reader| reader.read(position, size).map(Arc::new));
        Rc::new(LazyCell::new(Box::new(|| pending.wait()?)))
    }
}
