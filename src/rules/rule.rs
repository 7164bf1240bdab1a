//! What every rule file declares.

use super::fault::Fault;
use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::repair::plan::{Offer, Phase};

/// A check that sifready makes.
#[derive(Debug)]
pub struct Rule {
    pub(crate) id: &'static str,
    pub(crate) severity: Severity,
    pub(crate) reads: Reads,
    pub(crate) repairs: Repairs,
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

/// Whether a rule offers repairs, and in which phase they are made.
#[derive(Clone, Copy, Debug)]
pub enum Repairs {
    None,
    OnRequest(Phase),
    /// At least some of them are made without a request.
    ByDefault(Phase),
}

impl Repairs {
    pub fn phase(self) -> Option<Phase> {
        match self {
            Self::None => None,
            Self::OnRequest(phase) | Self::ByDefault(phase) => Some(phase),
        }
    }

    /// Whether a rule that declares this may make such an offer.
    pub fn allows(self, offer: &Offer) -> bool {
        matches!(
            (self, offer.is_safe),
            (Self::ByDefault(_), _) | (Self::OnRequest(_), false)
        )
    }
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
