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

mod analysis;
mod batch;
mod blob;
mod cli;
mod definition;
mod edit;
mod engine;
mod error;
mod facts;
mod finding;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzz;
mod image;
mod job;
mod launcher;
mod layer;
mod limits;
mod options;
mod output;
mod plan;
mod process_limits;
mod report;
mod resources;
mod rootfs;
mod rules;
mod scan;
mod shell;
mod site;
mod source;
mod subject;
#[cfg(test)]
mod testing;
mod text;
mod version;

use std::path::Path;

/// The command itself, which is no part of the library's interface.
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use error::Error;
pub use finding::{Finding, Fix, Severity};
pub use options::{FixOptions, Options, OutputFormat, SifCompression};
pub use report::inventory::{Inventory, PackageInfo, PythonInfo};
pub use report::{Change, Output, Report, RunCommand, Verdict};
pub use rules::Rule;

/// Reports what will go wrong with one input: a file, a folder, `-`, or a `docker://` reference.
pub fn check(input: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    job::Job::new(options)?.check(input.as_ref())
}

/// Writes a repaired image, SIF or definition file, and reports the changes and what remains.
///
/// The output appears whole or not at all.
pub fn fix(input: impl AsRef<Path>, output: impl AsRef<Path>, options: &FixOptions) -> Result<Report, Error> {
    job::Fixer::new(options)?.fix(input.as_ref(), output.as_ref(), options.force)
}

/// Every rule.
pub fn rules() -> &'static [Rule] {
    rules::ALL
}
