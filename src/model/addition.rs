//! What a report says about the files and packages that the user added.

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// One file, folder or Python package that was put into the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Addition {
    /// What it is.
    pub kind: AdditionKind,
    /// The path of a file or folder as it was given, or the file name of a package's wheel.
    pub source: String,
    /// Where it is in the image. For a package, the folder that Python imports it from.
    pub path: String,
    /// The SHA-256 of the file or wheel. That of a folder covers the names, modes and contents in it.
    pub digest: String,
    /// A package's name.
    pub name: Option<String>,
    /// A package's version.
    pub version: Option<String>,
    /// The version of the package that Python found before.
    pub replaces: Option<String>,
    /// The Python that a package was installed for.
    #[serde(default)]
    pub python: Option<String>,
    /// The index or folder that a package was found in. `None` for a wheel that was named by itself.
    #[serde(default)]
    pub index: Option<String>,
}

/// The kinds of addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AdditionKind {
    /// A single file.
    File,
    /// A folder with all that is in it.
    Folder,
    /// A Python package, installed from a wheel.
    Package,
}

impl Addition {
    pub(crate) fn new(
        kind: AdditionKind,
        source: String,
        path: &Path,
        digest: impl Display,
    ) -> Self {
        Self {
            kind,
            source,
            path: path.display().to_string(),
            digest: digest.to_string(),
            name: None,
            version: None,
            replaces: None,
            python: None,
            index: None,
        }
    }

    /// `NAME==VERSION` for a package, and else its path in the image.
    pub(crate) fn title(&self) -> String {
        match (&self.name, &self.version) {
            (Some(name), Some(version)) => format!("{name}=={version}"),
            _ => self.path.clone(),
        }
    }
}
