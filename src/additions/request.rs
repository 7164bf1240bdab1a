//! What the user asked to add, whatever the input is.

use std::path::PathBuf;

use crate::common::error::{Result, bail};

/// The additions that flags name.
#[derive(Clone, Default)]
pub struct AdditionRequest {
    /// Each file or folder on this machine, with its path in the image.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Wheels, and folders of them.
    pub wheels: Vec<PathBuf>,
    /// Each as a line of a requirements file.
    pub pip: Vec<String>,
    /// Requirements files and locks.
    pub requirements: Vec<PathBuf>,
    /// The file of a conda environment.
    pub conda: Option<PathBuf>,
    /// The Python packages to uninstall.
    pub removed: Vec<String>,
    /// The image's own packages may be changed, to cure what is found.
    pub mends: bool,
}

impl AdditionRequest {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.has_packages() && self.removed.is_empty()
    }

    /// Whether it may install any package.
    pub fn has_packages(&self) -> bool {
        !self.wheels.is_empty()
            || !self.pip.is_empty()
            || !self.requirements.is_empty()
            || self.conda.is_some()
            || self.mends
    }

    pub fn validate(&self) -> Result<()> {
        for (source, destination) in &self.files {
            if !destination.is_absolute() {
                bail!(
                    "--add {}: its path in the image must begin with `/`, and {} does not",
                    source.display(),
                    destination.display()
                );
            }
        }
        Ok(())
    }
}
