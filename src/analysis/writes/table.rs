//! The contents of `src/data/writes.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::common::table::{Names, table};
use crate::model::finding::Severity;

#[derive(Deserialize)]
pub struct Table {
    pub cache: Vec<CacheVariables>,
    pub server: Vec<Server>,
    pub commands: Commands,
    pub cluster_folders: Names,
    pub s6: Names,
}

/// Variables that name the same kind of cache.
#[derive(Deserialize)]
pub struct CacheVariables {
    pub names: Vec<String>,
    /// The Python packages that need a home folder unless the first variable is set.
    #[serde(default)]
    pub packages: Vec<String>,
    #[serde(default)]
    pub is_a_list: bool,
    /// Its user writes a lock there even to read.
    #[serde(default)]
    pub is_locked: bool,
    /// The programs that use it, where there are only a few.
    #[serde(default)]
    pub programs: Vec<String>,
    /// As `packages`, for R packages and for libraries by the start of their names.
    #[serde(default)]
    pub r_packages: Vec<String>,
    #[serde(default)]
    pub libraries: Vec<String>,
    pub without: Severity,
    pub effect: String,
}

/// A program that keeps its state in a fixed folder.
#[derive(Deserialize)]
pub struct Server {
    pub program: String,
    pub folder: String,
    pub error: String,
}

/// The commands that write to a file.
#[derive(Deserialize)]
pub struct Commands {
    pub every_operand: Vec<String>,
    pub last_operand: Vec<String>,
    pub fixed_file: BTreeMap<String, String>,
}

pub static TABLE: LazyLock<Table> = table!("writes.toml");
