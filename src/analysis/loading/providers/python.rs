//! Each Python, with the extension modules of its standard library and of its packages.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::linker::{Process, library_path_of};
use crate::analysis::loading::unit::{
    AbsentLibrary, Demand, EntryPoint, Impact, Launch, Owner, THE_COMMAND, Unit,
};
use crate::analysis::python::failure::Cause;
use crate::analysis::python::imports::{FailedImport, Imports, Observed, PythonImports};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::analysis::startup::environment::Environment;

/// A package whose unloadable binaries are smaller than this has them only to be faster.
const ACCELERATOR_BYTES: u64 = 256 << 10;

/// Returns the launches for each Python: its own start, and the opening of its standard library's and its
/// packages' modules.
pub fn launches<'a>(context: &'a Context<'a>) -> Vec<Launch<'a>> {
    let mut launches = Vec::new();
    let mut standard_libraries = HashSet::new();
    let imports = Imports::of(context);
    let mut failures: HashMap<_, Vec<&FailedImport>> = HashMap::new();
    for failed in &imports.failed {
        failures
            .entry((failed.python, failed.package))
            .or_default()
            .push(failed);
    }
    for (index, python) in Python::all(context).iter().enumerate() {
        launches.extend(start_of(context, python));
        let Some(mut process) = Process::running(context, python.interpreter.as_ref()) else {
            continue;
        };
        process.allow_preloading_from(&python.places_of_wheel_libraries(context.rootfs));
        let mut units = Vec::new();
        if let Some(folder) = python.standard_library(context.rootfs)
            && standard_libraries.insert(folder.clone())
        {
            units.push(standard_library(context, python, &folder));
        }
        for (number, package) in Packages::judged_for(context, index) {
            let mut unit = package_unit(&process, number, package, &imports.pythons[index]);
            add_failures(
                context,
                &mut unit,
                &failures.remove(&(index, Some(number))).unwrap_or_default(),
            );
            units.push(unit);
        }
        if let Some(failures) = failures.remove(&(index, None)) {
            let mut unit = Unit::new(Owner::Program, THE_COMMAND.into(), Vec::new());
            add_failures(context, &mut unit, &failures);
            units.push(unit);
        }
        if index == 0 {
            units.extend(named_libraries(context, &units));
        }
        let process = Box::new(process);
        launches.push(Launch::Open { process, units });
    }
    launches
}

fn start_of<'a>(context: &Context, python: &Python) -> Option<Launch<'a>> {
    let binary = python.interpreter.clone()?;
    let demand = if python.is_used {
        Demand::Certain
    } else {
        Demand::Likely
    };
    let impact = Impact::new(
        demand,
        format!("`{}` does not start", python.command.display()),
    );
    Some(Launch::Start {
        library_path: library_path_of(context, Some(&binary)).clone(),
        program: EntryPoint { binary, impact },
    })
}

/// Adds failed imports to a unit: an entry point for each file that does not load, and an absent library for each name
/// that is not found.
fn add_failures(context: &Context, unit: &mut Unit, failures: &[&FailedImport]) {
    for failed in failures {
        let impact = Impact::new(failed.demand, format!("`{}` fails", failed.typed));
        match &failed.failure.cause {
            Cause::Unloadable(binary) => {
                unit.entry_points.push(EntryPoint {
                    binary: binary.clone(),
                    impact,
                });
            }
            Cause::NoLibrary(name) => {
                let interpreter = &Python::all(context)[failed.python].command;
                let opened_by = failed
                    .failure
                    .place
                    .as_ref()
                    .map_or(interpreter, |(file, _)| file)
                    .clone();
                unit.absent.push(AbsentLibrary {
                    name: name.clone(),
                    opened_by,
                    impact,
                });
            }
            _ => {}
        }
    }
}

