//! One environment: how it is built, run, checked and judged.

use crate::cure::Cure;
use crate::judge::{self, Finding, Outcome, Truth};
use crate::support::environments::Recipe;
use crate::support::peers::peer;
use crate::truth::Runner;
use crate::verdict::verdict;

/// What shows whether an environment works.
pub enum Test {
    Command(String),
    /// The import of the one package that the user chose.
    Import {
        package: String,
        module: String,
    },
    /// The imports of these modules. Every other installed package is imported and judged too.
    WholeEnvironment(Vec<String>),
}

/// An environment of the corpus.
pub struct Trial {
    /// The row that it counts in, such as `frozen/pip`.
    pub set: &'static str,
    /// Such as `jax/2024-03-01`.
    pub name: String,
    pub recipe: Recipe,
    pub test: Test,
}

/// Which of the three tables are measured.
#[derive(Clone, Copy)]
pub struct Tables {
    pub reading: bool,
    pub running: bool,
    pub mending: bool,
}

/// What came of a trial, for each table that it counts in.
#[derive(Default)]
pub struct Results {
    pub read: Option<Judgement>,
    pub run: Option<Judgement>,
    pub cures: Option<[Cure; 2]>,
}

/// How one verdict compares with the truth.
#[derive(Clone)]
pub struct Judgement {
    pub outcome: Outcome,
    /// One for each installed package of a whole environment.
    pub packages: Vec<Outcome>,
    /// The findings and the real failures, a line each.
    pub evidence: Vec<String>,
}

impl Trial {
    pub fn title(&self) -> String {
        format!("{}/{}", self.set, self.name)
    }

    /// Builds the environment, and compares what sifready says and makes of it with what it really does.
    pub fn measure(&self, tables: Tables) -> Results {
        let sandbox = match self.recipe.sandbox() {
            Ok(sandbox) => sandbox,
            Err(refusal) => {
                let refused = Judgement {
                    outcome: Outcome::NotInstallable,
                    packages: Vec::new(),
                    evidence: refusal.lines().take(3).map(String::from).collect(),
                };
                return Results {
                    read: tables.reading.then(|| refused.clone()),
                    run: tables.running.then_some(refused),
                    cures: None,
                };
            }
        };
        let mut runner = Runner::new(&sandbox, peer("truths").join(self.recipe.name()));
        let mut judge = |flags: &[&str]| self.compare(&verdict(&sandbox, flags), &mut runner);
        let mut results = Results {
            read: tables.reading.then(|| judge(&[])),
            run: tables.running.then(|| judge(&["--run"])),
            cures: None,
        };
        if let Test::Import { package, module } = &self.test
            && tables.mending
            && !runner.import(module).works
        {
            results.cures = Some(Cure::both(&sandbox, package, module));
        }
        results
    }

    /// Compares findings with what happens in the runner's sandbox.
    fn compare(&self, findings: &[Finding], runner: &mut Runner) -> Judgement {
        let truth = self.truth(runner);
        let mut evidence: Vec<String> = findings.iter().map(describe).collect();
        if !truth.works {
            evidence.push(format!("really: {}", last_line(&truth)));
        }
        let mut packages = Vec::new();
        for (name, module) in &runner.installed.main_modules {
            let truth = runner.import(module);
            let outcome = judge::package(findings, name, module, &truth);
            if outcome != Outcome::Ready {
                let line = last_line(&truth);
                evidence.push(format!("{outcome:?} `import {module}`: {line}"));
            }
            packages.push(outcome);
        }
        Judgement {
            outcome: judge::environment(findings, &truth, |module| runner.import(module).works),
            packages,
            evidence,
        }
    }

    /// Runs the test. Of several imports, the first that fails stands for all.
    fn truth(&self, runner: &mut Runner) -> Truth {
        match &self.test {
            Test::Command(command) => runner.run(command),
            Test::Import { module, .. } => runner.import(module),
            Test::WholeEnvironment(modules) => {
                runner.import_all();
                let truths = modules.iter().map(|module| runner.import(module));
                truths.min_by_key(|truth| truth.works).unwrap()
            }
        }
    }
}

fn describe(finding: &Finding) -> String {
    let effect = finding.effect.as_deref().unwrap_or_default();
    format!("{}: {}: {effect}", finding.severity, finding.message)
}

fn last_line(truth: &Truth) -> String {
    let line = truth.stderr.trim_end().lines().last().unwrap_or_default();
    format!("{line:.200}")
}
