//! Each Java runtime, with the libraries that its virtual machine opens.

use std::slice;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::java::JavaRuntime;
use crate::analysis::linker::Process;
use crate::analysis::loading::unit::{Demand, EntryPoint, Impact, Launch, Owner, Unit};
use crate::formats::elf::file::library_stem;

/// The libraries of the module `java.base`, without which no program gets far.
const BASE_LIBRARIES: [&str; 6] = [
    "libjvm",
    "libjava",
    "libjimage",
    "libzip",
    "libnet",
    "libnio",
];
/// These libraries need a display or a sound card, which a job does not have.
/// Headless packages leave out the libraries that they depend on.
const DESKTOP_LIBRARIES: [&str; 4] = ["libawt_xawt", "libjawt", "libsplashscreen", "libjsound"];

/// Returns a launch for each Java runtime, which opens that runtime's own libraries.
pub fn launches<'a>(context: &'a Context<'a>) -> Vec<Launch<'a>> {
    let mut launches = Vec::new();
    for runtime in JavaRuntime::all(context) {
        let Some(mut process) = Process::running(context, Some(&runtime.launcher)) else {
            continue;
        };
        process.bind_lazily();
        // The machine loads its libraries by their paths, each after those that it needs.
        process.allow_preloading_from(slice::from_ref(&runtime.home));
        let title = format!("the Java in {}", runtime.home.display());
        let units = vec![Unit::new(
            Owner::Program,
            title,
            entry_points(context, runtime),
        )];
        launches.push(Launch::Open {
            process: Box::new(process),
            units,
        });
    }
    launches
}

/// Lists the virtual machine and the runtime's own libraries, except the desktop ones.
/// Only those of `java.base` are more than optional.
fn entry_points(context: &Context, runtime: &JavaRuntime) -> Vec<EntryPoint> {
    let mut entry_points = Vec::new();
    let folder = runtime
        .machine
        .path
        .ancestors()
        .nth(2)
        .unwrap_or(&runtime.home);
    for binary in Index::of(context).binaries_under(folder) {
        let name = binary
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let stem = library_stem(&name);
        let is_its_own = binary.id == runtime.machine.id || binary.path.parent() == Some(folder);
        if !is_its_own || !name.ends_with(".so") || DESKTOP_LIBRARIES.contains(&stem) {
            continue;
        }
        let impact = match (BASE_LIBRARIES.contains(&stem), runtime.is_command) {
            (true, true) => Impact::new(Demand::Certain, "`java` fails"),
            (true, false) => Impact::new(Demand::Likely, "`java` fails"),
            (false, _) => Impact::new(Demand::Optional, format!("code that uses {name} fails")),
        };
        entry_points.push(EntryPoint {
            binary: binary.clone(),
            impact,
        });
    }
    entry_points
}
