use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::gpu::software::is_nvidia_driver;
use crate::analysis::linker::cache::LoaderCache;
use crate::analysis::loading::Loading;
use crate::analysis::startup::environment::Environment;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::gpu::Vendor;
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "gpu-driver-hidden",
    severity: Severity::Error,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "A stub or empty library hides the real GPU driver",
    docs: "\
`--nv` puts the host's driver last on LD_LIBRARY_PATH, so a `libcuda.so.1` in a folder of the image's own
LD_LIBRARY_PATH is loaded instead. `fix` takes a `stubs` folder off the path, but only on request where the
image loads something from it that the target is not known to supply. An empty file, which `docker
commit` leaves behind, is removed on request. A `compat` folder comes first in the same way but may be meant, so
it is a warning.

Apptainer 1.5 searches the image's default folders first when LD_LIBRARY_PATH is unset, so there a copy in those
hides the driver too.",
    check,
};

const DEFAULT_FOLDERS: [&str; 3] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
];

fn check(context: &Context) -> Vec<Fault> {
    let on_path: Vec<&Path> = Environment::of(context)
        .folders("LD_LIBRARY_PATH")
        .collect();
    let mut faults: Vec<Fault> = on_path
        .iter()
        .filter_map(|folder| fault(context, folder, true))
        .collect();
    if on_path.is_empty() {
        // The cache shows which folders ldconfig knows.
        let cached = LoaderCache::of(context.rootfs)
            .into_iter()
            .flat_map(LoaderCache::all_paths);
        let cached: BTreeSet<&Path> = cached.filter_map(|path| path.parent()).collect();
        let folders: BTreeSet<PathBuf> = cached
            .into_iter()
            .chain(DEFAULT_FOLDERS.map(Path::new))
            .filter_map(|folder| context.rootfs.canonical(folder))
            .collect();
        let in_defaults = folders
            .iter()
            .filter_map(|folder| fault(context, folder, false));
        faults.extend(in_defaults.map(|fault| {
            fault
                .affects(Affects::IMAGE_LIBRARIES_FIRST)
                .severity(Severity::Warning)
        }));
    }
    // On a site with no NVIDIA GPU there is no driver to hide.
    let is_moot = context
        .site
        .gpus
        .as_ref()
        .is_some_and(|gpus| gpus.iter().all(|gpu| gpu.vendor() != Vendor::Nvidia));
    faults
        .into_iter()
        .map(|fault| fault.only(Severity::Note, is_moot))
        .collect()
}

fn fault(context: &Context, folder: &Path, is_on_path: bool) -> Option<Fault> {
    let rootfs = context.rootfs;
    // Programs ask for `libcuda.so.1`; a bare `libcuda.so` serves only the linker.
    let names = rootfs
        .names_in(folder)
        .filter(|name| is_nvidia_driver(name) && name.contains(".so."));
    let files: Vec<PathBuf> = names
        .map(|name| folder.join(&*name))
        .filter(|path| rootfs.is_file(path))
        .collect();
    let empty: Vec<&PathBuf> = files
        .iter()
        .filter(|path| rootfs.get(path).and_then(|inode| inode.file_size()) == Some(0))
        .collect();
    let first = empty.first().copied().or(files.first())?;
    let has_part = |part: &str| {
        [Some(first.clone()), rootfs.canonical(first)]
            .iter()
            .flatten()
            .any(|path| path.iter().any(|name| name == part))
    };
    let fault = |what: &str| {
        Fault::in_file(
            first,
            format!(
                "{} is {what}, and is found before the host's driver",
                first.display()
            ),
        )
        .affects(Affects::ALL)
    };
    let remove = |paths: &[&PathBuf]| {
        paths
            .iter()
            .map(|path| Edit::Remove((*path).clone()))
            .collect::<Vec<_>>()
    };
    Some(if is_on_path && folder.iter().any(|part| part == "stubs") {
        let rest: Vec<&str> = context
            .image
            .env
            .get("LD_LIBRARY_PATH")
            .unwrap_or_default()
            .split(':')
            .filter(|element| Path::new(element) != folder)
            .collect();
        let name = "LD_LIBRARY_PATH".to_owned();
        let edit = if rest.concat().is_empty() {
            Edit::DropVariable(name)
        } else {
            Edit::SetVariable(name, rest.join(":"))
        };
        // A stub lets a program start on a node with no GPU.
        let has_driver = context
            .site
            .gpus()
            .iter()
            .any(|gpu| gpu.vendor() == Vendor::Nvidia);
        let is_relied_on = Loading::of(context).loaded.values().any(|(binary, _)| {
            let name = binary
                .path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            binary.path.starts_with(folder) && !(has_driver && is_nvidia_driver(&name))
        });
        fault("a stub")
            .effect("CUDA finds no GPU")
            .fix(
                format!("take {} off LD_LIBRARY_PATH", folder.display()),
                [edit],
            )
            .on_request(is_relied_on)
    } else if !empty.is_empty() {
        fault("empty")
            .effect("loading the driver fails with \"file too short\"")
            .opt_in_fix(
                format!("remove the empty driver files in {}", folder.display()),
                remove(&empty),
            )
    } else if has_part("stubs") {
        fault("a stub")
            .effect("CUDA finds no GPU")
            .opt_in_fix(format!("remove {}", first.display()), remove(&[first]))
    } else {
        let what = if has_part("compat") {
            "a forward-compatibility driver"
        } else {
            "a copy of a driver"
        };
        fault(what)
            .severity(Severity::Warning)
            .effect("CUDA fails unless that copy suits the host's kernel driver")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_what_is_found_first() {
        let case = |file: &str, content: &str| {
            Case::new()
                .env(&["LD_LIBRARY_PATH=/cuda/stubs:/cuda/compat:/cuda"])
                .files(Tar::new().file(file, content))
        };
        case("cuda/stubs/libcuda.so.1", "x").hits(&RULE, Error, "take /cuda/stubs off");
        case("cuda/libcuda.so.1", "").hits(&RULE, Error, "file too short");
        case("cuda/compat/libcuda.so.1", "x").hits(&RULE, Warning, "forward-compatibility");
        case("cuda/stubs/libcuda.so", "x").spares(&RULE);
        let cached = Tar::new()
            .file("stubs/libcuda.so.1", "x")
            .file("etc/ld.so.cache", loader_cache(&["/stubs/libcuda.so.1"]));
        Case::new().files(cached).hits(&RULE, Warning, "1.5");
        case("usr/lib64/libcuda.so.1", "").spares(&RULE);
        Case::new()
            .files(Tar::new().file("usr/lib64/libcuda.so.1", ""))
            .hits(&RULE, Warning, "1.5");
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_stub_that_lets_a_program_start_stays_without_a_driver() {
        let stub = Tar::new().file(
            "stubs/libcuda.so.1",
            ElfFile::library("libcuda.so.1").bytes(),
        );
        let user = Dist::new("np", "1").binary("np/a.so", &ElfFile::module().needs("libcuda.so.1"));
        let case = || {
            Case::new()
                .python()
                .package(user.clone())
                .files(stub.clone())
                .env(&["LD_LIBRARY_PATH=/stubs"])
        };
        assert!(!case().hits(&RULE, Error, "a stub").fix.unwrap().safe);
        assert!(
            case()
                .site("gpus = ['sm_80']")
                .hits(&RULE, Error, "a stub")
                .fix
                .unwrap()
                .safe
        );
        assert_snapshot(&RULE);
    }
}
