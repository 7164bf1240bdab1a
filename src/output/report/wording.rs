//! The words that several formats share.

use crate::common::text::{count, size};
use crate::model::addition::Addition;
use crate::model::finding::{Finding, Severity};
use crate::model::inventory::{Inventory, LargePart, PackageInfo};
use crate::model::report::{Change, Report, Verdict};

const WILL_FAIL: &str = "will fail";
const BREAKS_POLICY: &str = "breaks policy";
const MAY_FAIL: &str = "may fail";
const NOT_CHECKED: &str = "not checked";
const READY: &str = "ready";
/// Every wording of a verdict, the worst first.
pub(super) const VERDICTS: [&str; 5] = [WILL_FAIL, BREAKS_POLICY, MAY_FAIL, NOT_CHECKED, READY];

impl Report {
    /// "1 error, 2 notes".
    pub(super) fn tally(&self) -> String {
        if self.findings.is_empty() {
            return "no findings".into();
        }
        let mut counts = Vec::new();
        for severity in [Severity::Error, Severity::Warning, Severity::Note] {
            let findings = self.findings.iter();
            let number = findings.filter(|found| found.severity == severity).count();
            if number > 0 {
                counts.push(count(number, &severity.to_string()));
            }
        }
        counts.join(", ")
    }

    /// `None` for an input that could not be read.
    pub(super) fn coverage_line(&self) -> Option<String> {
        let coverage = &self.coverage;
        if coverage.covered.is_empty() {
            return None;
        }
        Some(format!(
            "covers {}; not {}",
            coverage.covered.join(", "),
            coverage.not_covered.join(", nor ")
        ))
    }

    /// Form, name and platform, and of a built image its size, builder and signature.
    pub(super) fn identity(&self) -> String {
        let mut parts: Vec<String> = [&self.form, &self.image, &self.platform]
            .into_iter()
            .flatten()
            .cloned()
            .collect();
        parts.extend(self.stored_bytes.map(size));
        parts.extend(
            self.built_by
                .as_ref()
                .map(|builder| format!("built by {builder}")),
        );
        parts.extend(
            self.signed
                .map(|is_signed| if is_signed { "signed" } else { "not signed" }.to_owned()),
        );
        parts.join(", ")
    }

    /// Whether the verdict would be milder without the site's policy.
    pub(super) fn only_breaks_policy(&self) -> bool {
        let worst = self.worst();
        let mut decisive = self
            .findings
            .iter()
            .filter(|finding| Some(finding.severity) == worst);
        worst > Some(Severity::Note) && decisive.all(|finding| finding.policy)
    }

    pub(super) fn verdict_words(&self) -> &'static str {
        match self.verdict {
            _ if self.only_breaks_policy() => BREAKS_POLICY,
            Verdict::Ready => READY,
            Verdict::AtRisk => MAY_FAIL,
            Verdict::WillFail => WILL_FAIL,
            Verdict::NotChecked => NOT_CHECKED,
        }
    }
}

impl Finding {
    /// What follows the message and the details: a label and a text for each field that is present.
    pub(super) fn labelled_lines(&self) -> Vec<(&'static str, String)> {
        let fields = [
            ("effect", self.effect.clone()),
            ("affects", self.runtimes.clone()),
            ("from", self.origin.clone()),
            ("fix", self.fix_text()),
            ("advice", self.advice.clone()),
            ("waived", self.waiver.clone()),
        ];
        let mut lines = Vec::new();
        for (label, text) in fields {
            if let Some(text) = text {
                lines.push((label, text));
            }
        }
        lines
    }

    fn fix_text(&self) -> Option<String> {
        let fix = self.fix.as_ref()?;
        if fix.safe {
            Some(format!("{} (safe)", fix.description))
        } else {
            Some(format!("{} (with --apply {})", fix.description, self.rule))
        }
    }
}

impl Change {
    /// The rule that called for it, or that the user did.
    pub(super) fn cause(&self) -> &str {
        self.rule.as_deref().unwrap_or("requested")
    }
}

impl Addition {
    /// What it is, and where it came from or what it replaces.
    pub(super) fn description(&self) -> String {
        let title = self.title();
        match (&self.name, &self.replaces) {
            (None, _) => format!("{title}, from {}", self.source),
            (Some(_), Some(old)) => format!("{title}, in place of {old}"),
            (Some(_), None) => title,
        }
    }

    /// Says which Python a package went to, and where it came from. Empty for a file.
    pub(super) fn route(&self) -> String {
        let python = self.python.as_ref().map(|python| format!(", for {python}"));
        let index = self.index.as_ref().map(|index| format!(", from {index}"));
        python.unwrap_or_default() + &index.unwrap_or_default()
    }
}

impl Inventory {
    /// Everything but the packages, in a few words each.
    pub(super) fn overview(&self) -> Vec<String> {
        let mut parts = Vec::new();
        parts.extend(self.libc.clone());
        for python in &self.pythons {
            let version = python.version.as_deref().unwrap_or("?");
            parts.push(format!("Python {version} ({})", python.path));
        }
        parts.extend_from_slice(&self.gpu_toolkits);
        for mpi in &self.mpi {
            let version = mpi.version.as_deref().unwrap_or("?");
            let speaks = [std::slice::from_ref(&mpi.pmi), &mpi.fabrics[..]].concat();
            let part = format!("{} {version} ({})", mpi.family, speaks.join(", "));
            // One build has a library for each binary interface.
            if !parts.contains(&part) {
                parts.push(part);
            }
        }
        parts
    }
}

impl LargePart {
    pub(super) fn title(&self) -> String {
        if self.is_rest {
            format!("the rest of {}", self.path)
        } else {
            self.path.clone()
        }
    }
}

impl PackageInfo {
    /// Symbol versions, such as `GLIBC_2.27`.
    pub(super) fn needs(&self) -> Vec<String> {
        self.highest_versions
            .iter()
            .map(|(family, version)| format!("{family}_{version}"))
            .collect()
    }
}