/// Makes the unit of one package, with the impact of each of its modules.
fn package_unit(
    process: &Process,
    number: usize,
    package: &Package,
    imports: &PythonImports,
) -> Unit {
    let impact = impact_of_modules(
        process,
        package,
        imports.main_module(number),
        &imports.observed,
    );
    let mut entry_points = Vec::new();
    for module in package.entry_points() {
        let impact = if module.elf.is_pjrt_plugin {
            Impact::new(
                Demand::Certain,
                "JAX cannot load its plugin, and fails or runs on the CPU,",
            )
        } else if process.is_native(module) && process.open(module).lacks_a_version() {
            // A library that is too old is never a deliberate omission, so the module is not optional.
            let least = if imports.main_module(number).is_some() {
                Demand::Likely
            } else {
                Demand::Certain
            };
            if impact.demand >= least {
                impact.clone()
            } else {
                Impact::new(least, "the import fails")
            }
        } else {
            impact.clone()
        };
        entry_points.push(EntryPoint {
            binary: module.clone(),
            impact,
        });
    }
    // A package that has no extension opens its libraries by hand.
    let has_only_libraries = entry_points.is_empty();
    for library in &package.binaries {
        let is_needed =
            has_only_libraries && impact.demand == Demand::Certain && is_library(library);
        if is_needed && imports.main_module(number).is_some() {
            entry_points.push(EntryPoint {
                binary: library.clone(),
                impact: impact.clone(),
            });
        }
    }
    Unit {
        others: package.binaries.clone(),
        ..Unit::new(Owner::Package(number), package.title(), entry_points)
    }
}

fn is_library(binary: &Binary) -> bool {
    binary.elf.interpreter.is_none() && !binary.elf.needed.is_empty()
}

/// Estimates what is lost if a package's modules do not load, beyond the imports that the walk saw fail.
fn impact_of_modules(
    process: &Process,
    package: &Package,
    main: Option<&String>,
    observed: &Observed,
) -> Impact {
    let mut modules = package.entry_points();
    let has_extensions = !modules.is_empty();
    if !has_extensions {
        modules = package
            .binaries
            .iter()
            .filter(|binary| is_library(binary))
            .collect();
    }
    modules.retain(|module| process.is_native(module));
    let (failing, loading): (Vec<&Binary>, Vec<&Binary>) = modules
        .iter()
        .partition(|module| process.open(module).fails());
    let is_all_failing = loading.is_empty() && !failing.is_empty();
    let bytes = |binaries: &[&Binary]| {
        binaries
            .iter()
            .map(|binary| binary.elf.file_bytes)
            .sum::<u64>()
    };

    let Some(main) = main else {
        // With no source to follow, its modules are all that there is to import.
        let demand = if is_all_failing || package.is_part_of_jax() {
            Demand::Certain
        } else {
            Demand::Likely
        };
        return Impact::new(demand, "the import fails");
    };
    let is_reached = modules
        .iter()
        .any(|module| observed.opened.contains(&module.id));
    if is_all_failing && !is_reached && observed.computed_loads.contains(main) {
        return Impact::new(Demand::Certain, format!("`import {main}` fails"));
    }
    // The package may leave its real work to a submodule, as mpi4py does.
    let is_the_bulk = is_all_failing
        || bytes(&failing) > bytes(&loading).max(ACCELERATOR_BYTES)
            && loading.len() < failing.len();
    if has_extensions && !is_reached && is_the_bulk {
        return Impact::new(
            Demand::Likely,
            format!("the compiled modules of {main} fail"),
        );
    }
    Impact::new(
        Demand::Optional,
        format!("an optional part of {main} fails"),
    )
}

/// Makes the unit of the modules in `lib-dynload`.
/// No module is certain here: one that some import needs is among that import's failures.
fn standard_library(context: &Context, python: &Python, folder: &Path) -> Unit {
    let mut entry_points = Vec::new();
    for module in Index::of(context).binaries_under(&folder.join("lib-dynload")) {
        let name = module.path.file_prefix().unwrap_or_default().display();
        // Python's own slim images leave out Tk on purpose.
        let demand = if name.to_string() == "_tkinter" {
            Demand::Optional
        } else {
            Demand::Likely
        };
        entry_points.push(EntryPoint {
            binary: module.clone(),
            impact: Impact::new(demand, format!("`import {name}` fails")),
        });
    }
    let title = format!("the standard library of {}", python.command.display());
    Unit::new(Owner::StandardLibrary, title, entry_points)
}

/// Makes a unit for each library that a variable names, unless it is an entry point of a known unit already.
fn named_libraries(context: &Context, known: &[Unit]) -> Vec<Unit> {
    let mut units = Vec::new();
    for (variable, path) in Environment::of(context).named_libraries() {
        let Some(binary) = Binary::at(context.rootfs, Path::new(path)) else {
            continue;
        };
        let mut entry_points = known.iter().flat_map(|unit| &unit.entry_points);
        if entry_points.all(|other| other.binary.id != binary.id) {
            let impact = Impact::new(Demand::Certain, "loading it fails");
            let title = format!("the library in {variable}");
            units.push(Unit::new(
                Owner::Program,
                title,
                vec![EntryPoint { binary, impact }],
            ));
        }
    }
    units
}
