//! Builds real environments, runs them, and compares the verdicts. Run it with `.ci/accuracy`.

#[path = "../support/mod.rs"]
mod support;

mod cause;
mod corpus;
mod cure;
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

use cure::{Cure, CureRow};
use judge::Outcome;
use selection::{idle_filter, is_chosen};
use table::{HEADER, Row, Targets};
use trial::{Results, Tables, Trial};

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

/// With `--run`, the same holds for every set of whole environments.
const NAMED_WHEN_RUN: usize = 95;

/// What the command line asks for.
struct Arguments {
    filters: Vec<String>,
    /// `--keep`: an environment stays after it has been judged.
    keeps_environments: bool,
    /// `--read`, `--run` and `--mend` each ask for one. With none of them, all are measured.
    tables: Tables,
}

impl Arguments {
    fn read() -> Self {
        let (flags, filters): (Vec<String>, _) = std::env::args()
            .skip(1)
            .partition(|word| word.starts_with("--"));
        for flag in &flags {
            assert!(
                ["--keep", "--read", "--run", "--mend"].contains(&flag.as_str()),
                "there is no flag {flag}"
            );
        }
        let has = |wanted: &str| flags.iter().any(|flag| flag == wanted);
        let wants_all = flags.iter().all(|flag| flag == "--keep");
        Self {
            filters,
            keeps_environments: has("--keep"),
            tables: Tables {
                reading: wants_all || has("--read"),
                running: wants_all || has("--run"),
                mending: wants_all || has("--mend"),
            },
        }
    }
}

/// The outcomes of one table, by set.
type Outcomes = HashMap<&'static str, Vec<Outcome>>;

/// All that has been measured.
#[derive(Default)]
struct Totals {
    read: Outcomes,
    run: Outcomes,
    cures: HashMap<&'static str, Vec<[Cure; 2]>>,
}

impl Totals {
    /// Counts the results of a trial, and prints its evidence.
    fn add(&mut self, trial: &Trial, results: Results) {
        let tables = [
            ("", results.read, &mut self.read),
            (" --run", results.run, &mut self.run),
        ];
        for (flag, judgement, outcomes) in tables {
            let Some(judgement) = judgement else { continue };
            eprintln!("{:?} {}{flag}", judgement.outcome, trial.title());
            judgement
                .evidence
                .iter()
                .for_each(|line| eprintln!("    {line}"));
            outcomes
                .entry(trial.set)
                .or_default()
                .push(judgement.outcome);
            for outcome in judgement.packages {
                outcomes.entry(PACKAGES).or_default().push(outcome);
            }
        }
        if let Some(cures) = results.cures {
            eprintln!("Mended {}", trial.title());
            cures
                .iter()
                .flat_map(|cure| &cure.evidence)
                .for_each(|line| eprintln!("    {line}"));
            self.cures.entry(trial.set).or_default().push(cures);
        }
    }
}

/// Measures the trials on all cores.
fn measure_all(trials: &[Trial], arguments: &Arguments) -> Totals {
    let waiting = Mutex::new(trials.iter());
    let next = || waiting.lock().unwrap().next();
    let totals = Mutex::new(Totals::default());
    let work = || {
        while let Some(trial) = next() {
            let results = trial.measure(arguments.tables);
            if arguments.keeps_environments {
                eprintln!("{} is kept as {}", trial.title(), trial.recipe.name());
            } else {
                trial.recipe.remove();
            }
            totals.lock().unwrap().add(trial, results);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    totals.into_inner().unwrap()
}

/// Prints a table of verdicts, and returns the sets that miss their targets.
fn print_verdicts(heading: &str, outcomes: &Outcomes, least_named: usize) -> Vec<String> {
    let mut misses = Vec::new();
    if !outcomes.is_empty() {
        println!("\n{heading}\n\n{HEADER}");
    }
    for (set, title, mut targets) in ROWS {
        let Some(outcomes) = outcomes.get(set) else {
            continue;
        };
        // The single packages include those that nobody imports, whose failure is only a note.
        if set != PACKAGES {
            targets.named = targets.named.max(least_named);
        }
        println!("{}", Row(outcomes).line(title));
        misses.extend((!Row(outcomes).reaches(targets)).then(|| format!("{heading}: {set}")));
    }
    misses
}

/// Prints the table of cures, and returns the sets that miss their targets.
fn print_cures(cures: &HashMap<&'static str, Vec<[Cure; 2]>>) -> Vec<String> {
    let mut misses = Vec::new();
    if !cures.is_empty() {
        println!("\nCures\n\n{}", cure::HEADER);
    }
    for (set, title, _) in ROWS {
        let Some(cures) = cures.get(set) else {
            continue;
        };
        println!("{}", CureRow(cures).line(title));
        misses.extend((!CureRow(cures).reaches_targets()).then(|| format!("Cures: {set}")));
    }
    misses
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

    let mut totals = measure_all(&trials, &arguments);
    for (title, judge) in at_sites.into_iter().filter(|_| arguments.tables.reading) {
        let outcome = judge();
        eprintln!("{outcome:?} {title}");
        totals.read.entry("site").or_default().push(outcome);
    }

    let misses = [
        print_verdicts("By reading", &totals.read, 0),
        print_verdicts("With --run", &totals.run, NAMED_WHEN_RUN),
        print_cures(&totals.cures),
    ]
    .concat();
    for miss in &misses {
        eprintln!("{miss} misses a target");
    }
    if misses.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
