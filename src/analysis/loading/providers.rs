//! Everything in an image that can be started, as launches for the loader.

use std::collections::HashSet;
use std::path::Path;

use super::unit::{Launch, Owner, Unit};
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Packages;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::Startup;

/// Each knows one way in which programs are started.
pub const PROVIDERS: [fn(&Context) -> Vec<Launch>; 2] = [pythons, command];

fn command(context: &Context) -> Vec<Launch> {
    let mut launches = Vec::new();
    for path in &Startup::of(context).programs {
        let program = context
            .rootfs
            .canonical(path)
            .and_then(|real| Binary::at(context.rootfs, &real));
        if program.is_some() {
            launches.push(Launch {
                program,
                ..Launch::default()
            });
        }
    }
    launches
}

fn pythons(context: &Context) -> Vec<Launch> {
    let mut launches = Vec::new();
    let mut standard_libraries = HashSet::new();
    for (index, python) in Python::all(context).iter().enumerate() {
        let mut units = Vec::new();
        if let Some(folder) = python.standard_library(context.rootfs)
            && standard_libraries.insert(folder.clone())
        {
            units.push(Unit {
                owner: Owner::StandardLibrary,
                title: format!("the standard library of {}", python.command.display()),
                entry_points: Index::of(context)
                    .binaries_under(&folder.join("lib-dynload"))
                    .to_vec(),
                others: Vec::new(),
            });
        }
        for (number, package) in Packages::judged_for(context, index) {
            units.push(Unit {
                owner: Owner::Package(number),
                title: package.title(),
                entry_points: package.entry_points().into_iter().cloned().collect(),
                others: package.binaries.clone(),
            });
        }
        if index == 0 {
            units.extend(named_libraries(context, &units));
        }
        launches.push(Launch {
            program: python.interpreter.clone(),
            preloadable: python.sites.clone(),
            units,
        });
    }
    launches
}

/// The libraries that variables name, unless a package already answers for them.
fn named_libraries(context: &Context, known: &[Unit]) -> Vec<Unit> {
    let mut units = Vec::new();
    for (variable, path) in Environment::of(context).named_libraries() {
        let Some(library) = Binary::at(context.rootfs, Path::new(path)) else {
            continue;
        };
        if known
            .iter()
            .flat_map(|unit| &unit.entry_points)
            .all(|other| other.id != library.id)
        {
            let title = format!("the library in {variable}");
            units.push(Unit {
                owner: Owner::Program,
                title,
                entry_points: vec![library],
                others: Vec::new(),
            });
        }
    }
    units
}
