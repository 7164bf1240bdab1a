//! Makes one finding of one cause, however many programs and packages it breaks.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::analysis::context::Context;
use crate::analysis::loading::{AffectedFile, Demand, LoadOutcome, Owner};
use crate::common::text::list;
use crate::rules::fault::{Casualty, Fault};

/// One problem in one unit.
pub struct Hit<'a, Problem> {
    /// Hits with the same key have the same cause, such as one library.
    pub key: String,
    pub problem: &'a Problem,
    pub outcome: &'a LoadOutcome,
    pub affected: &'a AffectedFile,
}

/// The problems that hit one unit hardest, with the other units that they hit as hard.
pub struct SharedProblem<'a, Problem> {
    /// One for each key.
    pub problems: Vec<&'a Problem>,
    pub outcome: &'a LoadOutcome,
    affected: &'a AffectedFile,
    /// Starts with the title of `outcome`.
    titles: Vec<&'a str>,
    /// All units that it hits.
    outcomes: Vec<&'a LoadOutcome>,
    /// The units that it hits less hard.
    lesser_titles: Vec<&'a str>,
}

/// Each key ends up in one cause: that of the first unit which needs it most.
pub fn group<Problem>(mut hits: Vec<Hit<Problem>>) -> Vec<SharedProblem<Problem>> {
    hits.sort_by_key(|hit| Reverse(hit.affected.impact.demand));
    let mut causes: Vec<SharedProblem<Problem>> = Vec::new();
    let mut by_key = HashMap::new();
    let mut by_unit = HashMap::new();
    let mut named = HashSet::new();
    for hit in hits {
        let title = hit.outcome.title.as_str();
        let demand = hit.affected.impact.demand;
        let position = *by_key.entry(hit.key).or_insert_with(|| {
            let position = *by_unit.entry((title, demand)).or_insert(causes.len());
            if position == causes.len() {
                causes.push(SharedProblem {
                    problems: Vec::new(),
                    outcome: hit.outcome,
                    affected: hit.affected,
                    titles: Vec::new(),
                    outcomes: Vec::new(),
                    lesser_titles: Vec::new(),
                });
            }
            causes[position].problems.push(hit.problem);
            position
        });
        let cause = &mut causes[position];
        if !named.insert((position, title)) {
            continue;
        }
        cause.outcomes.push(hit.outcome);
        if demand == cause.demand() {
            cause.titles.push(title);
        } else {
            cause.lesser_titles.push(title);
        }
    }
    causes
}

impl<Problem> SharedProblem<'_, Problem> {
    pub fn demand(&self) -> Demand {
        self.affected.impact.demand
    }

    /// Such as "a needs", or "a, b and 38 more need".
    pub fn who_needs(&self) -> String {
        let verb = if self.titles.len() == 1 {
            "needs"
        } else {
            "need"
        };
        format!("{} {verb}", list(&self.titles, 2))
    }

    /// `loaders_words` are those that the user would search for, in quotes.
    pub fn fault(&self, context: &Context, message: String, loaders_words: &str) -> Fault {
        let severity = self.demand().severity();

        let mut fault = Fault::new(self.outcome.subject(context), message)
            .severity(context.unless_built_further(severity))
            .brought_by(&self.affected.path)
            .effect(format!(
                "{} with {loaders_words}",
                self.affected.impact.effect
            ));
        for outcome in &self.outcomes {
            fault = fault.breaking(match outcome.owner {
                Owner::Package(_) => Casualty::Package(outcome.subject(context).into()),
                Owner::StandardLibrary => Casualty::StandardLibrary,
                Owner::Program => Casualty::Program(outcome.title.clone()),
            });
        }
        if self.titles.len() > 3 {
            fault = fault.detail(format!("all affected: {}", list(&self.titles, 40)));
        }
        if !self.lesser_titles.is_empty() {
            fault = fault.detail(format!("also affected: {}", list(&self.lesser_titles, 8)));
        }
        fault
    }
}
