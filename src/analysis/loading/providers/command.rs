//! The programs that the image's command and the job's commands start.

use crate::analysis::context::Context;
use crate::analysis::index::Binary;
use crate::analysis::loading::unit::{Demand, EntryPoint, Impact, Launch};
use crate::analysis::r;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::startup::trace::Startup;

/// Returns a launch for each program that the image's command or the job's commands start.
pub fn launches<'a>(context: &Context) -> Vec<Launch<'a>> {
    let mut launches = Vec::new();
    for invocation in &Startup::of(context).invocations {
        let command = &invocation.command;
        let impact = if invocation.is_certain {
            Impact::new(Demand::Certain, format!("`{command}` fails"))
        } else {
            Impact::new(Demand::Likely, format!("`{command}` may fail"))
        };
        launches.extend(launch_of(context, invocation, impact));
    }
    launches
}

/// Makes the launch of one invocation. Returns `None` for a script, a missing program, and R's interpreter.
pub fn launch_of<'a>(
    context: &Context,
    invocation: &Invocation,
    impact: Impact,
) -> Option<Launch<'a>> {
    let real = context.rootfs.canonical(&invocation.program)?;
    let binary = Binary::at(context.rootfs, &real)?;
    // R's launcher is too involved to follow, and its provider knows what it sets.
    if r::is_interpreter(&real) {
        return None;
    }
    Some(Launch::Start {
        program: EntryPoint { binary, impact },
        library_path: invocation.library_path.clone(),
    })
}
