//! The contents of `src/data/helpers.toml`, whose head explains each field.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::common::table::{Names, table};

#[derive(Deserialize)]
pub struct Table {
    pub launchers: Names,
    pub of_the_host: Names,
    pub tool: HashMap<String, Tool>,
    pub user: Vec<HelperUser>,
}

/// A program or file that packages need, and the ways in which an image may have it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub title: Option<String>,
    pub alternatives: Vec<String>,
    pub variables: Vec<String>,
    pub files: Vec<String>,
    pub advice: Option<String>,
    /// By the major release of CUDA.
    pub wheels: HashMap<String, String>,
}

/// A package that calls such tools.
#[derive(Deserialize)]
pub struct HelperUser {
    #[serde(default)]
    pub packages: Vec<String>,
    pub r_package: Option<String>,
    #[serde(default)]
    pub module: String,
    #[serde(default)]
    pub uses: Vec<String>,
    #[serde(default)]
    pub used_by: Vec<String>,
    #[serde(default)]
    pub unless_installed: Vec<String>,
    #[serde(default)]
    pub unless_set: Vec<String>,
    pub gpu: Option<GpuCondition>,
    pub needs: Vec<String>,
    pub reliance: Reliance,
    pub purpose: String,
    pub error: String,
}

/// The kind of job in which a package needs its tools.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuCondition {
    Any,
    Nvidia,
    None,
}

/// How much of a package is lost without its tools.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reliance {
    /// A feature that few of its users want.
    Rare,
    /// A common feature.
    Part,
    /// All that it is for.
    Whole,
    /// Its import fails.
    Import,
}

pub static TABLE: LazyLock<Table> = table!("helpers.toml");
