//! Tells code, which everyone may read, from what is private, by a file's name and by what was seen in it.

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::secrets::credential::Credential;
use crate::analysis::shell::script::Script;
use crate::common::table::{Names, table};
use crate::formats::elf::file::Elf;
use crate::image::rootfs::tree::Inode;

#[derive(Deserialize)]
struct Table {
    private_folders: Names,
    private_words: Names,
    private_endings: Names,
    key_variable_words: Names,
    code_endings: Names,
    library_folders: Names,
}

static TABLE: LazyLock<Table> = table!("private_files.toml");

/// Whether a file is code: an ELF file, a script, a package's metadata, or a file with an ending that code has.
pub fn is_code(path: &Path, inode: &Inode) -> bool {
    if inode.file_size().is_none() {
        return false;
    }
    let has_code_ending = path
        .extension()
        .is_some_and(|ending| TABLE.code_endings.contains(ending));
    let is_package_metadata = path
        .parent()
        .and_then(Path::extension)
        .is_some_and(|ending| ending == "dist-info" || ending == "egg-info");
    has_code_ending || is_package_metadata || inode.has::<Elf>() || inode.has::<Script>()
}

pub fn is_credential(inode: &Inode) -> bool {
    inode.has::<Credential>()
}

/// Whether a folder is named like one that holds credentials, such as `.ssh`, and lies outside any library.
pub fn is_private_folder(path: &Path) -> bool {
    let is_listed = path
        .file_name()
        .is_some_and(|name| TABLE.private_folders.contains(name));
    is_listed && !is_in_a_library(path)
}

/// Whether a file is named like a private one, such as `secrets.yaml`, `prod.env` or `.bash_history`.
/// Code and the files of a library do not count.
pub fn has_private_name(path: &Path, inode: &Inode) -> bool {
    let name = path.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();
    let has_private_word = name
        .split(['.', '_', '-'])
        .any(|word| TABLE.private_words.contains(word));
    let has_private_ending = name
        .rsplit_once('.')
        .is_some_and(|(_, ending)| TABLE.private_endings.contains(ending));
    if !has_private_word && !has_private_ending {
        return false;
    }
    inode.file_size().is_some() && !is_code(path, inode) && !is_in_a_library(path)
}

/// Whether a variable such as `KEY_FILE` says that the path in it leads to a key.
pub fn is_key_variable(name: &str) -> bool {
    let words = &TABLE.key_variable_words.names;
    words.iter().any(|word| name.contains(word))
}

fn is_in_a_library(path: &Path) -> bool {
    path.iter().any(|name| TABLE.library_folders.contains(name))
}
