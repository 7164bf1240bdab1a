//! Imports each installed package, and the command's own code, and says how much each failure matters.

use std::collections::{HashMap, HashSet};

use tracing::debug;

use super::command::PythonRun;
use super::failure::{Cause, Traceback};
use super::interpreters::Python;
use super::packages::{Package, Packages};
use super::requirements::required_names;
use super::top_levels::{main_module, modules_of};
pub use super::walk::Observed;
use super::walk::{ImportWalk, MainCode};
use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::startup::trace::Startup;

/// An import or a command that certainly fails.
pub struct FailedImport {
    /// Indexes the context's Pythons.
    pub python: usize,
    /// Indexes the context's packages. `None` for the command.
    pub package: Option<usize>,
    /// What the user types, such as `import cv2`.
    pub typed: String,
    pub demand: Demand,
    pub failure: Traceback,
}

/// What the imports of one Python do.
#[derive(Default)]
pub struct PythonImports {
    /// For each package whose import was followed, its main module.
    pub main_modules: HashMap<usize, String>,
    /// The package of each outermost module.
    owners: HashMap<String, usize>,
    pub observed: Observed,
}

/// What the imports of all Pythons do.
pub struct Imports {
    /// Those that matter most come first.
    pub failed: Vec<FailedImport>,
    /// In the order of the context's Pythons.
    pub pythons: Vec<PythonImports>,
}

/// Returns each start of a Python by the command, with that Python's index.
fn python_starts<'c>(context: &'c Context) -> impl Iterator<Item = (usize, &'c Invocation)> {
    let starts = Startup::of(context).invocations.iter();
    starts.filter_map(|start| Some((Python::position_of(context, &start.program)?, start)))
}

impl Imports {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::follow)
    }

    /// Follows the import of every package, and the command, for each Python.
    fn follow(context: &Context) -> Self {
        let mut imports = Self {
            failed: Vec::new(),
            pythons: Vec::new(),
        };
        let starts: Vec<_> = python_starts(context).collect();
        for (index, python) in Python::all(context).iter().enumerate() {
            let mut found = PythonImports::default();
            let own_starts: Vec<&Invocation> = starts
                .iter()
                .filter(|(own, _)| *own == index)
                .map(|(_, start)| *start)
                .collect();
            let has_work =
                !own_starts.is_empty() || Packages::judged_for(context, index).next().is_some();
            if has_work && let Some(mut walk) = ImportWalk::start(context, python) {
                imports
                    .failed
                    .extend(found.import_packages(context, index, &mut walk));
                imports.failed.extend(
                    own_starts
                        .iter()
                        .filter_map(|start| run_command(context, index, start, &mut walk)),
                );
                found.observed = walk.finish();
            }
            imports.pythons.push(found);
        }
        imports
            .failed
            .sort_by_key(|failed| std::cmp::Reverse(failed.demand));
        imports
    }

    /// Returns the index of the package that a module belongs to.
    pub fn owner(&self, python: usize, dotted: &str) -> Option<usize> {
        let mut names = std::iter::successors(Some(dotted), |name| Some(name.rsplit_once('.')?.0));
        names
            .find_map(|name| self.pythons[python].owners.get(name))
            .copied()
    }
}

impl PythonImports {
    /// Imports the main module of each package. Those that no other requires come first, since the user asked for them.
    fn import_packages(
        &mut self,
        context: &Context,
        index: usize,
        walk: &mut ImportWalk,
    ) -> Vec<FailedImport> {
        let python = &Python::all(context)[index];
        let mut required = HashSet::new();
        let mut judged = Vec::new();
        for (number, package) in Packages::of(context).visible_to(python) {
            required.extend(required_names(context, package));
            let modules = modules_of(context.rootfs, package);
            if package.python() == Some(index) {
                match main_module(package, &modules).filter(|main| walk.can_find(main)) {
                    Some(main) => judged.push((number, package, main.to_owned())),
                    None => debug!(
                        "{} is not followed, since no module of it is found",
                        package.name
                    ),
                }
            }
            for module in modules {
                self.owners.entry(module).or_insert(number);
            }
        }
        judged.sort_by_key(|(_, package, _)| required.contains(&package.name));

        let mut failed = Vec::new();
        for (number, package, main) in judged {
            debug!("following `import {main}`");
            if let Some(failure) = walk.import(&main) {
                failed.push(FailedImport {
                    python: index,
                    package: Some(number),
                    typed: format!("import {main}"),
                    demand: demand_of(python, package, required.contains(&package.name), &failure),
                    failure,
                });
            }
            self.main_modules.insert(number, main);
        }
        failed
    }
}

/// Returns how much the failed import of a package matters.
fn demand_of(
    python: &Python,
    package: &Package,
    is_dependency: bool,
    failure: &Traceback,
) -> Demand {
    // Such a package came along for one feature or platform. What needs it fails too, and is reported then.
    let is_unused_here = matches!(failure.cause, Cause::NoModule(_) | Cause::Raised { .. });
    if is_dependency
        && is_unused_here
        && failure.module.starts_with(&package.name.replace('-', "_"))
    {
        debug!(
            "the failure of {} is a note, since it is only a dependency",
            package.name
        );
        Demand::Optional
    } else if python.is_used {
        Demand::Certain
    } else {
        Demand::Likely
    }
}

/// Follows the code that one start of Python runs, and returns its failure if that counts.
fn run_command(
    context: &Context,
    python: usize,
    start: &Invocation,
    walk: &mut ImportWalk,
) -> Option<FailedImport> {
    let Some(PythonRun {
        code: program,
        first_folders,
    }) = PythonRun::of(context.rootfs, &Python::all(context)[python], start)
    else {
        debug!(
            "a start of {} is not followed, since its code is not in the image",
            start.program.display()
        );
        return None;
    };
    let failure = walk.run(&program, &first_folders)?;
    // A program that gives up by itself does so for want of arguments or variables, which the job will have.
    if let Cause::Raised { class, .. } = &failure.cause
        && (failure.module == "__main__" || class == "SystemExit")
    {
        debug!("the command's {class} does not count, since the job may give it what it lacks");
        return None;
    }
    // `-m` and `-c` also look in the folder that the container is started from.
    let is_in_the_users_folder = matches!(failure.cause, Cause::NoModule(_))
        && !matches!(program, MainCode::Script(_))
        && failure.module == "__main__";
    let is_certain = start.is_job && start.is_certain && !is_in_the_users_folder;
    Some(FailedImport {
        python,
        package: None,
        typed: start.command.clone(),
        demand: if is_certain {
            Demand::Certain
        } else {
            Demand::Likely
        },
        failure,
    })
}
