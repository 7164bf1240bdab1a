//! The places in an image's metadata where a secret can stand.

use std::fmt;
use std::path::PathBuf;

use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::Id;

/// Where a text is, which decides what removing a secret from it would do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SecretPlace {
    /// An entry of Env, by its name.
    Variable(String),
    /// An assignment in a script that is sourced at every start.
    Export {
        script: ScriptName,
        name: String,
    },
    Command,
    /// Any other code in a script that runs.
    Code(PathBuf),
    Label,
    History,
    Config,
    /// A comment, help text or recipe in a built image.
    Notes(PathBuf),
    SifDefinition,
    /// A script that a later layer replaced or deleted.
    LowerLayer(Id),
    /// The user's own definition file, which named the image.
    OwnDefinition,
}

impl SecretPlace {
    /// Whether it is a record of the build, which no program reads.
    pub fn is_record(&self) -> bool {
        matches!(
            self,
            Self::History | Self::Config | Self::Notes(_) | Self::SifDefinition
        )
    }

    /// Whether it is an assignment in `%environment` or `%appenv`.
    pub fn is_in_a_definitions_section(&self) -> bool {
        matches!(
            self,
            Self::Export {
                script: ScriptName::Section(_),
                ..
            }
        )
    }

    /// Returns the name of the variable whose value it is, or `None` for any other place.
    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Variable(name) | Self::Export { name, .. } => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for SecretPlace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = match self {
            Self::Export { script, .. } => return script.fmt(formatter),
            Self::Code(path) | Self::Notes(path) => {
                return path.display().fmt(formatter);
            }
            Self::Variable(_) => "the image's variables",
            Self::Command => "the command",
            Self::Label => "a label",
            Self::History => "the build history",
            Self::Config => "the image's settings",
            Self::SifDefinition => "the SIF's definition file",
            Self::LowerLayer(_) => "a replaced script that the image's layers still hold",
            Self::OwnDefinition => "your definition file",
        };
        formatter.write_str(name)
    }
}
