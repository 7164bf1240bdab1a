//! The programs that a user may start by name: those on PATH and in the usual `bin` folders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::access::mode;
use super::context::Context;
use super::index::Index;
use super::ownership::{InstalledPackage, Manager, Ownership};
use super::shell::script::Script;
use super::startup::environment::Environment;
use super::startup::invocation::Trace;
use super::startup::trace::{Startup, trace_script};
use crate::image::rootfs::tree::Id;

/// Software is unpacked into these, or into a folder of its own in one of them.
const INSTALL_FOLDERS: [&str; 3] = ["/opt", "/usr/local", "/app"];

/// An executable file in one of those folders.
pub struct Program {
    /// The path at which it was found, with its links unresolved.
    pub path: PathBuf,
    pub id: Id,
    /// Whether a user asked for it. False if it came with a package that another depends on, or is one of the scripts
    /// that packages ship beside their real programs.
    pub is_wanted: bool,
    pub is_from_distribution: bool,
    /// What it starts, if it is a script that is wanted.
    pub trace: Trace,
}

impl Program {
    /// Returns the image's programs, each file once, under its first name.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(discover).as_slice()
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }
}

fn discover(context: &Context) -> Vec<Program> {
    let rootfs = context.rootfs;
    let mut programs = Vec::new();
    let mut seen = HashSet::new();
    for folder in folders(context) {
        if rootfs.find(&folder).is_none_or(|id| !seen.insert(id)) {
            continue;
        }
        for name in rootfs.names_in(&folder) {
            let path = folder.join(&*name);
            let Some(id) = rootfs.find(&path) else {
                continue;
            };
            let inode = &rootfs[id];
            let is_script = inode
                .fact::<Script>()
                .is_some_and(|script| script.shebang.is_some());
            let is_executable = inode.meta.mode & mode::ANY_EXECUTE != 0;
            if !is_executable || !(is_script || inode.elf().is_some()) || !seen.insert(id) {
                continue;
            }
            let owner = Ownership::of(context).owner(id);
            let is_wanted = owner.is_none_or(|package| is_wanted(package, &name, is_script));
            programs.push(Program {
                trace: if is_script && is_wanted {
                    trace_script(context, &path)
                } else {
                    Trace::default()
                },
                path,
                id,
                is_wanted,
                is_from_distribution: owner
                    .is_some_and(|package| package.manager == Manager::Distribution),
            });
        }
    }
    programs
}

/// Whether a user asked for this program of a package. Of a requested package's scripts, only the one named after the
/// package counts, since packages ship helper scripts for interpreters that they do not depend on.
fn is_wanted(package: &InstalledPackage, name: &str, is_script: bool) -> bool {
    let stem = name.split('.').next().unwrap_or(name);
    package.is_requested && (!is_script || stem.eq_ignore_ascii_case(&package.name))
}

/// Lists the folders to search for programs: PATH first, then the usual `bin` folders and those of conda environments.
fn folders(context: &Context) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = Environment::of(context)
        .folders("PATH")
        .map(Into::into)
        .collect();
    folders.extend(Startup::of(context).added_to_path().map(Path::to_owned));
    for parent in INSTALL_FOLDERS.map(Path::new) {
        folders.push(parent.join("bin"));
        for name in context.rootfs.names_in(parent) {
            folders.push(parent.join(&*name).join("bin"));
        }
    }
    // An environment that lies in a home, and is on no PATH, is taken for a left-over of the build.
    for prefix in &Index::of(context).conda_prefixes {
        if !prefix.ancestors().any(is_home) {
            folders.push(prefix.join("bin"));
        }
    }
    folders
}

pub fn is_home(folder: &Path) -> bool {
    folder == Path::new("/root") || folder.parent() == Some(Path::new("/home"))
}

/// Whether an installation lies in a home, and neither PATH nor the command leads to one of its programs. Builds leave
/// whole runtimes in their caches there.
pub fn is_left_in_a_home(context: &Context, prefix: &Path) -> bool {
    if !prefix.ancestors().any(is_home) {
        return false;
    }
    let programs = Program::all(context).iter();
    let wrapped = programs.clone().flat_map(|program| &program.trace.files);
    let mut reached = programs
        .map(|program| &program.path)
        .chain(wrapped)
        .chain(&Startup::of(context).programs);
    !reached.any(|path| {
        context
            .rootfs
            .canonical(path)
            .is_some_and(|real| real.starts_with(prefix))
    })
}
