//! What a writer is asked for, and what it hands back.

use std::path::{Path, PathBuf};

use super::atomic::Partial;
use super::place;
use crate::common::error::Result;
use crate::model::output::{OutputFormat, SifCompression};

/// One output and the rules for its place.
#[derive(Clone, Copy)]
pub struct OutputRequest<'a> {
    pub path: &'a Path,
    pub format: OutputFormat,
    pub compression: SifCompression,
    /// An earlier SIF to copy compressed blocks from.
    pub reuse: Option<&'a Path>,
    pub force: bool,
    pub dry_run: bool,
    /// The output is to take the place of the SIF that it is made of.
    pub replaces_its_input: bool,
    /// What the job reads. The output replaces none of it, and is no more open than any of it.
    pub inputs: &'a [PathBuf],
}

/// Complete files that still have their hidden names, in the order in which they must appear.
#[derive(Default)]
pub struct Staged {
    pub files: Vec<Partial>,
    pub notes: Vec<String>,
    /// How it was written, for `--verbose`.
    pub details: Vec<String>,
}

impl OutputRequest<'_> {
    /// Refuses a path that the output must not take. A dry run replaces nothing, so it needs no `force`.
    pub fn ensure_free(&self) -> Result<()> {
        let is_folder = self.format == OutputFormat::Oci;
        let may_exist = self.force || self.dry_run;
        let protected = if self.replaces_its_input {
            &[]
        } else {
            self.inputs
        };
        place::ensure_free(self.path, is_folder, may_exist, protected)
    }
}
