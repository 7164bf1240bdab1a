//! Each Python, with the extension modules of its standard library and of its packages.

use std::collections::HashSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::linker::{Load, MissingLibrary, Process, library_path_of};
use crate::analysis::loading::unit::{Demand, EntryPoint, Launch, Owner, Stake, Unit};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::analysis::startup::environment::Environment;

/// Packages probe for these and do without.
const OPTIONAL: [&str; 27] = [
    "libmpi",
    "libmpich",
    "libpmi",
    "libucp",
    "libucs",
    "libfabric",
    "libibverbs",
    "librdmacm",
    "libmlx5",
    "libQt",
    "libtk",
    "libtcl",
    "libBLT",
    "libtbb",
    "libavcodec",
    "libavformat",
    "libavutil",
    "libavfilter",
    "libavdevice",
    "libswscale",
    "libswresample",
    "libsox",
    "libnvinfer",
    "libcufile",
    "libtorch_xpu",
    "libjvm",
    "libtensorflow_framework",
];

pub fn launches<'a>(context: &'a Context<'a>) -> Vec<Launch<'a>> {
    let mut launches = Vec::new();
    let mut standard_libraries = HashSet::new();
    for (index, python) in Python::all(context).iter().enumerate() {
        launches.extend(start_of(context, python));
        let Some(mut process) = Process::running(context, python.interpreter.as_ref()) else {
            continue;
        };
        process.allow_preloading_from(&python.sites);
        let mut units = Vec::new();
        if let Some(folder) = python.standard_library(context.rootfs)
            && standard_libraries.insert(folder.clone())
        {
            units.push(standard_library(context, &process, python, &folder));
        }
        for (number, package) in Packages::judged_for(context, index) {
            units.push(package_unit(&process, number, package));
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
    let stake = Stake::new(
        demand,
        format!("`{}` does not start", python.command.display()),
    );
    Some(Launch::Start {
        library_path: library_path_of(context, Some(&binary)).into(),
        program: EntryPoint { binary, stake },
    })
}

/// Decides how much each of a package's binaries is needed. Libraries that it opens by name go in `Unit::absent`.
fn package_unit(process: &Process, number: usize, package: &Package) -> Unit {
    let modules = package.entry_points();
    let loads: Vec<Load> = modules.iter().map(|module| process.open(module)).collect();
    let failing = loads
        .iter()
        .filter(|load| load.fails() && !lacks_a_back_end(load));
    let is_minor = !package.name.starts_with("jax") && 2 * failing.count() < modules.len();
    let mut entry_points = Vec::new();
    for (module, load) in modules.into_iter().zip(&loads) {
        let lacks_a_library = missing_libraries(load).any(|library| !library.is_from_host);
        let demand = if lacks_a_back_end(load) {
            Demand::Optional
        } else if is_minor && lacks_a_library {
            Demand::Likely
        } else {
            Demand::Certain
        };
        entry_points.push(EntryPoint {
            binary: module.clone(),
            stake: Stake::new(demand, "the import fails"),
        });
    }
    Unit {
        others: package.binaries.clone(),
        ..Unit::new(Owner::Package(number), package.title(), entry_points)
    }
}

fn missing_libraries(load: &Load) -> impl Iterator<Item = &MissingLibrary> {
    load.own
        .libraries
        .iter()
        .chain(&load.closure.problems.libraries)
}

/// A module that lacks an optional back end is itself optional, whatever else it lacks.
fn lacks_a_back_end(load: &Load) -> bool {
    let is_optional = |name: &str| OPTIONAL.iter().any(|start| name.starts_with(start));
    missing_libraries(load).any(|library| {
        let needed_by = library.needed_by.file_name().unwrap_or_default();
        is_optional(&library.name) || is_optional(&needed_by.to_string_lossy())
    })
}

fn standard_library(context: &Context, process: &Process, python: &Python, folder: &Path) -> Unit {
    let mut entry_points = Vec::new();
    for module in Index::of(context).binaries_under(&folder.join("lib-dynload")) {
        let demand = if lacks_a_back_end(&process.open(module)) {
            Demand::Optional
        } else {
            Demand::Likely
        };
        let name = module.path.file_prefix().unwrap_or_default().display();
        entry_points.push(EntryPoint {
            binary: module.clone(),
            stake: Stake::new(demand, format!("`import {name}` fails")),
        });
    }
    let title = format!("the standard library of {}", python.command.display());
    Unit::new(Owner::StandardLibrary, title, entry_points)
}

/// The libraries that variables name, unless a package already answers for them.
fn named_libraries(context: &Context, known: &[Unit]) -> Vec<Unit> {
    let mut units = Vec::new();
    for (variable, path) in Environment::of(context).named_libraries() {
        let Some(binary) = Binary::at(context.rootfs, Path::new(path)) else {
            continue;
        };
        let mut entry_points = known.iter().flat_map(|unit| &unit.entry_points);
        if entry_points.all(|other| other.binary.id != binary.id) {
            let stake = Stake::new(Demand::Certain, "loading it fails");
            let title = format!("the library in {variable}");
            units.push(Unit::new(
                Owner::Program,
                title,
                vec![EntryPoint { binary, stake }],
            ));
        }
    }
    units
}
