//! Refuses the entries of a layer that exceed a limit.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::common::error::{Result, ResultExt, bail};
use crate::common::{limits, text};
use crate::formats::entry::{Entry, EntryKind, WHITEOUT_PREFIX};

/// How many characters of a path a message shows.
const LONGEST_SHOWN_PATH: usize = 120;

/// Checks each entry of one layer, and the sum of their sizes.
#[derive(Default)]
pub struct EntryLimits {
    total_bytes: u64,
}

impl EntryLimits {
    /// Checks one entry against the limits, and adds its size to the layer's total.
    pub fn admit(&mut self, entry: &Entry) -> Result<()> {
        let shown_path = || text::shorten(&entry.path.to_string_lossy(), LONGEST_SHOWN_PATH);
        check_path(&entry.path).with_context(shown_path)?;
        check_content(&entry.kind).with_context(shown_path)?;
        if let EntryKind::File { size } = entry.kind {
            self.total_bytes += size;
        }
        if self.total_bytes > limits::DECOMPRESSED_BYTES {
            bail!(
                "it expands beyond the limit of {}",
                text::size(limits::DECOMPRESSED_BYTES)
            );
        }
        Ok(())
    }
}

fn check_path(path: &Path) -> Result<()> {
    let bytes = path.as_os_str().as_bytes();
    if bytes.len() > limits::PATH_BYTES {
        bail!(
            "the path is longer than the limit of {} bytes",
            limits::PATH_BYTES
        );
    }
    // The root is a component too.
    if path.iter().count() > limits::PATH_DEPTH + 1 {
        bail!(
            "the path is deeper than the limit of {} folders",
            limits::PATH_DEPTH
        );
    }
    for name in path {
        // The longest name can have a whiteout too.
        let name = name.as_bytes();
        let name = name
            .strip_prefix(WHITEOUT_PREFIX.as_bytes())
            .unwrap_or(name);
        if name.len() > limits::NAME_BYTES {
            bail!(
                "a name is longer than the limit of {} bytes",
                limits::NAME_BYTES
            );
        }
    }
    if bytes.contains(&0) {
        bail!("the path holds a NUL byte");
    }
    Ok(())
}

fn check_content(kind: &EntryKind) -> Result<()> {
    match kind {
        EntryKind::File { size } if *size > limits::FILE_BYTES => {
            bail!(
                "the file is larger than the limit of {}",
                text::size(limits::FILE_BYTES)
            )
        }
        EntryKind::Symlink(target) if target.as_os_str().len() >= limits::PATH_BYTES => {
            bail!(
                "the link's target is longer than the limit of {} bytes",
                limits::PATH_BYTES
            )
        }
        _ => Ok(()),
    }
}
