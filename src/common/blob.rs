//! A range of a file, read by position so that threads can share it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::bytes::read_fully;
use super::error::{Result, ResultExt, bail};
use super::in_progress::{Delivery, InProgress};
use super::resources::Resources;
use super::{limits, text};

const SPOOL_BUFFER_BYTES: usize = 1 << 20;

/// Where the bytes of a blob are.
#[derive(Clone, Debug)]
enum Backing {
    File(Arc<File>),
    /// A file that each reader opens for itself.
    Closed(Arc<Path>),
    Memory(Arc<[u8]>),
    /// A download in progress, whose received part is a shorter blob. A read waits until its bytes have arrived.
    Arriving(Arc<InProgress<Blob>>),
}

/// Bytes of a known size: a file, a member of an archive, or memory. Cloning or slicing one copies none of them.
#[derive(Clone, Debug)]
pub struct Blob {
    backing: Backing,
    offset: u64,
    pub size: u64,
}

impl Blob {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_regular_file(path).with_context(|| format!("cannot open {}", path.display()))
    }

    fn open_regular_file(path: &Path) -> Result<Self> {
        // Check the type first, because opening a FIFO would wait for ever.
        if !path.metadata()?.is_file() {
            bail!("it is not a regular file");
        }
        Self::of_file(File::open(path)?)
    }

    /// Makes a blob that holds no descriptor, since a folder may have more wheels or layers than a process has
    /// descriptors. Each reader opens the file itself.
    pub fn closed(path: &Path) -> Result<Self> {
        Ok(Self {
            backing: Backing::Closed(path.into()),
            ..Self::open(path)?
        })
    }

    pub fn of_file(file: File) -> Result<Self> {
        Self::of_end(Arc::new(file), 0)
    }

    /// Makes a blob of the file from `offset` to its present end.
    pub fn of_end(file: Arc<File>, offset: u64) -> Result<Self> {
        let size = file.metadata()?.len().saturating_sub(offset);
        Ok(Self {
            backing: Backing::File(file),
            offset,
            size,
        })
    }

    pub fn of_bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self {
            size: bytes.len() as u64,
            offset: 0,
            backing: Backing::Memory(bytes),
        }
    }

    /// Makes a blob that can be read while it downloads.
    /// The holder of the `Delivery` must check the digest before it finishes.
    pub fn arriving(size: u64) -> (Self, Delivery<Self>) {
        let (progress, delivery) = InProgress::expect();
        let blob = Self {
            backing: Backing::Arriving(progress),
            offset: 0,
            size,
        };
        (blob, delivery)
    }

    /// Makes a blob of the first `size` bytes of a file that may still grow.
    pub fn of_start(file: Arc<File>, size: u64) -> Self {
        Self {
            backing: Backing::File(file),
            offset: 0,
            size,
        }
    }

    pub fn is_checked_on_arrival(&self) -> bool {
        matches!(self.backing, Backing::Arriving(_))
    }

    /// Waits until a downloading blob is complete and its digest has been checked.
    /// Bytes read from it cannot be trusted before then. Any other blob returns at once.
    pub fn wait_until_checked(&self) -> Result<()> {
        if let Backing::Arriving(progress) = &self.backing {
            progress.wait_until(|_| false)?;
        }
        Ok(())
    }

    /// Copies a stream to a nameless temporary file.
    pub fn spool(stream: &mut dyn Read, most_bytes: u64, resources: &Resources) -> Result<Self> {
        let mut file = resources.scratch_file()?;
        let mut buffer = vec![0; SPOOL_BUFFER_BYTES];
        let mut total = 0;
        loop {
            let length = read_fully(stream, &mut buffer)?;
            total += length as u64;
            if total > most_bytes {
                bail!(
                    "it expands beyond the limit of {} for an input of its size",
                    text::size(most_bytes)
                );
            }
            if length == 0 {
                return Self::of_file(file);
            }
            file.write_all(&buffer[..length]).with_context(|| {
                format!(
                    "cannot write to {} (see --tmpdir)",
                    resources.tmpdir.display()
                )
            })?;
        }
    }

    /// Returns the `size` bytes at `offset` as a blob, or `None` if that range ends beyond this blob.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        if offset.checked_add(size)? > self.size {
            return None;
        }
        Some(Self {
            backing: self.backing.clone(),
            offset: self.offset + offset,
            size,
        })
    }

    pub fn reader(&self) -> BlobReader {
        BlobReader {
            blob: self.clone(),
            position: 0,
        }
    }

    /// Reads the first `length` bytes, or the whole blob if it is shorter.
    pub fn head(&self, length: usize) -> Result<Vec<u8>> {
        self.bytes_at(0, self.size.min(length as u64) as usize)
    }

    /// Reads exactly `length` bytes at `offset`. Fails if the blob ends before they do.
    pub fn bytes_at(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let Some(part) = self.slice(offset, length as u64) else {
            bail!("it is truncated before byte {offset}")
        };
        let mut bytes = vec![0; length];
        part.reader().read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads the whole of a manifest, config or other small document. Fails if it exceeds `limits::JSON_BYTES`.
    pub fn document(&self) -> Result<Vec<u8>> {
        if self.size > limits::JSON_BYTES {
            bail!(
                "it is larger than the limit of {}",
                text::size(limits::JSON_BYTES)
            );
        }
        self.head(self.size as usize)
    }
}

/// Reads a blob as a stream. It has its own position, so readers of one file do not disturb each other.
pub struct BlobReader {
    blob: Blob,
    position: u64,
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let remaining = self.blob.size.saturating_sub(self.position);
        let wanted = remaining.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let buffer = &mut buffer[..wanted];
        let offset = self.blob.offset + self.position;
        let length = match &self.blob.backing {
            Backing::File(file) => file.read_at(buffer, offset)?,
            Backing::Closed(path) => {
                let file = File::open(path)?;
                let length = file.read_at(buffer, offset)?;
                self.blob.backing = Backing::File(Arc::new(file));
                length
            }
            Backing::Memory(bytes) => (&bytes[offset as usize..]).read(buffer)?,
            Backing::Arriving(progress) => {
                let so_far = progress.wait_until(|so_far| so_far.size > offset);
                let mut reader = so_far.map_err(io::Error::other)?.reader();
                reader.position = offset;
                reader.read(buffer)?
            }
        };
        if length == 0 {
            return Err(io::Error::other(
                "the file became shorter while it was read",
            ));
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for BlobReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.blob.size.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
