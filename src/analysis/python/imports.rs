//! Imports each installed package, and the command's own code, and says how much each failure matters.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tracing::debug;

use super::command::PythonRun;
use super::failure::{Cause, Traceback};
use super::interpreters::Python;
use super::packages::{Package, Packages};
use super::real_failure::traceback;
use super::requirements::required_names;
use super::top_levels::{main_module, modules_of};
pub use super::walk::Observed;
use super::walk::{ImportWalk, MainCode};
use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::linker::library_path_of;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::startup::trace::Startup;
use crate::analysis::tried::{Attempt, Subject, Tried};

/// An import or a command that certainly fails.
#[derive(Clone)]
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
    /// One for each package whose import was followed, in that order.
    pub main_modules: Vec<MainModule>,
    /// The package of each outermost module.
    owners: HashMap<String, usize>,
    pub observed: Observed,
}

/// The module that users mean by a package's name.
pub struct MainModule {
    /// Indexes the context's packages.
    pub package: usize,
    pub name: String,
    /// Another package requires it.
    pub is_dependency: bool,
}

/// The imports as reading alone finds them.
struct AsRead(Imports);

/// What the imports of all Pythons do.
pub struct Imports {
    /// Those that matter most come first.
    pub failed: Vec<FailedImport>,
    /// In the order of the context's Pythons.
    pub pythons: Rc<[PythonImports]>,
}

/// Returns each start of a Python by the command, with that Python's index.
pub fn python_starts<'c>(context: &'c Context) -> impl Iterator<Item = (usize, &'c Invocation)> {
    let starts = Startup::of(context).invocations.iter();
    starts.filter_map(|start| Some((Python::position_of(context, &start.program)?, start)))
}

