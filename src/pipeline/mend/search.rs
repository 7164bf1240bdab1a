//! Tries one change after another, until every problem is cured or has had its share of the trials.

use std::collections::{BTreeMap, BTreeSet};

use super::assessment::{FindingKey, Problem};
use super::ideas::{Idea, Proposal, ideas_for};
use super::trial::{State, Trials};
use crate::additions::{Releases, Wanted};
use crate::common::error::{Error, Result, bail};
use crate::common::progress::Event;
use crate::common::text::shorten;
use crate::model::finding::Severity;

const MOST_TRIALS: usize = 36;
/// With the problems that its cure uncovers.
const MOST_TRIALS_FOR_A_PROBLEM: usize = 12;
const LONGEST_REASON: usize = 300;

/// For each problem that stays, what was tried and why that was given up.
pub type FailedTrials = BTreeMap<FindingKey, Vec<String>>;

/// One search for cures.
pub struct Search<'a, 'p> {
    trials: Trials<'a, 'p>,
    /// Made when the first Python package is to change, since only that needs uv.
    releases: Option<Releases<'a>>,
    count: usize,
    /// The count at which the present problem is given up.
    limit: usize,
    failed: FailedTrials,
}

/// The cure of one problem, while the problems that it hid are cured in turn.
struct Chain<'s> {
    start: &'s State,
    /// The first is the one that it set out to cure. None of them may come back.
    problems: Vec<Problem>,
}

impl<'a, 'p> Search<'a, 'p> {
    pub fn new(trials: Trials<'a, 'p>) -> Self {
        Self {
            trials,
            releases: None,
            count: 0,
            limit: 0,
            failed: FailedTrials::new(),
        }
    }

    /// Cures what it can, the gravest first.
    pub fn run(mut self, mut state: State) -> Result<(State, FailedTrials)> {
        let mut seen = BTreeSet::new();
        loop {
            let is_next =
                |problem: &&Problem| self.is_ours(problem) && !seen.contains(&problem.key);
            let Some(problem) = state.assessment.problems.iter().find(is_next).cloned() else {
                return Ok((state, self.failed));
            };
            seen.insert(problem.key.clone());
            self.limit = MOST_TRIALS.min(self.count + MOST_TRIALS_FOR_A_PROBLEM);
            let chain = Chain {
                start: &state,
                problems: vec![problem],
            };
            if let Some(cured) = self.cure(&state, &chain)? {
                state = cured;
            }
        }
    }

    /// Without `--mend`, only the failures of what `--pip` has added are cured.
    fn is_ours(&self, problem: &Problem) -> bool {
        let added = |name: &String| self.trials.added.contains(name);
        let is_of_an_addition =
            added(&problem.key.subject) || problem.broken_packages.iter().any(added);
        problem.is_worth_a_trial && (self.trials.job.additions.mends || is_of_an_addition)
    }

    /// Returns the first state that is free of the chain's last problem, and better than the chain's start.
    fn cure(&mut self, from: &State, chain: &Chain) -> Result<Option<State>> {
        let Some(problem) = chain.problems.last() else {
            return Ok(None);
        };
        let mut tried = BTreeSet::new();
        for idea in ideas_for(
            problem,
            &self.trials.freedom(from),
            &from.assessment.standings,
        ) {
            for proposal in self.proposals(idea, from, problem)? {
                if !tried.insert(proposal.to_string()) {
                    continue;
                }
                if self.count >= self.limit {
                    self.note(
                        problem,
                        format!("no more was tried after {} trials", self.count),
                    );
                    return Ok(None);
                }
                self.announce(&proposal);
                let made = self.trials.make(from, &proposal, problem);
                let reason = match made.and_then(|state| chain.ensure_progress(state)) {
                    Ok(state) => match self.go_on(state, chain)? {
                        Ok(cured) => return Ok(Some(self.narrow(from, &proposal, problem, cured))),
                        Err(next) => format!("then {}", next.message),
                    },
                    Err(error) => in_one_line(&error),
                };
                self.note(problem, format!("tried {proposal}, but {reason}"));
            }
        }
        Ok(None)
    }

    /// Halves a change to several packages for as long as one half does as well.
    ///
    /// Only the real imports can show that: the other half may cure a failure that reading misses.
    fn narrow(
        &mut self,
        from: &State,
        whole: &Proposal,
        problem: &Problem,
        mut cured: State,
    ) -> State {
        let took_one_change = cured.changes.len() == from.changes.len() + 1;
        let mut lines = whole.requirements();
        while self.trials.job.may_run && took_one_change && lines.len() > 1 {
            let (first, second) = lines.split_at(lines.len() / 2);
            let better = [first, second].into_iter().find_map(|half| {
                let state = self.try_part(from, half, problem, &cured)?;
                Some((half, state))
            });
            match better {
                Some(better) => (lines, cured) = better,
                None => break,
            }
        }
        cured
    }

