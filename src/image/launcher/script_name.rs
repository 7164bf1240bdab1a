//! What a piece of shell text is called, since not all of it is in a file.

use std::fmt;
use std::path::{Path, PathBuf};

/// Where a script comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ScriptName {
    File(PathBuf),
    /// A section of the definition file, by its title, such as `%environment`.
    Section(String),
    /// The words of ENTRYPOINT, CMD or a `--command`.
    Command,
}

impl ScriptName {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Section(_) | Self::Command => None,
        }
    }

    pub fn is_file(&self, path: &str) -> bool {
        self.file() == Some(Path::new(path))
    }
}

impl fmt::Display for ScriptName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Section(title) => formatter.write_str(title),
            Self::Command => formatter.write_str("the command"),
        }
    }
}
