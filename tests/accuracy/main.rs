//! Builds real environments, runs them, and compares the verdicts. Run it with `.ci/accuracy`.

#[path = "../support/mod.rs"]
mod support;

mod cause;
mod corpus;
mod judge;
mod selection;
mod site;
mod table;
mod trial;
mod truth;
mod verdict;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::Mutex;

use judge::Outcome;
use selection::{idle_filter, is_chosen};
use table::{HEADER, Row, Targets};
use trial::Trial;

/// The row of the single packages of all frozen environments.
const PACKAGES: &str = "frozen/packages";

/// Too little fails in a frozen environment to give a share.
const OF_FROZEN: Targets = Targets {
    ready: 90,
    named: 0,
};
const OF_UNSEEN: Targets = Targets {
    ready: 90,
    named: 65,
};
const OF_KNOWN: Targets = Targets {
    ready: 95,
    named: 75,
};

/// Each row's set, title and targets.
const ROWS: [(&str, &str, Targets); 8] = [
    ("frozen/pip", "Frozen, from pip", OF_FROZEN),
    ("frozen/conda", "Frozen, from conda", OF_FROZEN),
    ("frozen/advised", "Frozen, after advice", OF_FROZEN),
    (PACKAGES, "Each package of those", OF_FROZEN),
    ("unseen", "Drifted, unseen", OF_UNSEEN),
    ("drifted", "Drifted, known", OF_KNOWN),
    ("programs", "Programs and R", OF_KNOWN),
    ("site", "Against a site", OF_KNOWN),
];

/// What the command line asks for.
struct Arguments {
    filters: Vec<String>,
    /// `--keep`: an environment stays after it has been judged.
    keeps_environments: bool,
    /// Any other flag goes to `sifready check`.
    flags: Vec<String>,
}

impl Arguments {
    fn read() -> Self {
        let (mut flags, filters): (Vec<_>, _) = std::env::args()
            .skip(1)
            .partition(|word| word.starts_with("--"));
        let keeps_environments = flags.extract_if(.., |flag| flag == "--keep").count() > 0;
        Self {
            filters,
            keeps_environments,
            flags,
        }
    }
}

/// Judges the trials on all cores, and returns the outcomes of each set.
fn judge_all(trials: &[Trial], arguments: &Arguments) -> HashMap<&'static str, Vec<Outcome>> {
    let waiting = Mutex::new(trials.iter());
    let next = || waiting.lock().unwrap().next();
    let outcomes = Mutex::new(HashMap::<_, Vec<_>>::new());
    let work = || {
        while let Some(trial) = next() {
            let judgement = trial.judge(&arguments.flags);
            if !arguments.keeps_environments {
                trial.recipe.remove();
            }
            let mut outcomes = outcomes.lock().unwrap();
            eprintln!("{:?} {}", judgement.outcome, trial.title());
            for line in &judgement.evidence {
                eprintln!("    {line}");
            }
            outcomes
                .entry(trial.set)
                .or_default()
                .push(judgement.outcome);
            for outcome in judgement.packages {
                outcomes.entry(PACKAGES).or_default().push(outcome);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    outcomes.into_inner().unwrap()
}

fn main() -> ExitCode {
    let arguments = Arguments::read();
    let mut trials = corpus::trials();
    let mut at_sites = site::trials();
    let mut titles: Vec<String> = trials.iter().map(Trial::title).collect();
    titles.extend(at_sites.iter().map(|(title, _)| title.clone()));
    if let Some(filter) = idle_filter(&titles, &arguments.filters) {
        eprintln!("no environment is called {filter}");
        return ExitCode::FAILURE;
    }
    trials.retain(|trial| is_chosen(&trial.title(), &arguments.filters));
    at_sites.retain(|(title, _)| is_chosen(title, &arguments.filters));

    let mut outcomes = judge_all(&trials, &arguments);
    for (title, judge) in at_sites {
        let outcome = judge();
        eprintln!("{outcome:?} {title}");
        outcomes.entry("site").or_default().push(outcome);
    }

    println!("{HEADER}");
    let mut status = ExitCode::SUCCESS;
    for (set, title, targets) in ROWS {
        let Some(outcomes) = outcomes.get(set) else {
            continue;
        };
        let row = Row(outcomes);
        println!("{}", row.line(title));
        if !row.reaches(targets) {
            eprintln!("{set} misses a target");
            status = ExitCode::FAILURE;
        }
    }
    status
}
