//! Writes the bytes of one blob to a file, over any number of connections.

use std::io::Read;
use std::time::{Duration, Instant};

use super::partial_blob::PartialBlob;
use crate::common::error::{Result, bail};
use crate::common::limits;
use crate::formats::oci::digest::Digest;
use crate::http::retry::Failure;

/// A connection that brings less than this in all, or in `STALL_TIME`, counts as a failed try.
pub const HEADWAY_BYTES: u64 = 32 * limits::KIB;
const STALL_TIME: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 1 << 18;
const SHORT_DIGEST_DIGITS: usize = 12;

/// Returns the short name by which messages refer to a blob.
pub fn blob_name(digest: &Digest) -> String {
    format!("blob {}", &digest.hex[..SHORT_DIGEST_DIGITS])
}

/// A callback that runs each time a blob has grown. It may pause the download, or end it with an error.
pub type Watcher<'a> = dyn FnMut(&PartialBlob) -> Result<()> + 'a;

/// One blob on its way from the registry.
pub struct Download<'a, 'w> {
    pub digest: Digest,
    /// The blob's size, or `None` if the manifest does not state it.
    pub size: Option<u64>,
    pub partial: &'a mut PartialBlob,
    pub watcher: &'a mut Watcher<'w>,
}

impl Download<'_, '_> {
    /// Appends a response body that holds the blob from `position` on.
    /// Bytes that are in the file already are not written again, since they may have been used.
    pub fn receive(&mut self, mut body: impl Read, mut position: u64) -> Result<(), Failure> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut last_headway = position;
        // Only the wait for the registry counts, and not a pause that the watcher makes.
        let mut waited = Duration::ZERO;
        loop {
            let began = Instant::now();
            let length = body
                .read(&mut buffer)
                .map_err(|cause| Failure::transient(format!("the download broke off: {cause}")))?;
            waited += began.elapsed();
            if length == 0 {
                break;
            }
            let known = self
                .partial
                .length()
                .saturating_sub(position)
                .min(length as u64);
            self.append(&buffer[known as usize..length])?;
            position += length as u64;

            if position >= last_headway + HEADWAY_BYTES {
                last_headway = position;
                waited = Duration::ZERO;
            } else if waited > STALL_TIME {
                return Err(Failure::transient("the download has stalled"));
            }
        }
        if self.size.is_some_and(|size| position < size) {
            return Err(Failure::transient("the download broke off"));
        }
        Ok(())
    }

    /// Appends bytes and calls the watcher. Fails if the blob would exceed its size.
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let most_bytes = self.size.unwrap_or(limits::DECOMPRESSED_BYTES);
        if self.partial.length() + bytes.len() as u64 > most_bytes {
            bail!("the registry sent more than the {most_bytes} bytes of a blob");
        }
        self.partial.append(bytes)?;
        (self.watcher)(self.partial)
    }
}
