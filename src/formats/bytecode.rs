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
