//! What every rule file declares.

use super::fault::Fault;
use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;

/// A check that sifready makes.
#[derive(Debug)]
pub struct Rule {
    pub(crate) id: &'static str,
    pub(crate) severity: Severity,
    pub(crate) reads: Reads,
    /// When its repairs are made.
    pub(crate) phase: Phase,
    pub(crate) summary: &'static str,
    pub(crate) docs: &'static str,
    pub(crate) check: fn(&Context) -> Vec<Fault>,
}

/// What a rule needs, which decides where it applies and whether layers must be fetched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reads {
    /// An image's config. It may use the files if they are there.
    Config,
    /// An image's files.
    Files,
    /// Python packages, in an image or loose.
    Packages,
    /// Whatever there is. It applies to every input, and no layer is fetched for it.
    Always,
}

impl Reads {
    pub fn needs_layers(self) -> bool {
        matches!(self, Self::Files | Self::Packages)
    }

    pub fn applies_to_loose_wheels(self) -> bool {
        matches!(self, Self::Packages | Self::Always)
    }
}

impl Rule {
    /// Its stable id, such as `env-invalid-name`.
    pub fn id(&self) -> &'static str {
        self.id
    }

    /// The usual severity of its findings. A particular one may be more or less severe.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// One line on what it finds.
    pub fn summary(&self) -> &'static str {
        self.summary
    }

    /// Why it matters and what `fix` does, in Markdown.
    pub fn docs(&self) -> &'static str {
        self.docs
    }
}
