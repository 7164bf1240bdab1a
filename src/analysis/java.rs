//! The Java runtimes of an image.

use std::path::PathBuf;

use super::context::Context;
use super::index::{Binary, Index};
use super::programs::is_left_in_a_home;
use super::startup::trace::Startup;

/// How far below its home a runtime keeps the virtual machine: Java 8 has `lib/amd64/server/libjvm.so`.
const DEEPEST_MACHINE: usize = 4;

/// One JDK or JRE.
pub struct JavaRuntime {
    pub home: PathBuf,
    pub launcher: Binary,
    /// `libjvm.so`, which the launcher opens.
    pub machine: Binary,
    /// The command starts it.
    pub is_command: bool,
}

impl JavaRuntime {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(discover).as_slice()
    }
}

fn discover(context: &Context) -> Vec<JavaRuntime> {
    let rootfs = context.rootfs;
    let mut runtimes: Vec<JavaRuntime> = Vec::new();
    for path in Index::of(context).copies_of("libjvm.so") {
        // The server machine is the default, where there are several.
        if !path.ends_with("server/libjvm.so") {
            continue;
        }
        let mut homes = path.ancestors().take(DEEPEST_MACHINE + 1);
        let Some(home) = homes.find(|folder| rootfs.is_file(folder.join("bin/java"))) else {
            continue;
        };
        let real = rootfs.canonical(home.join("bin/java")).unwrap_or_default();
        let (Some(launcher), Some(machine)) = (Binary::at(rootfs, &real), Binary::at(rootfs, path))
        else {
            continue;
        };
        if is_left_in_a_home(context, home) {
            continue;
        }
        let mut certain = Startup::of(context)
            .invocations
            .iter()
            .filter(|start| start.is_certain);
        runtimes.push(JavaRuntime {
            home: home.into(),
            is_command: certain.any(|start| rootfs.find(&start.program) == Some(launcher.id)),
            launcher,
            machine,
        });
    }
    runtimes
}
