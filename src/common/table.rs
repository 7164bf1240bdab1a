//! The curated tables in `src/data`, which are compiled into the program.

use std::ffi::OsStr;

use serde::Deserialize;

/// A row that only lists names. Its reason or source stays in the file.
#[derive(Deserialize)]
pub struct Names {
    pub names: Vec<String>,
}

impl Names {
    pub fn contains(&self, name: impl AsRef<OsStr>) -> bool {
        self.names
            .iter()
            .any(|listed| name.as_ref() == listed.as_str())
    }
}

/// Expands to a `LazyLock` that parses this file of `src/data`. An optional function converts the parsed table.
macro_rules! table {
    ($file:literal) => {
        table!($file, std::convert::identity)
    };
    ($file:literal, $convert:expr) => {
        std::sync::LazyLock::new(|| {
            let text = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/data/", $file));
            ($convert)(toml::from_str(text).expect(concat!($file, " is valid")))
        })
    };
}

pub(crate) use table;
