//! Where Python keeps the bytecode of a source file.

use std::path::{Path, PathBuf};

pub const CACHE_FOLDER: &str = "__pycache__";

/// Returns the folder that holds a source file's bytecode, and the prefix of the bytecode files' names.
/// Returns `None` for a file that is not Python source.
pub fn place_of(source: &Path) -> Option<(PathBuf, &str)> {
    let name = source.file_name()?.to_str()?;
    let name_start = name
        .strip_suffix("py")
        .filter(|start| start.ends_with('.'))?;
    Some((source.with_file_name(CACHE_FOLDER), name_start))
}

/// What the first 16 bytes of a bytecode file say about its source (PEP 552).
#[derive(Debug, PartialEq)]
pub enum SourceStamp {
    /// It is used for a source file with this time and size.
    Time { mtime: u32, size: u32 },
    /// It goes by a hash of the source, or by nothing.
    Hash,
}

impl SourceStamp {
    /// Reads the start of a bytecode file. `None` where it is too short.
    pub fn read(head: &[u8]) -> Option<Self> {
        let word = |index: usize| {
            Some(u32::from_le_bytes(
                head.get(4 * index..4 * index + 4)?.try_into().ok()?,
            ))
        };
        Some(if word(1)? & 1 == 1 {
            Self::Hash
        } else {
            Self::Time {
                mtime: word(2)?,
                size: word(3)?,
            }
        })
    }
}
