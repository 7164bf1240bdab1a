//! What a report says about one fault.

use serde::{Deserialize, Serialize};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing, such as a check that could not be made.
    Note,
    /// It will probably fail, or a file could not be analysed.
    Warning,
    /// It will fail or get wrong values.
    Error,
}

impl std::fmt::Display for Severity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// One cause, with what it leads to and what to do. Secrets are masked in every field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The rule's id, such as `env-invalid-name`.
    pub rule: String,
    /// After the site's policy and waivers.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// The variable, path or package that it is about. Waivers match this.
    pub subject: String,
    /// What the user would have seen.
    pub effect: Option<String>,
    /// Further facts, a line each.
    pub details: Vec<String>,
    /// The runtimes that it affects, where the fault is a runtime's.
    pub runtimes: Option<String>,
    /// The build step that brought it in.
    pub origin: Option<String>,
    /// The repair that `fix` can make.
    pub fix: Option<Fix>,
    /// What the user can do.
    pub advice: Option<String>,
    /// The reason of the waiver that made it a note.
    pub waiver: Option<String>,
    /// It has its severity only because the site's policy says so.
    #[serde(default)]
    pub policy: bool,
    /// The rule's own severity, where the site's policy has raised that. `None` for what only the policy forbids.
    #[serde(default)]
    pub raised_from: Option<Severity>,
}

impl Finding {
    /// Whether `fix` repairs it without being asked to.
    pub(crate) fn has_safe_fix(&self) -> bool {
        self.fix.as_ref().is_some_and(|fix| fix.safe)
    }
}

/// A repair on offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fix {
    /// What it does.
    pub description: String,
    /// A safe repair is made by default; any other only on request.
    pub safe: bool,
}

/// What a report says about a rule itself. The writers of reports take this, since they cannot import the rules.
pub struct RulePage {
    pub id: &'static str,
    pub severity: Severity,
    pub summary: &'static str,
    pub docs: &'static str,
}
