//! Writes the bytes of one blob to a file, over any number of connections.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::retry::Failure;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::common::progress::Progress;
use crate::formats::oci::digest::Digest;

/// A connection that brings less than this in all, or in `STALL_TIME`, counts as a failed try.
pub const HEADWAY_BYTES: u64 = 32 * limits::KIB;
const STALL_TIME: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 1 << 18;
const SHORT_DIGEST_DIGITS: usize = 12;

/// What a message calls a blob.
pub fn blob_name(digest: &Digest) -> String {
    format!("blob {}", &digest.hex[..SHORT_DIGEST_DIGITS])
}

/// How far one blob has come. Other processes may write the same bytes to the same places of the file.
pub struct Download<'a> {
    pub digest: Digest,
    /// Nothing where the manifest does not say.
    pub size: Option<u64>,
    pub file: &'a File,
    pub position: u64,
}

impl Download<'_> {
    /// Writes the body of a response from the current position on.
    pub fn receive(&mut self, mut body: impl Read, progress: &Progress) -> Result<(), Failure> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut last_headway_time = Instant::now();
        let mut last_headway_position = self.position;
        loop {
            let length = body
                .read(&mut buffer)
                .map_err(|cause| Failure::transient(format!("the download broke off: {cause}")))?;
            if length == 0 {
                break;
            }
            self.write(&buffer[..length])?;
            progress.advance(length as u64);

            if self.position >= last_headway_position + HEADWAY_BYTES {
                last_headway_time = Instant::now();
                last_headway_position = self.position;
            } else if last_headway_time.elapsed() > STALL_TIME {
                return Err(Failure::transient("the download has stalled"));
            }
        }
        if self.size.is_some_and(|size| self.position < size) {
            return Err(Failure::transient("the download broke off"));
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let most_bytes = self.size.unwrap_or(limits::DECOMPRESSED_BYTES);
        let end = self.position + bytes.len() as u64;
        if end > most_bytes {
            bail!("the registry sent more than the {most_bytes} bytes of a blob");
        }
        self.file
            .write_all_at(bytes, self.position)
            .with_context(|| "cannot write to the cache")?;
        self.position = end;
        Ok(())
    }
}
