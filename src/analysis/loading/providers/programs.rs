//! The programs on PATH and in the usual folders, and those that wrapper scripts there start.

use std::collections::HashSet;

use super::command::launch_of;
use crate::analysis::context::Context;
use crate::analysis::index::Binary;
use crate::analysis::linker::library_path_of;
use crate::analysis::loading::unit::{Demand, EntryPoint, Impact, Launch};
use crate::analysis::programs::Program;
use crate::analysis::startup::trace::Startup;

/// Returns a launch for each program that a user may start by name, and for each that a wrapper script starts.
pub fn launches<'a>(context: &Context) -> Vec<Launch<'a>> {
    let rootfs = context.rootfs;
    let library_path = library_path_of(context, None);
    let programs = Program::all(context);
    let mut launches = Vec::new();
    for program in programs {
        for invocation in &program.trace.invocations {
            let demand = if invocation.is_certain {
                Demand::Likely
            } else {
                Demand::Optional
            };
            let impact = Impact::new(demand, format!("`{}` fails", program.name()));
            launches.extend(launch_of(context, invocation, impact));
        }
    }

    // If a script sets a program's search path, the program is not meant to be started without that script.
    let wrapped = programs
        .iter()
        .flat_map(|program| &program.trace.invocations);
    let prepared: HashSet<_> = wrapped
        .chain(&Startup::of(context).invocations)
        .filter(|invocation| invocation.library_path != *library_path)
        .filter_map(|invocation| rootfs.find(&invocation.program))
        .collect();
    for program in programs
        .iter()
        .filter(|program| !prepared.contains(&program.id))
    {
        let real = rootfs.canonical(&program.path).unwrap_or_default();
        let Some(binary) = Binary::at(rootfs, &real) else {
            continue;
        };
        let demand = if program.is_wanted {
            Demand::Likely
        } else {
            Demand::Optional
        };
        let impact = Impact::new(demand, format!("`{}` fails", program.name()));
        launches.push(Launch::Start {
            program: EntryPoint { binary, impact },
            library_path: library_path.clone(),
        });
    }
    launches
}
