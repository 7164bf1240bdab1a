//! Counts outcomes into the rows of docs/accuracy.md, and holds them to the targets.

use crate::judge::Outcome;

pub const HEADER: &str = "\
| Set | Work | Called ready | False errors | Fail | Cause named | Called ready | Not installable |
|---|---|---|---|---|---|---|---|";

/// The least shares that a row must reach, in percent. No row may have a false error.
#[derive(Clone, Copy)]
pub struct Targets {
    /// Of what works.
    pub ready: usize,
    /// Of what fails.
    pub named: usize,
}

/// The outcomes of one row.
pub struct Row<'a>(pub &'a [Outcome]);

impl Row<'_> {
    fn count(&self, wanted: &[Outcome]) -> usize {
        let outcomes = self.0.iter();
        outcomes.filter(|outcome| wanted.contains(outcome)).count()
    }

    fn working(&self) -> usize {
        use Outcome::{DependencyFails, FalseError, Ready, Warned};
        self.count(&[Ready, Warned, DependencyFails, FalseError])
    }

    fn failing(&self) -> usize {
        use Outcome::{CauseNamed, FalseReady, OtherFinding};
        self.count(&[CauseNamed, OtherFinding, FalseReady])
    }

    /// Returns its line of the table.
    pub fn line(&self, title: &str) -> String {
        let share = |outcome, whole: usize| match (self.count(&[outcome]), whole) {
            (_, 0) => String::new(),
            (part, _) => format!("{part} ({:.0}%)", 100.0 * part as f64 / whole as f64),
        };
        format!(
            "| {title} | {} | {} | {} | {} | {} | {} | {} |",
            self.working(),
            share(Outcome::Ready, self.working()),
            self.count(&[Outcome::FalseError]),
            self.failing(),
            share(Outcome::CauseNamed, self.failing()),
            self.count(&[Outcome::FalseReady]),
            self.count(&[Outcome::NotInstallable]),
        )
    }

    /// Whether it reaches the targets. A row in which most could not be installed proves nothing, and does not.
    pub fn reaches(&self, targets: Targets) -> bool {
        self.working() + self.failing() > self.count(&[Outcome::NotInstallable])
            && self.count(&[Outcome::FalseError]) == 0
            && 100 * self.count(&[Outcome::Ready]) >= targets.ready * self.working()
            && 100 * self.count(&[Outcome::CauseNamed]) >= targets.named * self.failing()
    }
}
