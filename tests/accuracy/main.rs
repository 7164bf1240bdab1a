//! Builds real environments, runs them, and compares the verdicts. Run it with `.ci/accuracy`.

#[path = "../support/mod.rs"]
mod support;

mod corpus;
mod judge;
mod site;

use std::process::ExitCode;
use std::sync::Mutex;

use corpus::{SETS, Trial};
use judge::Outcome;

fn judge_all(trials: &[Trial]) -> Vec<(&Trial, Outcome)> {
    let waiting = Mutex::new(trials.iter());
    let next = || waiting.lock().unwrap().next();
    let results = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(trial) = next() {
                    let (outcome, evidence) = judge::judge(trial);
                    match outcome {
                        Outcome::Ready | Outcome::NotInstallable => {
                            eprintln!("{outcome:?} {}", trial.title())
                        }
                        _ => eprintln!("{outcome:?} {}\n{evidence}", trial.title()),
                    }
                    results.lock().unwrap().push((trial, outcome));
                }
            });
        }
    });
    results.into_inner().unwrap()
}

/// Prints one row, and returns whether it reaches the targets.
fn row(title: &str, outcomes: &[Outcome]) -> bool {
    let count = |wanted| {
        outcomes
            .iter()
            .filter(|&&outcome| outcome == wanted)
            .count()
    };
    let ready = count(Outcome::Ready);
    let false_errors = count(Outcome::FalseError);
    let working = ready + count(Outcome::Warned) + count(Outcome::DependencyFails) + false_errors;
    let named = count(Outcome::CauseNamed);
    let false_ready = count(Outcome::FalseReady);
    let broken = named + count(Outcome::OtherFinding) + false_ready;
    let share = |part: usize, whole: usize| {
        format!("{part} ({:.0}%)", 100.0 * part as f64 / whole.max(1) as f64)
    };
    println!(
        "| {title} | {working} | {} | {false_errors} | {broken} | {} | {false_ready} | {} |",
        share(ready, working),
        share(named, broken),
        count(Outcome::NotInstallable),
    );
    false_errors == 0 && 100 * ready >= 95 * working && 100 * named >= 80 * broken
}

fn main() -> ExitCode {
    let filters: Vec<String> = std::env::args().skip(1).collect();
    let mut trials = corpus::trials();
    trials.retain(|trial| {
        filters
            .iter()
            .all(|filter| format!("{}/{}", trial.set, trial.title()).contains(filter))
    });
    let results = judge_all(&trials);

    println!(
        "| Environments | Work | Called ready | False errors | Fail | Cause named | Called ready | Not installable |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let mut kinds: Vec<&str> = trials.iter().map(|trial| trial.kind).collect();
    kinds.dedup();
    let mut reaches_targets = true;
    for set in SETS {
        let mut all = Vec::new();
        for kind in &kinds {
            let chosen = results
                .iter()
                .filter(|(trial, _)| trial.set == set && trial.kind == *kind);
            let outcomes: Vec<Outcome> = chosen.map(|(_, outcome)| *outcome).collect();
            if !outcomes.is_empty() {
                row(&format!("{kind}, {set}"), &outcomes);
                all.extend(outcomes);
            }
        }
        if !all.is_empty() {
            reaches_targets &= row(&format!("**All, {set}**"), &all);
        }
    }
    let at_sites = site::outcomes(&filters);
    if !at_sites.is_empty() {
        reaches_targets &= row("Against a site", &at_sites);
    }
    if reaches_targets {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
