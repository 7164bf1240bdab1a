//! The growing file of one blob. Each byte is hashed once, as it is written.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt};
use crate::formats::oci::digest::{Digest, Hasher, Hashing};

const BUFFER_BYTES: usize = 1 << 18;

/// The part of one blob that has been downloaded.
/// Other processes may write the same bytes to the same places of the file.
pub struct PartialBlob {
    file: Arc<File>,
    length: u64,
    hasher: Hasher,
    /// Its first bytes are from an earlier download. Only the final digest can show that they are right.
    pub is_resumed: bool,
}

impl PartialBlob {
    /// Hashes what the file holds already, so that the download can continue after it.
    pub fn open(file: File, digest: &Digest) -> Result<Self> {
        let file = Arc::new(file);
        let earlier = Blob::of_end(file.clone(), 0)?;
        let mut hashing = Hashing {
            inner: earlier.reader(),
            hasher: Hasher::new(Some(digest)),
        };
        let mut buffered = BufReader::with_capacity(BUFFER_BYTES, &mut hashing);
        io::copy(&mut buffered, &mut io::sink())?;
        Ok(Self {
            file,
            length: earlier.size,
            hasher: hashing.hasher,
            is_resumed: earlier.size > 0,
        })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, self.length)
            .with_context(|| "cannot write to the cache")?;
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Returns the bytes received so far, which have not been verified.
    pub fn so_far(&self) -> Blob {
        Blob::of_start(self.file.clone(), self.length)
    }

    /// Checks the digest, and returns the complete blob.
    pub fn verify(self) -> Result<Blob> {
        let blob = self.so_far();
        self.hasher.finish()?;
        Ok(blob)
    }
}
