//! Tells what will fail from what a site's policy forbids. The JSON's `verdict` and `severity` merge the two.

use crate::model::finding::{Finding, Severity};
use crate::model::report::{Report, Verdict};

/// One thing that a reader is told about an input. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    WillFail,
    MayFail,
    BreaksPolicy,
    NotChecked,
    Ready,
}

impl Standing {
    const ALL: [Self; 5] = [
        Self::WillFail,
        Self::MayFail,
        Self::BreaksPolicy,
        Self::NotChecked,
        Self::Ready,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::WillFail => "will fail",
            Self::MayFail => "may fail",
            Self::BreaksPolicy => "breaks policy",
            Self::NotChecked => "not checked",
            Self::Ready => "ready",
        }
    }

    /// Counts the reports of each standing that occurs, the worst first. A report can have two standings.
    pub fn counts(reports: &[Report]) -> Vec<(Self, usize)> {
        let mut counts = Vec::new();
        for standing in Self::ALL {
            let has_it = |report: &&Report| report.standings().contains(&standing);
            let number = reports.iter().filter(has_it).count();
            if number > 0 {
                counts.push((standing, number));
            }
        }
        counts
    }

    /// Writes those counts, as in "1 will fail, 2 break policy, 5 ready".
    pub fn tally(reports: &[Report]) -> String {
        let phrase = |(standing, number): (Self, usize)| match standing {
            Self::BreaksPolicy if number > 1 => format!("{number} break policy"),
            _ => format!("{number} {}", standing.words()),
        };
        let phrases: Vec<String> = Self::counts(reports).into_iter().map(phrase).collect();
        phrases.join(", ")
    }
}

/// How a finding is marked and coloured. The mildest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Note,
    Warning,
    Policy,
    Error,
}

impl Grade {
    pub fn name(self) -> &'static str {
        match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Policy => "policy",
            Self::Error => "error",
        }
    }
}

impl Finding {
    pub(super) fn grade(&self) -> Grade {
        match self.severity {
            Severity::Note => Grade::Note,
            _ if self.policy => Grade::Policy,
            Severity::Warning => Grade::Warning,
            Severity::Error => Grade::Error,
        }
    }

    /// Returns the severity without what the site's policy has added to it.
    fn risk(&self) -> Severity {
        if !self.policy {
            return self.severity;
        }
        let own = self.raised_from.unwrap_or(Severity::Note);
        own.min(self.severity)
    }
}

impl Report {
    /// Returns whether the input will run, or else that it breaks policy if nothing more is wrong.
    pub(super) fn standing(&self) -> Standing {
        match self.findings.iter().map(Finding::risk).max() {
            _ if self.verdict == Verdict::NotChecked => Standing::NotChecked,
            Some(Severity::Error) => Standing::WillFail,
            Some(Severity::Warning) => Standing::MayFail,
            _ if self.breaks_policy() => Standing::BreaksPolicy,
            _ => Standing::Ready,
        }
    }

    /// Whether it will or may fail, and breaks policy besides.
    pub(super) fn also_breaks_policy(&self) -> bool {
        self.breaks_policy() && self.standing() != Standing::BreaksPolicy
    }

    /// Returns its standing, followed by `BreaksPolicy` if it also does that.
    pub(super) fn standings(&self) -> Vec<Standing> {
        let mut standings = vec![self.standing()];
        standings.extend(self.also_breaks_policy().then_some(Standing::BreaksPolicy));
        standings
    }

    fn breaks_policy(&self) -> bool {
        let mut grades = self.findings.iter().map(Finding::grade);
        grades.any(|grade| grade == Grade::Policy)
    }
}
