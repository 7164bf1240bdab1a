//! How much a failure matters to the user.

use crate::model::finding::Severity;

/// How much it matters that a file loads, or an import succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Demand {
    /// Only an optional part needs it, or a use that nobody named.
    Optional,
    /// Something that users start needs it, or the command probably does.
    Likely,
    /// The command, a `--command` or the plain import of a package fails without it.
    Certain,
}

impl Demand {
    pub fn severity(self) -> Severity {
        match self {
            Self::Optional => Severity::Note,
            Self::Likely => Severity::Warning,
            Self::Certain => Severity::Error,
        }
    }
}
