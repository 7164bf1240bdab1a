//! What is wrong with one state of an image, in a form that can be compared with another state's.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::python::imports::{FailedImport, Imports};
use crate::analysis::python::packages::Package;
use crate::analysis::python::standing::Standings;
use crate::model::finding::{Finding, Severity};
use crate::repair::remedy::Remedy;
use crate::rules::engine::Judgement;
use crate::rules::fault::Casualty;
use crate::rules::python::import_fails;

/// What tells one finding from another. Unlike its message, it stays the same when only a version changes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FindingKey {
    pub rule: String,
    /// The package, file or variable that it blames.
    pub subject: String,
    effect: Option<String>,
}

/// An error or a warning.
#[derive(Clone)]
pub struct Problem {
    pub key: FindingKey,
    pub message: String,
    pub severity: Severity,
    pub remedies: Vec<Remedy>,
    /// The packages whose import it breaks.
    pub broken_packages: BTreeSet<String>,
    /// It shows that something fails. An unmet requirement alone does not, and a working image is not changed.
    pub is_worth_a_trial: bool,
}

/// Something that does not work, whatever the cause.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Failing {
    Package(String),
    Command(String),
    /// What a finding is about, where that is no import.
    Other {
        rule: String,
        subject: String,
    },
}

/// The problems of one image.
pub struct Assessment {
    /// The gravest come first.
    pub problems: Vec<Problem>,
    failing: BTreeMap<Failing, Severity>,
    /// Each import that fails, with its cause.
    failed_imports: BTreeSet<String>,
    pub standings: Standings,
}

impl FindingKey {
    pub fn of(finding: &Finding) -> Self {
        Self {
            rule: finding.rule.clone(),
            subject: finding.subject.clone(),
            effect: finding.effect.clone(),
        }
    }
}

impl Problem {
    fn of(judged: Judgement) -> Self {
        let name_of = |casualty: Casualty| match casualty {
            Casualty::Package(name) => Some(name),
            _ => None,
        };
        let broken_packages: BTreeSet<String> =
            judged.breaks.into_iter().filter_map(name_of).collect();
        let finding = judged.finding;
        let is_about_imports = finding.rule == import_fails::RULE.id || !broken_packages.is_empty();
        let needs_the_system = judged
            .remedies
            .iter()
            .any(|remedy| matches!(remedy, Remedy::System(_)));
        Self {
            key: FindingKey::of(&finding),
            is_worth_a_trial: !finding.policy
                && (finding.severity == Severity::Error || is_about_imports || needs_the_system),
            message: finding.message,
            severity: finding.severity,
            remedies: judged.remedies,
            broken_packages,
        }
    }
}

impl Assessment {
    pub fn new(context: &Context, mut judgements: Vec<Judgement>) -> Self {
        judgements.retain(|judged| judged.finding.severity > Severity::Note);
        let mut problems: Vec<Problem> = judgements.into_iter().map(Problem::of).collect();
        problems.sort_by_key(|problem| std::cmp::Reverse(problem.severity));

        let mut failing = BTreeMap::new();
        let mut note = |what: Failing, severity: Severity| {
            let worst = failing.entry(what).or_insert(severity);
            *worst = severity.max(*worst);
        };
        for failed in that_matter(Imports::of(context)) {
            let what = match failed.package {
                Some(index) => Failing::Package(Package::all(context)[index].name.clone()),
                None => Failing::Command(failed.typed.clone()),
            };
            note(what, failed.demand.severity());
        }
        for problem in &problems {
            for name in &problem.broken_packages {
                note(Failing::Package(name.clone()), problem.severity);
            }
            if problem.broken_packages.is_empty() && problem.key.rule != import_fails::RULE.id {
                let FindingKey { rule, subject, .. } = problem.key.clone();
                note(Failing::Other { rule, subject }, problem.severity);
            }
        }
        Self {
            problems,
            failing,
            failed_imports: failed_imports(Imports::of(context)),
            standings: Standings::of(context).clone(),
        }
    }

    pub fn has(&self, key: &FindingKey) -> bool {
        self.problems.iter().any(|problem| problem.key == *key)
    }

    /// Names something that fails here with at least this severity, and did not before.
    pub fn newly_failing(&self, before: &Self, least: Severity) -> Option<String> {
        let is_new = |(what, severity): &(&Failing, &Severity)| {
            **severity >= least && before.failing.get(what) < Some(severity)
        };
        Some(match self.failing.iter().find(is_new)?.0 {
            Failing::Package(name) => format!("{name} fails"),
            Failing::Command(line) => format!("`{line}` fails"),
            Failing::Other { rule, subject } => format!("{rule} finds fault with {subject}"),
        })
    }

    /// Whether something that failed before fails no longer, or less gravely.
    pub fn improves_on(&self, before: &Self) -> bool {
        before
            .failing
            .iter()
            .any(|(what, severity)| self.failing.get(what) < Some(severity))
    }

    /// Whether reading shows that every import which failed here fails in another image too, for the same reason.
    pub fn imports_fail_alike_in(&self, other: &Context) -> bool {
        !self.failed_imports.is_empty()
            && self
                .failed_imports
                .is_subset(&failed_imports(Imports::as_read(other)))
    }
}

/// The failed imports that are more than a note.
pub fn that_matter(imports: &Imports) -> impl Iterator<Item = &FailedImport> {
    imports
        .failed
        .iter()
        .filter(|failed| failed.demand > Demand::Optional)
}

fn failed_imports(imports: &Imports) -> BTreeSet<String> {
    let describe = |failed: &FailedImport| {
        format!(
            "{} in {}: {}",
            failed.typed, failed.failure.module, failed.failure.cause
        )
    };
    that_matter(imports).map(describe).collect()
}
