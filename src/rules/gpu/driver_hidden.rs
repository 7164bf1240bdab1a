use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::gpu::host_libraries::is_nvidia_driver;
use crate::analysis::linker::cache::LoaderCache;
use crate::analysis::loading::Loading;
use crate::analysis::startup::environment::Environment;
use crate::cluster::runtime::Affects;
use crate::cluster::vendor::Vendor;
use crate::formats::shell::search_path::Element;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-driver-hidden",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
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
    let mut faults = Vec::new();
    for folder in &on_path {
        let files = driver_files(context, folder);
        match files.first() {
            Some(stub) if has_folder(folder, "stubs") => {
                faults.push(stubs_on_the_path(context, folder, stub))
            }
            _ => faults.extend(driver_in_the_image(context, folder, &files)),
        }
    }
    if on_path.is_empty() {
        for folder in default_folders(context) {
            if let Some(fault) =
                driver_in_the_image(context, &folder, &driver_files(context, &folder))
            {
                faults.push(
                    fault
                        .affects(Affects::IMAGE_LIBRARIES_FIRST)
                        .severity(Severity::Warning),
                );
            }
        }
    }
    // On a site with no NVIDIA GPU there is no driver to hide.
    let is_moot = context.site.gpus.is_some() && !site_has_driver(context);
    faults
        .into_iter()
        .map(|fault| fault.severity_if(Severity::Note, is_moot))
        .collect()
}

fn site_has_driver(context: &Context) -> bool {
    context
        .site
        .gpus()
        .iter()
        .any(|gpu| gpu.vendor() == Vendor::Nvidia)
}

fn has_folder(path: &Path, name: &str) -> bool {
    path.iter().any(|part| part == name)
}

/// The cache shows which folders ldconfig knows.
fn default_folders(context: &Context) -> BTreeSet<PathBuf> {
    let mut folders: BTreeSet<&Path> = DEFAULT_FOLDERS.map(Path::new).into();
    if let Some(cache) = LoaderCache::of(context.rootfs) {
        folders.extend(cache.all_paths().filter_map(|path| path.parent()));
    }
    folders
        .into_iter()
        .filter_map(|folder| context.rootfs.canonical(folder))
        .collect()
}

fn is_empty(context: &Context, file: &Path) -> bool {
    context.rootfs.get(file).and_then(|inode| inode.file_size()) == Some(0)
}

/// The empty ones come first.
fn driver_files(context: &Context, folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for name in context.rootfs.names_in(folder) {
        // Programs ask for `libcuda.so.1`; a bare `libcuda.so` serves only the linker.
        if name.contains(".so.")
            && is_nvidia_driver(&name)
            && context.rootfs.is_file(folder.join(&*name))
        {
            files.push(folder.join(&*name));
        }
    }
    files.sort_by_key(|file| !is_empty(context, file));
    files
}

fn found_first(file: &Path, what: &str) -> Fault {
    let message = format!(
        "{} is {what}, and is found before the host's driver",
        file.display()
    );
    Fault::in_file(file, message).affects(Affects::ALL)
}

fn stubs_on_the_path(context: &Context, folder: &Path, stub: &Path) -> Fault {
    let name = "LD_LIBRARY_PATH".to_owned();
    let mut others: Vec<&str> = context
        .image
        .env
        .get(&name)
        .unwrap_or_default()
        .split(':')
        .collect();
    others.retain(|element| Path::new(element) != folder);
    let mut edits = vec![if others.concat().is_empty() {
        Edit::DropVariable(name.clone())
    } else {
        Edit::SetVariable(name.clone(), others.join(":"))
    }];
    let fault =
        found_first(stub, "a stub that serves only for compiling").effect("CUDA finds no GPU");
    for export in Environment::of(context)
        .exports
        .get(&name)
        .into_iter()
        .flatten()
    {
        let others = export
            .elements
            .iter()
            .filter(|element| element.value.as_deref().map(Path::new) != Some(folder));
        let kept: Vec<Element> = others
            .map(|element| Element::Word(element.word.clone()))
            .collect();
        if kept.len() == export.elements.len() {
            continue;
        }
        match Edit::respelling(export, &kept) {
            Some(edit) => edits.push(edit),
            None => {
                return fault.advice(format!(
                    "take it off by hand: {} is too dynamic to edit",
                    export.place()
                ));
            }
        }
    }
    fault
        .fix(
            format!("take {} off LD_LIBRARY_PATH", folder.display()),
            edits,
        )
        .opt_in_if(is_relied_on(context, folder))
}

/// A stub lets a program start on a node with no GPU.
fn is_relied_on(context: &Context, stubs: &Path) -> bool {
    Loading::of(context).loaded.values().any(|(binary, _)| {
        let name = binary
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let comes_from_host = site_has_driver(context) && is_nvidia_driver(&name);
        binary.path.starts_with(stubs) && !comes_from_host
    })
}

fn driver_in_the_image(context: &Context, folder: &Path, files: &[PathBuf]) -> Option<Fault> {
    let first = files.first()?;
    if is_empty(context, first) {
        let empty = files.iter().filter(|file| is_empty(context, file));
        let description = format!("remove the empty driver files in {}", folder.display());
        let fault =
            found_first(first, "empty").effect("loading the driver fails with \"file too short\"");
        return Some(fault.opt_in_fix(description, empty.cloned().map(Edit::Remove)));
    }
    let real = context.rootfs.canonical(first)?;
    let lies_in = |name| has_folder(first, name) || has_folder(&real, name);
    if lies_in("stubs") {
        let fault =
            found_first(first, "a stub that serves only for compiling").effect("CUDA finds no GPU");
        return Some(fault.opt_in_fix(
            format!("remove {}", first.display()),
            [Edit::Remove(first.clone())],
        ));
    }
    let what = if lies_in("compat") {
        "a forward-compatibility driver"
    } else {
        "a copy of a driver"
    };
    let fault = found_first(first, what).severity(Severity::Warning);
    Some(fault.effect("CUDA fails unless that copy suits the host's kernel driver"))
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
