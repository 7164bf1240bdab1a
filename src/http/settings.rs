//! What the caller says about registries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The flags and variables that bear on a pull.
#[derive(Clone, Default)]
pub struct Settings {
    pub no_https: bool,
    pub authfile: Option<PathBuf>,
    /// Files of certificate authorities to trust beside the system's.
    pub ca_files: Vec<PathBuf>,
    /// The hosts whose certificate is not checked, as pip's `trusted-host` names them.
    pub unverified_hosts: Vec<String>,
    /// Where credentials, proxies and the cache are looked up.
    pub environment: BTreeMap<String, String>,
}

impl Settings {
    /// The first of these variables that has a value.
    pub fn variable(&self, names: &[&str]) -> Option<&str> {
        names
            .iter()
            .filter_map(|name| self.environment.get(*name))
            .find(|value| !value.is_empty())
            .map(String::as_str)
    }

    /// A path in the folder that a variable names. `None` where the variable has no value.
    pub fn path_under(&self, variable: &str, relative: &str) -> Option<PathBuf> {
        let folder = self.variable(&[variable])?;
        Some(Path::new(folder).join(relative))
    }
}

/// The files of a configuration folder that have this extension. A folder that cannot be listed has none.
pub fn files_with_extension(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|file| file.extension().is_some_and(|found| found == extension))
        .collect()
}
