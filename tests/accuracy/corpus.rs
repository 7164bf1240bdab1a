//! The environments to try, from `corpus.toml` and `frozen.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::support::environments::Recipe;
use crate::trial::{Test, Trial};

/// From this version on, neither a venv nor Python's own image has setuptools and wheel.
const PIP_ALONE: &str = "3.12";

#[derive(Deserialize)]
struct Corpus {
    dates: Vec<String>,
    drifted: String,
    unseen: String,
    conda: BTreeMap<String, String>,
    debian: BTreeMap<String, String>,
    r: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Frozen {
    pythons: BTreeMap<String, String>,
    pip: BTreeMap<String, Stack>,
    conda: BTreeMap<String, Stack>,
    advised: Vec<Advised>,
}

/// Packages that are installed together, once for each date.
#[derive(Deserialize)]
struct Stack {
    dates: Vec<String>,
    packages: String,
}

/// A package of an earlier date, with what sifready advises for it.
#[derive(Deserialize)]
struct Advised {
    package: String,
    date: String,
    python: String,
    advice: Vec<String>,
}

pub fn trials() -> Vec<Trial> {
    let corpus: Corpus = toml::from_str(include_str!("corpus.toml")).unwrap();
    let frozen: Frozen = toml::from_str(include_str!("frozen.toml")).unwrap();
    let mut trials = Vec::new();
    trials.extend(stacks("frozen/pip", &frozen.pip, &frozen, with_pip));
    trials.extend(stacks("frozen/conda", &frozen.conda, &frozen, with_conda));
    for advised in &frozen.advised {
        trials.push(after_advice(advised, &corpus.dates[0]));
    }
    for (set, entries) in [("unseen", &corpus.unseen), ("drifted", &corpus.drifted)] {
        for entry in entries.split_whitespace() {
            trials.extend(drifted(set, entry, &corpus.dates));
        }
    }
    for (specs, command) in corpus.conda {
        trials.push(Trial {
            set: "programs",
            name: format!("conda/{specs}"),
            recipe: Recipe::Conda(specs),
            test: Test::Command(command),
        });
    }
    for (package, command) in &corpus.debian {
        trials.extend(from_debian(package, "", command));
    }
    for (package, library) in &corpus.r {
        let command = format!("Rscript -e 'library({library})'");
        trials.extend(from_debian(package, "r-base-core", &command));
    }
    trials
}

/// Splits an entry such as `pillow:PIL` into what is installed and what is imported.
fn package_and_module(entry: &str) -> (&str, &str) {
    entry.split_once(':').unwrap_or((entry, entry))
}

/// Returns a trial for each date of each stack. `recipe` takes the Python, the date and the packages.
fn stacks(
    set: &'static str,
    stacks: &BTreeMap<String, Stack>,
    frozen: &Frozen,
    recipe: fn(&str, &str, &str) -> Recipe,
) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, stack) in stacks {
        let entries = stack.packages.split_whitespace().map(package_and_module);
        let (packages, modules): (Vec<&str>, Vec<&str>) = entries.unzip();
        for date in &stack.dates {
            trials.push(Trial {
                set,
                name: format!("{name}/{date}"),
                recipe: recipe(&frozen.pythons[date], date, &packages.join(" ")),
                test: Test::WholeEnvironment(modules.iter().map(|&name| name.into()).collect()),
            });
        }
    }
    trials
}

fn with_pip(python: &str, date: &str, arguments: &str) -> Recipe {
    let minor = |version: &str| version["3.".len()..].parse::<u32>().unwrap();
    let seeds = if minor(python) < minor(PIP_ALONE) {
        "pip setuptools wheel"
    } else {
        "pip"
    };
    Recipe::Pip {
        python: python.into(),
        arguments: format!("--exclude-newer {date} {seeds} {arguments}"),
    }
}

fn with_conda(python: &str, date: &str, packages: &str) -> Recipe {
    Recipe::CondaAsOf {
        date: date.into(),
        specs: format!("python={python} pip {packages}"),
    }
}

fn after_advice(advised: &Advised, today: &str) -> Trial {
    let (package, module) = package_and_module(&advised.package);
    let arguments = format!(
        "--exclude-newer-package {package}={} {package} '{}'",
        advised.date,
        advised.advice.join("' '")
    );
    Trial {
        set: "frozen/advised",
        name: format!("{package}/{}", advised.date),
        recipe: with_pip(&advised.python, today, &arguments),
        test: Test::WholeEnvironment(vec![module.into()]),
    }
}

/// Returns a trial for each date: the package as of then, with its dependencies as of the first date.
fn drifted(set: &'static str, entry: &str, dates: &[String]) -> Vec<Trial> {
    let (package, module) = package_and_module(entry);
    let today = &dates[0];
    let as_of = |date: &String| Trial {
        set,
        name: format!("{package}/{date}"),
        recipe: Recipe::Venv(format!(
            "--only-binary :all: --exclude-newer {today} --exclude-newer-package {package}={date} {package}"
        )),
        test: Test::Import {
            package: package.into(),
            module: module.into(),
        },
    };
    dates.iter().map(as_of).collect()
}

/// Returns two trials: the package as apt installs it, and its files alone on a system that has `base`.
fn from_debian(package: &str, base: &str, command: &str) -> [Trial; 2] {
    let installed = Recipe::Apt(package.into());
    let copied = Recipe::Copied {
        package: package.into(),
        onto: base.into(),
    };
    [("installed", installed), ("copied", copied)].map(|(variant, recipe)| Trial {
        set: "programs",
        name: format!("debian/{package}/{variant}"),
        recipe,
        test: Test::Command(command.into()),
    })
}
