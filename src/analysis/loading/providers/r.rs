//! Each R, with its own modules and the shared objects of its packages.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::linker::Process;
use crate::analysis::loading::unit::{Demand, EntryPoint, Impact, Launch, Owner, Unit};
use crate::analysis::r::{CompiledPackage, Installation};

/// Returns the launches for each R: its own start, and the opening of its modules and its packages' shared objects.
pub fn launches<'a>(context: &'a Context<'a>) -> Vec<Launch<'a>> {
    let mut launches = Vec::new();
    for r in Installation::all(context) {
        let library_path = r.library_path(context);
        let demand = if r.is_command {
            Demand::Certain
        } else {
            Demand::Likely
        };
        let process = Process::running_with(context, Some(&r.interpreter), &library_path);
        let program = EntryPoint {
            binary: r.interpreter.clone(),
            impact: Impact::new(demand, "`R` fails"),
        };
        launches.push(Launch::Start {
            program,
            library_path,
        });
        let Some(mut process) = process else {
            continue;
        };
        // A package may open a library of its own, or of another, before its shared object asks for it.
        let libraries: BTreeSet<PathBuf> = r
            .packages
            .iter()
            .map(|package| package.library.clone())
            .collect();
        process.allow_preloading_from(&Vec::from_iter(libraries));
        let mut units = vec![modules(context, r)];
        units.extend(r.packages.iter().map(package_unit));
        launches.push(Launch::Open {
            process: Box::new(process),
            units,
        });
    }
    launches
}

/// Makes the unit of R's own modules, which R opens when a function first needs them.
/// Only LAPACK is more than optional, since nearly every analysis uses it.
fn modules(context: &Context, r: &Installation) -> Unit {
    let mut entry_points = Vec::new();
    for binary in Index::of(context).binaries_under(&r.home.join("modules")) {
        let impact = if binary.path.ends_with("lapack.so") {
            Impact::new(Demand::Likely, "R's linear algebra fails")
        } else {
            Impact::new(Demand::Optional, "a part of R fails")
        };
        entry_points.push(EntryPoint {
            binary: binary.clone(),
            impact,
        });
    }
    Unit::new(
        Owner::Program,
        format!("the R in {}", r.home.display()),
        entry_points,
    )
}

fn package_unit(package: &CompiledPackage) -> Unit {
    let name = &package.name;
    // R always installs this one, and lists it among the capabilities that it may lack.
    let demand = if name == "tcltk" {
        Demand::Optional
    } else {
        Demand::Certain
    };
    let entry_point = EntryPoint {
        binary: package.object.clone(),
        impact: Impact::new(demand, format!("`library({name})` fails")),
    };
    Unit::new(
        Owner::Program,
        format!("the R package {name}"),
        vec![entry_point],
    )
}