    /// Makes a part of a cure. Returns its state if that has no problem which `cured` is free of.
    fn try_part(
        &mut self,
        from: &State,
        lines: &[Wanted],
        problem: &Problem,
        cured: &State,
    ) -> Option<State> {
        if self.count >= self.limit {
            return None;
        }
        let proposal = Proposal::Python(lines.to_vec());
        self.announce(&proposal);
        let state = self.trials.make(from, &proposal, problem).ok()?;
        let mut problems = state.assessment.problems.iter();
        let is_as_good = problems.all(|problem| cured.assessment.has(&problem.key));
        is_as_good.then_some(state)
    }

    /// Cures the problem that a trial has uncovered, if it has. Returns that problem if the trial gains nothing.
    fn go_on(&mut self, state: State, chain: &Chain) -> Result<Result<State, Problem>> {
        let Some(next) = chain.uncovered_in(&state) else {
            return Ok(Ok(state));
        };
        let longer = Chain {
            start: chain.start,
            problems: [&chain.problems[..], std::slice::from_ref(&next)].concat(),
        };
        Ok(match self.cure(&state, &longer)? {
            Some(cured) => Ok(cured),
            None if state.assessment.improves_on(&chain.start.assessment) => Ok(state),
            None => Err(next),
        })
    }

    /// The changes to try for an idea. An index that cannot answer costs only that idea.
    fn proposals(&mut self, idea: Idea, from: &State, problem: &Problem) -> Result<Vec<Proposal>> {
        let job = self.trials.job;
        if let Idea::Install(needs) = idea {
            let is_allowed = job.additions.mends && job.may_run;
            return Ok(Vec::from_iter(
                is_allowed.then_some(Proposal::System(needs)),
            ));
        }
        let releases = match self.releases.take() {
            Some(releases) => releases,
            None => self.trials.last_step.releases(
                &job.engine.context(&from.image, None),
                &job.registry,
                &job.resources,
            )?,
        };
        let proposals = idea.proposals(&from.assessment.standings, self.releases.insert(releases));
        Ok(proposals.unwrap_or_else(|error| {
            self.note(
                problem,
                format!("looked for other releases, but {}", in_one_line(&error)),
            );
            Vec::new()
        }))
    }

    fn announce(&mut self, proposal: &Proposal) {
        self.count += 1;
        let line = format!("trial {} of at most {MOST_TRIALS}: {proposal}", self.count);
        self.trials
            .job
            .resources
            .progress
            .tell(Event::Output(&line));
    }

    fn note(&mut self, problem: &Problem, text: String) {
        let notes = self.failed.entry(problem.key.clone()).or_default();
        if !notes.contains(&text) {
            notes.push(text);
        }
    }
}

impl Chain<'_> {
    fn severity(&self) -> Severity {
        self.problems[0].severity
    }

    /// Refuses a state that still has one of the chain's problems, or in which something else fails as gravely.
    fn ensure_progress(&self, state: State) -> Result<State> {
        if self
            .problems
            .iter()
            .any(|problem| state.assessment.has(&problem.key))
        {
            bail!("the fault stays");
        }
        match state
            .assessment
            .newly_failing(&self.start.assessment, self.severity())
        {
            Some(failure) => bail!("then {failure}"),
            None => Ok(state),
        }
    }

    /// A problem as grave as the first, which that one had hidden.
    fn uncovered_in(&self, state: &State) -> Option<Problem> {
        let is_uncovered = |problem: &&Problem| {
            problem.severity >= self.severity()
                && problem.is_worth_a_trial
                && !self.start.assessment.has(&problem.key)
        };
        state.assessment.problems.iter().find(is_uncovered).cloned()
    }
}

/// An error's first sentence. Of a builder's output, that takes the last line which is not the builder's own.
fn in_one_line(error: &Error) -> String {
    let mut lines = error.lines();
    let message = lines
        .next()
        .unwrap_or_default()
        .trim_start_matches("cannot add the packages: ");
    let message = message.split(". ").next().unwrap_or_default();
    let last_row = lines
        .filter(|row| !row.starts_with("FATAL:"))
        .last()
        .unwrap_or_default();
    shorten(format!("{message} {last_row}").trim_end(), LONGEST_REASON)
}
