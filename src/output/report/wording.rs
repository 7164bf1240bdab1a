//! The words that several formats share.

use crate::common::text::count;
use crate::model::finding::{Finding, Severity};
use crate::model::inventory::{Inventory, PackageInfo};
use crate::model::report::{Report, Verdict};

impl Report {
    /// "1 error, 2 notes".
    pub(super) fn tally(&self) -> String {
        let of = |severity: Severity| {
            (
                severity,
                self.findings
                    .iter()
                    .filter(|finding| finding.severity == severity)
                    .count(),
            )
        };
        let present = [Severity::Error, Severity::Warning, Severity::Note]
            .map(of)
            .into_iter()
            .filter(|(_, number)| *number > 0);
        let words: Vec<String> = present
            .map(|(severity, number)| count(number, &severity.to_string()))
            .collect();
        if words.is_empty() {
            "no findings".into()
        } else {
            words.join(", ")
        }
    }

    /// Form, name and platform.
    pub(super) fn identity(&self) -> String {
        [&self.form, &self.image, &self.platform]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Verdict {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::AtRisk => "may fail",
            Self::WillFail => "will fail",
            Self::NotChecked => "not checked",
        }
    }
}

/// The lines under a finding's message, each with its label.
pub fn explanation(finding: &Finding) -> Vec<(&'static str, String)> {
    let fix = finding.fix.as_ref().map(|fix| match fix.safe {
        true => format!("{} (safe)", fix.description),
        false => format!("{} (with --apply {})", fix.description, finding.rule),
    });
    let labelled = [
        ("effect", &finding.effect),
        ("affects", &finding.runtimes),
        ("from", &finding.origin),
        ("fix", &fix),
        ("advice", &finding.advice),
        ("waived", &finding.waiver),
    ];
    let details = finding.details.iter().map(|detail| ("", detail.clone()));
    details
        .chain(
            labelled
                .into_iter()
                .filter_map(|(label, text)| Some((label, text.clone()?))),
        )
        .collect()
}

impl Inventory {
    /// Everything but the packages, in a few words each.
    pub(super) fn overview(&self) -> Vec<String> {
        let pythons = self.pythons.iter().map(|python| {
            format!(
                "Python {} ({})",
                python.version.as_deref().unwrap_or("?"),
                python.path
            )
        });
        self.libc
            .iter()
            .cloned()
            .chain(pythons)
            .chain(self.gpu_toolkits.iter().cloned())
            .collect()
    }
}

impl PackageInfo {
    pub(super) fn needs(&self) -> Vec<String> {
        self.highest_versions
            .iter()
            .map(|(family, version)| format!("{family}_{version}"))
            .collect()
    }
}
