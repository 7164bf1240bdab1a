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
    /// Returns the value of the first of these variables that is set and not empty.
    pub fn variable(&self, names: &[&str]) -> Option<&str> {
        names
            .iter()
            .filter_map(|name| self.environment.get(*name))
            .find(|value| !value.is_empty())
            .map(String::as_str)
    }

    /// Joins `relative` to the folder that a variable names. Returns `None` if the variable has no value.
    pub fn path_under(&self, variable: &str, relative: &str) -> Option<PathBuf> {
        let folder = self.variable(&[variable])?;
        Some(Path::new(folder).join(relative))
    }
}

/// Lists the files with this extension in a configuration folder. A folder that cannot be read gives an empty list.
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
