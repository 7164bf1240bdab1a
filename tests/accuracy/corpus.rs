//! The environments to try.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::support::environments::Recipe;
use crate::support::images::sha256;

/// Rules are tuned on the first alone.
pub const SETS: [&str; 3] = ["tuning", "set-aside", "later"];

#[derive(Deserialize)]
struct Corpus {
    dates: Vec<String>,
    python: String,
    later: String,
    conda: BTreeMap<String, String>,
    debian: BTreeMap<String, String>,
    r: BTreeMap<String, String>,
}

/// One environment, and the command that shows whether it works.
pub struct Trial {
    /// One of `SETS`.
    pub set: &'static str,
    pub kind: &'static str,
    pub package: String,
    pub variant: String,
    pub recipe: Recipe,
    pub command: String,
}

impl Trial {
    pub fn title(&self) -> String {
        format!("{}/{}/{}", self.kind, self.package, self.variant)
    }
}

/// A third of the packages is set aside.
fn set_of(package: &str) -> &'static str {
    let digest = sha256(package.as_bytes());
    let number = u32::from_str_radix(&digest[..8], 16).unwrap();
    SETS[usize::from(number.is_multiple_of(3))]
}

pub fn trials() -> Vec<Trial> {
    let corpus: Corpus = toml::from_str(include_str!("corpus.toml")).unwrap();
    let mut trials = Vec::new();
    for entry in corpus.python.split_whitespace() {
        trials.extend(from_pypi(entry, &corpus.dates));
    }
    for entry in corpus.later.split_whitespace() {
        for trial in from_pypi(entry, &corpus.dates) {
            trials.push(Trial {
                set: SETS[2],
                ..trial
            });
        }
    }
    for (specs, command) in corpus.conda {
        let recipe = Recipe::Conda(specs.clone());
        trials.push(Trial {
            set: set_of(&specs),
            kind: "conda",
            package: specs,
            variant: "installed".into(),
            recipe,
            command,
        });
    }
    for (package, command) in &corpus.debian {
        trials.extend(from_debian("Debian", package, "", command));
    }
    for (package, library) in &corpus.r {
        trials.extend(from_debian(
            "R",
            package,
            "r-base-core",
            &format!("Rscript -e 'library({library})'"),
        ));
    }
    trials
}

fn from_pypi(entry: &str, dates: &[String]) -> Vec<Trial> {
    let (package, module) = entry.split_once(':').unwrap_or((entry, entry));
    let today = &dates[0];
    let as_of = |date: &String| Trial {
        set: set_of(package),
        kind: "PyPI",
        package: package.into(),
        variant: date.clone(),
        recipe: Recipe::Venv(format!(
            "--only-binary :all: --exclude-newer {today} --exclude-newer-package {package}={date} {package}"
        )),
        command: format!("python -c 'import {module}'"),
    };
    dates.iter().map(as_of).collect()
}

fn from_debian(kind: &'static str, package: &str, base: &str, command: &str) -> [Trial; 2] {
    let installed = Recipe::Apt(package.into());
    let copied = Recipe::Copied {
        package: package.into(),
        onto: base.into(),
    };
    [("installed", installed), ("copied", copied)].map(|(variant, recipe)| Trial {
        set: set_of(package),
        kind,
        package: package.into(),
        variant: variant.into(),
        recipe,
        command: command.into(),
    })
}
