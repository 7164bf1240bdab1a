//! What `fix` writes.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// What `fix` wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// Where it is.
    pub path: String,
    /// What it is.
    pub format: OutputFormat,
    /// False after a dry run.
    pub written: bool,
    /// What this format could not do, and other things to know about it.
    pub notes: Vec<String>,
    /// How it was written, such as how much was copied from an earlier SIF. None of it calls for action.
    #[serde(default)]
    pub details: Vec<String>,
}

/// The kinds of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OutputFormat {
    /// A SIF file, ready to run.
    Sif,
    /// A definition file that builds from the original image.
    Def,
    /// A tar that loads both as a Docker archive and as an OCI archive.
    DockerArchive,
    /// The same tar; only the printed command differs.
    OciArchive,
    /// An OCI layout in a folder.
    Oci,
}

impl OutputFormat {
    /// The format that a path's extension stands for, in either case.
    pub(crate) fn from_extension(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?;
        [Self::Sif, Self::Def, Self::DockerArchive]
            .into_iter()
            .find(|format| format.extension().eq_ignore_ascii_case(extension))
    }

    /// Without the dot.
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::DockerArchive | Self::OciArchive => "tar",
            other => other.name(),
        }
    }

    /// As `--to` spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sif => "sif",
            Self::Def => "def",
            Self::DockerArchive => "docker-archive",
            Self::OciArchive => "oci-archive",
            Self::Oci => "oci",
        }
    }
}

/// How a SIF's file system is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SifCompression {
    /// Every runtime reads it.
    #[default]
    Gzip,
    /// Faster, and read only by Apptainer 1.4 and later.
    Zstd,
}
