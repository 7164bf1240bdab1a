//! Makes a Docker image work under Apptainer and Singularity, and tells you before the upload whether it will run on
//! your cluster.
//!
//! ```
//! let mut options = sifready::Options::default();
//! options.site = Some("adastra".into());
//! let report = sifready::check("testdata/sample.tar", &options)?;
//! assert!(report.findings.iter().any(|finding| finding.rule == "env-invalid-name"));
//! # Ok::<(), sifready::Error>(())
//! ```
//!
//! Everything documented here keeps working in later releases. Structs may gain fields and enums variants.

#![warn(missing_docs)]
#![cfg_attr(not(test), warn(clippy::unwrap_used))]

mod additions;
mod analysis;
mod cli;
mod cluster;
mod common;
mod formats;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod http;
mod image;
mod input;
mod model;
mod output;
mod pipeline;
mod repair;
mod rules;
mod running;

#[cfg(test)]
mod testing;

use std::path::Path;

/// The command itself, which is no part of the library's interface.
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use common::error::Error;
pub use model::addition::{Addition, AdditionKind};
pub use model::finding::{Finding, Fix, Severity};
pub use model::inventory::{Inventory, LargePart, MpiInfo, PackageInfo, PythonInfo, SizeInfo};
pub use model::output::{Output, OutputFormat, SifCompression};
pub use model::report::{Change, Coverage, Report, RunCommand, Verdict};
pub use pipeline::options::{FixOptions, Options};
pub use rules::rule::Rule;

/// Reports what will go wrong with one input: a file, a folder, `-`, or a `docker://` reference.
pub fn check(input: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    pipeline::check::check(&pipeline::job::Job::new(options)?, input.as_ref())
}

/// Writes a repaired image, SIF or definition file, and reports the changes and what remains.
///
/// The output appears whole or not at all.
pub fn fix(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &FixOptions,
) -> Result<Report, Error> {
    pipeline::fix::Fixer::new(options)?.fix(input.as_ref(), output.as_ref(), options.force)
}

/// Every rule.
pub fn rules() -> &'static [Rule] {
    rules::catalogue::ALL
}