impl Imports {
    /// What the imports do. Where they have really been tried, that decides.
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        match context.provided::<Tried>() {
            Some(_) => context.remember(Self::with_real_results),
            None => Self::as_read(context),
        }
    }

    pub fn as_read<'c>(context: &'c Context) -> &'c Self {
        &context.remember(|context| AsRead(Self::follow(context))).0
    }

    fn with_real_results(context: &Context) -> Self {
        let as_read = Self::as_read(context);
        let mut imports = Self {
            failed: as_read.failed.clone(),
            pythons: as_read.pythons.clone(),
        };
        let attempts = context
            .provided::<Tried>()
            .into_iter()
            .flat_map(|tried| &tried.attempts);
        for (subject, attempt) in attempts.filter(|(_, attempt)| attempt.needs(context).is_none()) {
            match *subject {
                Subject::Package(package) => imports.take_package_result(context, package, attempt),
                Subject::Command(position) => {
                    imports.take_command_result(context, position, attempt)
                }
                Subject::Python(_) | Subject::Program(_) => {}
            }
        }
        imports
            .failed
            .sort_by_key(|failed| std::cmp::Reverse(failed.demand));
        imports
    }

    /// Puts the real result of a package's import in the place of the one that was read.
    fn take_package_result(&mut self, context: &Context, number: usize, attempt: &Attempt) {
        let package = &Package::all(context)[number];
        let pythons = self.pythons.clone();
        let Some((index, main)) = package.python().and_then(|index| {
            Some((
                index,
                pythons[index]
                    .main_modules
                    .iter()
                    .find(|main| main.package == number)?,
            ))
        }) else {
            return;
        };
        let read = self
            .failed
            .iter()
            .find(|failed| failed.package == Some(number))
            .map(|failed| failed.failure.clone());
        let Some(real) = traceback(attempt, &main.name) else {
            // The command is refuted too, where it was to fail on the same line.
            self.failed.retain(|failed| {
                read.as_ref().is_none_or(|read| {
                    failed.package.unwrap_or(number) != number || failed.failure.place != read.place
                })
            });
            return;
        };
        if read.is_some_and(|read| says_more(&read, &real)) {
            return;
        }

        let python = &Python::all(context)[index];
        let mut demand = demand_of(python, package, main.is_dependency, &real);
        if matches!(real.cause, Cause::NoLibrary(_))
            && !library_path_of(context, python.interpreter.as_ref()).is_complete
        {
            demand = demand.min(Demand::Likely);
        }
        self.failed.retain(|failed| failed.package != Some(number));
        self.failed.push(FailedImport {
            python: index,
            package: Some(number),
            typed: format!("import {}", main.name),
            demand,
            failure: real,
        });
    }

    /// Adds the real failure of the command's imports. That they work refutes nothing, since its other code was not run.
    fn take_command_result(&mut self, context: &Context, position: usize, attempt: &Attempt) {
        let (Some((python, start)), Some(real)) = (
            python_starts(context).nth(position),
            traceback(attempt, "__main__"),
        ) else {
            return;
        };
        let is_the_same =
            |failed: &FailedImport| failed.package.is_none() && failed.typed == start.command;
        // The user's own modules may need arguments or data, which the job will have.
        let is_in_own_code = matches!(real.cause, Cause::Observed { .. })
            && self.owner(python, &real.module).is_none();
        if is_in_own_code
            || self
                .failed
                .iter()
                .any(|failed| is_the_same(failed) && says_more(&failed.failure, &real))
        {
            return;
        }
        let is_script = PythonRun::of(context.rootfs, &Python::all(context)[python], start)
            .is_some_and(|run| matches!(run.code, MainCode::Script(_)));
        self.failed.retain(|failed| !is_the_same(failed));
        self.failed
            .push(failed_command(python, start, is_script, real));
    }

    /// Follows the import of every package, and the command, for each Python.
    fn follow(context: &Context) -> Self {
        let (mut failed, mut pythons) = (Vec::new(), Vec::new());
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
                failed.extend(found.import_packages(context, index, &mut walk));
                failed.extend(
                    own_starts
                        .iter()
                        .filter_map(|start| run_command(context, index, start, &mut walk)),
                );
                found.observed = walk.finish();
            }
            pythons.push(found);
        }
        failed.sort_by_key(|failed| std::cmp::Reverse(failed.demand));
        Self {
            failed,
            pythons: pythons.into(),
        }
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
            self.main_modules.push(MainModule {
                package: number,
                name: main,
                is_dependency: required.contains(&package.name),
            });
        }
        failed
    }

    /// The main module of a package, if its import was followed.
    pub fn main_module(&self, package: usize) -> Option<&String> {
        self.main_modules
            .iter()
            .find(|main| main.package == package)
            .map(|main| &main.name)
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
    let is_unused_here = matches!(
        failure.cause,
        Cause::NoModule(_)
            | Cause::Raised { .. }
            | Cause::Observed {
                is_numpy_abi: false,
                ..
            }
    );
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
    let started = &Python::all(context)[python];
    let Some(run) = PythonRun::of(context.rootfs, started, start) else {
        debug!(
            "a start of {} is not followed, since its code is not in the image",
            start.program.display()
        );
        return None;
    };
    let failure = if run.reads_variables || started.sites_from_variable == 0 {
        walk.run(&run.code, &run.first_folders)?
    } else {
        // The shared walk has found modules through PYTHONPATH, so this start needs a walk of its own.
        let isolated = started.without_path_variable();
        ImportWalk::start(context, &isolated)?.run(&run.code, &run.first_folders)?
    };
    // A program that gives up by itself does so for want of arguments or variables, which the job will have.
    if let Cause::Raised { class, .. } = &failure.cause
        && (failure.module == "__main__" || class == "SystemExit")
    {
        debug!("the command's {class} does not count, since the job may give it what it lacks");
        return None;
    }
    Some(failed_command(
        python,
        start,
        matches!(run.code, MainCode::Script(_)),
        failure,
    ))
}

/// The failure of one start of Python, with how much it matters.
fn failed_command(
    python: usize,
    start: &Invocation,
    is_script: bool,
    failure: Traceback,
) -> FailedImport {
    // `-m` and `-c` also look in the folder that the container is started from.
    let is_in_the_users_folder =
        matches!(failure.cause, Cause::NoModule(_)) && !is_script && failure.module == "__main__";
    let is_certain = start.is_job && start.is_certain && !is_in_the_users_folder;
    let demand = if is_certain {
        Demand::Certain
    } else {
        Demand::Likely
    };
    FailedImport {
        python,
        package: None,
        typed: start.command.clone(),
        demand,
        failure,
    }
}

/// Whether reading has found the same failure as the real import, and knows more about it.
fn says_more(read: &Traceback, real: &Traceback) -> bool {
    match (&read.cause, &real.cause) {
        (Cause::BuiltForNumpy1(_), Cause::Observed { is_numpy_abi, .. }) => *is_numpy_abi,
        (
            Cause::Unloadable(_) | Cause::NoLibrary(_),
            Cause::NoLibrary(_) | Cause::Observed { .. } | Cause::Crashed { .. },
        ) => true,
        (Cause::Syntax(_), Cause::Observed { class, .. }) => class == "SyntaxError",
        (_, Cause::Observed { .. }) => read.place.is_some() && read.place == real.place,
        _ => false,
    }
}
