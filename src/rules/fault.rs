//! What a rule returns. The engine turns it into a finding.

use std::fmt::Display;
use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Offer;
use crate::target::runtime::Affects;

/// What to look up in the build history.
pub enum Origin {
    Variable(String),
    File(PathBuf),
}

pub struct Fault {
    /// Nothing for the rule's own severity.
    pub severity: Option<Severity>,
    pub subject: String,
    pub message: String,
    pub effect: Option<String>,
    pub details: Vec<String>,
    pub affects: Option<Affects>,
    pub origin: Option<Origin>,
    pub repair: Option<Offer>,
    pub advice: Option<String>,
}

impl Fault {
    pub fn new(subject: impl Display, message: impl Display) -> Self {
        Self {
            severity: None,
            subject: subject.to_string(),
            message: message.to_string(),
            effect: None,
            details: Vec::new(),
            affects: None,
            origin: None,
            repair: None,
            advice: None,
        }
    }

    pub fn in_variable(name: &str, message: impl Display) -> Self {
        Self {
            origin: Some(Origin::Variable(name.into())),
            ..Self::new(name, message).affects(Affects::ALL)
        }
    }

    pub fn in_file(path: impl Into<PathBuf>, message: impl Display) -> Self {
        let path = path.into();
        Self::new(path.display(), message).brought_by(path)
    }

    pub fn brought_by(self, file: impl Into<PathBuf>) -> Self {
        Self {
            origin: Some(Origin::File(file.into())),
            ..self
        }
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self {
            severity: Some(severity),
            ..self
        }
    }

    /// Lowers the severity where the condition holds.
    pub fn only(self, severity: Severity, when: bool) -> Self {
        if when { self.severity(severity) } else { self }
    }

    pub fn effect(self, effect: impl Display) -> Self {
        Self {
            effect: Some(effect.to_string()),
            ..self
        }
    }

    pub fn details<T: Display>(mut self, details: impl IntoIterator<Item = T>) -> Self {
        self.details
            .extend(details.into_iter().map(|detail| detail.to_string()));
        self
    }

    pub fn affects(self, affects: Affects) -> Self {
        Self {
            affects: Some(affects),
            ..self
        }
    }

    pub fn advice(self, advice: impl Display) -> Self {
        Self {
            advice: Some(advice.to_string()),
            ..self
        }
    }

    /// With no edits there is no repair.
    pub fn fix(self, description: impl Display, edits: impl IntoIterator<Item = Edit>) -> Self {
        self.repair(description, true, edits)
    }

    /// For a repair that changes how a working program starts.
    pub fn opt_in_fix(
        self,
        description: impl Display,
        edits: impl IntoIterator<Item = Edit>,
    ) -> Self {
        self.repair(description, false, edits)
    }

    pub fn drop_variable(self) -> Self {
        let name = self.subject.clone();
        self.fix(format!("drop `{name}`"), [Edit::DropVariable(name)])
    }

    /// Makes the repair wait for a request, where it could change what a working image does.
    pub fn on_request(mut self, when: bool) -> Self {
        if when && let Some(repair) = &mut self.repair {
            repair.is_safe = false;
        }
        self
    }

    /// Offers to append the folders that are not there yet.
    pub fn add_to_library_path<'a>(
        self,
        context: &Context,
        folders: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known = context.image.env.get("LD_LIBRARY_PATH").unwrap_or_default();
        let new: Vec<&str> = folders
            .into_iter()
            .filter(|folder| !known.split(':').any(|other| other == *folder))
            .collect();
        let edits = new.iter().map(|folder| Edit::AppendToPath {
            name: "LD_LIBRARY_PATH",
            folder: folder.to_string(),
        });
        self.opt_in_fix(format!("add {} to LD_LIBRARY_PATH", list(&new, 3)), edits)
    }

    pub fn repair(
        self,
        description: impl Display,
        is_safe: bool,
        edits: impl IntoIterator<Item = Edit>,
    ) -> Self {
        let edits: Vec<Edit> = edits.into_iter().collect();
        let repair = (!edits.is_empty()).then(|| Offer {
            description: description.to_string(),
            is_safe,
            edits,
        });
        Self { repair, ..self }
    }
}
