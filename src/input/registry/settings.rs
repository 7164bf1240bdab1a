//! What the caller says about registries.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// The flags and variables that bear on a pull.
#[derive(Clone, Default)]
pub struct Settings {
    pub no_https: bool,
    pub authfile: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// Where credentials, proxies and the cache are looked up.
    pub environment: BTreeMap<String, String>,
}

impl Settings {
    /// The first of these variables that has a value.
    pub fn variable(&self, names: &[&str]) -> Option<&str> {
        names
            .iter()
            .find_map(|name| {
                self.environment
                    .get(*name)
                    .filter(|value| !value.is_empty())
            })
            .map(String::as_str)
    }
}
