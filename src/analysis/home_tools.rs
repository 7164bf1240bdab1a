//! Programs in a closed home folder that no search path leads to, and that users call by their full paths.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::access::mode;
use super::context::Context;
use super::index::{is_in_a_cache, is_interpreter_name};
use super::programs::Program;
use super::python::source::source_of;
use super::shell::command_line::{base_name, is_shell};
use super::shell::script::Script;
use super::startup::trace::Startup;
use crate::image::rootfs::tree::{Inode, Rootfs};

/// How far below a home a program is looked for, as in `/root/tools/aligner/bin/align`.
const DEEPEST_PROGRAM: usize = 4;

/// Returns the programs in a home whose paths stand in the job's scripts, or in the scripts on PATH.
pub fn spelled_in_scripts(context: &Context) -> BTreeSet<PathBuf> {
    static IN_A_HOME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|[^\w./-])(/(?:root|home)/[\w./+-]+)").expect("valid"));
    let rootfs = context.rootfs;
    let wanted = Program::all(context)
        .iter()
        .filter(|program| program.is_wanted && !program.is_from_distribution);
    let scripts: BTreeSet<&PathBuf> = wanted
        .flat_map(|program| &program.trace.files)
        .chain(&Startup::of(context).files)
        .collect();
    let mut programs = BTreeSet::new();
    for file in scripts.into_iter().filter_map(|script| rootfs.get(script)) {
        let text = source_of(file)
            .or_else(|| file.fact::<Script>()?.text.clone())
            .unwrap_or_default();
        for line in text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
        {
            let paths = IN_A_HOME
                .captures_iter(line)
                .map(|found| PathBuf::from(&found[1]));
            programs.extend(paths.filter(|path| {
                rootfs.get(path).is_some_and(|file| {
                    is_program(file)
                        || file.has::<Script>()
                        || path.extension().is_some_and(|ending| ending == "jar")
                })
            }));
        }
    }
    programs
}

/// Returns a program in `/root`, if nothing else shows what the image is for: no command is named, its own is a shell
/// or a prompt, and no other program was installed by hand.
pub fn only_software(context: &Context) -> Option<PathBuf> {
    let has_other_software = Program::all(context).iter().any(|program| {
        let is_the_systems = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"]
            .iter()
            .any(|folder| program.path.starts_with(folder));
        program.is_wanted && !is_the_systems
    });
    let is_a_prompt = match context.image.command.words()[..] {
        [] => true,
        [only] => is_shell(only) || is_interpreter_name(base_name(only)),
        _ => false,
    };
    if has_other_software || !is_a_prompt || !context.workload.commands.is_empty() {
        return None;
    }
    first_program_in(context.rootfs, Path::new("/root"))
}

/// The first program near the top of a home, outside its hidden folders and caches.
fn first_program_in(rootfs: &Rootfs, home: &Path) -> Option<PathBuf> {
    let mut found = None;
    rootfs.walk(home, rootfs.find(home)?, &mut |path, id| {
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_searched = found.is_none() && !is_hidden && !is_in_a_cache(rootfs, path);
        // A script at the top of the home is usually one that the build ran.
        let is_build_script = path.parent() == Some(home) && rootfs[id].elf().is_none();
        if is_searched && is_program(&rootfs[id]) && !is_build_script {
            found = Some(path.to_owned());
        }
        is_searched && path.iter().count() - home.iter().count() < DEEPEST_PROGRAM
    });
    found
}

fn is_program(file: &Inode) -> bool {
    let has_shebang = file
        .fact::<Script>()
        .is_some_and(|script| script.shebang.is_some());
    let is_code = has_shebang
        || file
            .elf()
            .is_some_and(|elf| elf.soname.is_none() && !elf.is_python_extension);
    is_code && file.meta.mode & mode::ANY_EXECUTE != 0
}
