//! What a package manager's database says of one package.

use std::path::{Path, PathBuf};

/// A package with the programs that it installed.
pub struct PackageFiles {
    pub name: String,
    pub is_requested: bool,
    pub programs: Vec<PathBuf>,
}

pub fn is_in_a_program_folder(path: &str) -> bool {
    let folder = Path::new(path).parent().and_then(Path::file_name);
    folder.is_some_and(|name| name == "bin" || name == "sbin" || name == "games")
}
