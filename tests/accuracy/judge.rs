//! Compares a verdict with what really happens. It runs nothing itself.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::cause;

/// How a verdict compares with the truth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    NotInstallable,
    /// It works, and is called ready.
    Ready,
    /// It works, and has a warning.
    Warned,
    /// It works, and each error is about another installed package, whose import does fail.
    DependencyFails,
    /// An error is about something that works.
    FalseError,
    CauseNamed,
    /// It fails and is not called ready, but no finding names the cause.
    OtherFinding,
    FalseReady,
}

/// What a command did under Apptainer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Truth {
    pub works: bool,
    pub stderr: String,
}

/// An error or a warning of a report.
#[derive(Deserialize)]
pub struct Finding {
    pub severity: String,
    pub subject: String,
    pub message: String,
    pub effect: Option<String>,
    pub details: Vec<String>,
}

static IMPORT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"`import ([\w.]+)`").unwrap());

impl Finding {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }

    /// Returns the modules whose import it says will fail.
    pub fn failing_modules(&self) -> Vec<&str> {
        let texts = self.effect.iter().chain(&self.details);
        texts
            .flat_map(|text| IMPORT.captures_iter(text))
            .map(|found| found.get(1).unwrap().as_str())
            .collect()
    }

    fn names_cause_of(&self, failure: &Truth) -> bool {
        let effect = self.effect.as_deref().unwrap_or_default();
        let text = format!("{}\n{effect}", self.message);
        let mut patterns = cause::patterns(&failure.stderr).into_iter();
        patterns.any(|pattern| pattern.is_match(&text))
    }
}

/// Judges the findings on an environment, given what its command did. `imports` says whether a module really imports.
///
/// An error is false if any import that it lists works, even where the command fails. One that lists no import is
/// false if the command works.
pub fn environment(
    findings: &[Finding],
    truth: &Truth,
    mut imports: impl FnMut(&str) -> bool,
) -> Outcome {
    let is_false = |error: &Finding| match error.failing_modules().as_slice() {
        [] => truth.works,
        modules => modules.iter().any(|module| imports(module)),
    };
    let mut errors = findings.iter().filter(|finding| finding.is_error());
    let has_errors = errors.clone().next().is_some();
    if errors.any(is_false) {
        return Outcome::FalseError;
    }
    match (truth.works, findings.is_empty()) {
        (true, true) => Outcome::Ready,
        (true, false) if has_errors => Outcome::DependencyFails,
        (true, false) => Outcome::Warned,
        (false, true) => Outcome::FalseReady,
        (false, false) if is_cause_named(findings, truth) => Outcome::CauseNamed,
        (false, false) => Outcome::OtherFinding,
    }
}

/// Judges what the findings say of one installed package, given what the import of its main module did.
pub fn package(findings: &[Finding], name: &str, module: &str, truth: &Truth) -> Outcome {
    let lists_it = |finding: &Finding| finding.failing_modules().contains(&module);
    let is_accused = findings.iter().any(|finding| {
        let is_only_subject = finding.subject == name && finding.failing_modules().is_empty();
        finding.is_error() && (lists_it(finding) || is_only_subject)
    });
    let is_mentioned = findings
        .iter()
        .any(|finding| lists_it(finding) || finding.subject == name);
    match truth.works {
        true if is_accused => Outcome::FalseError,
        true if is_mentioned => Outcome::Warned,
        true => Outcome::Ready,
        false if is_cause_named(findings, truth) => Outcome::CauseNamed,
        false if is_mentioned => Outcome::OtherFinding,
        false => Outcome::FalseReady,
    }
}

fn is_cause_named(findings: &[Finding], failure: &Truth) -> bool {
    findings
        .iter()
        .any(|finding| finding.names_cause_of(failure))
}
