//! One write that a tool makes by itself.

use std::path::PathBuf;

use crate::analysis::demand::Demand;

/// A write into the image that the job did not ask for.
pub struct ToolWrite {
    /// Who does what, as a message has it before the target.
    pub action: String,
    pub target: PathBuf,
    /// What the tool prints.
    pub error: String,
    pub demand: Demand,
    /// The variables with which the tool does not write. Without any, it needs `--writable-tmpfs`.
    pub settings: Vec<(&'static str, &'static str)>,
    /// How the image's author can avoid it.
    pub avoidance: Option<&'static str>,
}

impl ToolWrite {
    pub fn new(action: impl Into<String>, target: impl Into<PathBuf>, error: &str) -> Self {
        Self {
            action: action.into(),
            target: target.into(),
            error: error.into(),
            demand: Demand::Likely,
            settings: Vec::new(),
            avoidance: None,
        }
    }

    pub fn at_most(self, demand: Demand) -> Self {
        Self {
            demand: self.demand.min(demand),
            ..self
        }
    }

    pub fn unless_set(mut self, name: &'static str, value: &'static str) -> Self {
        self.settings.push((name, value));
        self
    }

    pub fn avoided_by(self, advice: &'static str) -> Self {
        Self {
            avoidance: Some(advice),
            ..self
        }
    }

    /// Whether the printed command must have `--writable-tmpfs` for it.
    pub fn needs_an_overlay(&self) -> bool {
        self.settings.is_empty() && self.demand > Demand::Optional
    }
}
