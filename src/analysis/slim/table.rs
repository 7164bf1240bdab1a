//! The rows of `src/data/slimming.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::common::table::table;

#[derive(Deserialize)]
pub struct Table {
    pub old_processors: Vec<String>,
    pub cache: Vec<CacheKind>,
    pub gpu_file: Vec<GpuFileName>,
}

/// Where one tool keeps its downloads.
#[derive(Deserialize)]
pub struct CacheKind {
    pub tool: String,
    pub folder: String,
    pub variable: Option<String>,
    #[serde(default)]
    keep: Vec<String>,
    only: Option<Vec<String>>,
}

impl CacheKind {
    /// Whether this name in the folder is left out.
    pub fn drops(&self, name: &str) -> bool {
        let is_in = |names: &[String]| names.iter().any(|listed| listed == name);
        !is_in(&self.keep) && self.only.as_deref().is_none_or(is_in)
    }
}

/// The name of a file that is for one GPU, wherever it lies.
#[derive(Deserialize)]
pub struct GpuFileName {
    pub start: String,
    pub end: String,
}

pub static TABLE: LazyLock<Table> = table!("slimming.toml");
