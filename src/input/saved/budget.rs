//! Bounds the memory that the manifests and configs of one archive take.

use crate::common::error::{Result, bail};
use crate::common::{limits, text};

/// Counts the bytes of all manifests and configs.
/// Every image's documents are held until one image is chosen, so their sum needs a limit too.
#[derive(Default)]
pub struct DocumentBudget {
    used_bytes: u64,
}

impl DocumentBudget {
    pub fn charge(&mut self, bytes: u64) -> Result<()> {
        // A document that is too large by itself fails when it is read, with a message of its own.
        self.used_bytes += bytes.min(limits::JSON_BYTES);
        if self.used_bytes > limits::ALL_JSON_BYTES {
            bail!(
                "its manifests and configs together exceed the limit of {}",
                text::size(limits::ALL_JSON_BYTES)
            );
        }
        Ok(())
    }
}
