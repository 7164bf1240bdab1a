use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::analysis::context::Context;
use crate::analysis::gpu::host_libraries::{is_bound_from_host, is_nvidia_driver};
use crate::analysis::gpu::software::flag_in_use;
use crate::analysis::image_libc::image_libc;
use crate::analysis::index::Index;
use crate::analysis::loading::{LoadOutcome, Loading, Missing, Owner};
use crate::analysis::python::packages::Package;
use crate::common::text::{count, list};
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "loader-missing-library",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "A needed library will not be found",
    docs: "\
The loader's search is replayed for every Python extension, PJRT plugin, interpreter and entrypoint, and for all
that they need: RPATH, LD_LIBRARY_PATH, RUNPATH, `ld.so.cache` and the default folders, or musl's order. The
finding says if another major version is there, or the same one in a folder that is not searched, which `fix`
adds to LD_LIBRARY_PATH on request.

The NVIDIA driver's libraries come from the host and are not missing. A library that a sibling package brings,
as PyTorch's do, is a note, and so are optional back ends such as MPI, InfiniBand, Qt and Tk. It is a warning
where most of a package's modules still load. What is opened only by `dlopen` is invisible to this check.",
    check,
};

/// Packages probe for these and do without.
const OPTIONAL: [&str; 27] = [
    "libmpi",
    "libmpich",
    "libpmi",
    "libucp",
    "libucs",
    "libfabric",
    "libibverbs",
    "librdmacm",
    "libmlx5",
    "libQt",
    "libtk",
    "libtcl",
    "libBLT",
    "libtbb",
    "libavcodec",
    "libavformat",
    "libavutil",
    "libavfilter",
    "libavdevice",
    "libswscale",
    "libswresample",
    "libsox",
    "libnvinfer",
    "libcufile",
    "libtorch_xpu",
    "libjvm",
    "libtensorflow_framework",
];

fn check(context: &Context) -> Vec<Fault> {
    let flag = flag_in_use(context);
    let from_host = |name: &str| {
        is_nvidia_driver(name) || flag.is_some_and(|vendor| is_bound_from_host(vendor, name))
    };
    let (mut faults, mut optional, mut preloaded) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for outcome in &Loading::of(context).outcomes {
        let missing: Vec<&Missing> = outcome
            .missing
            .iter()
            .filter(|missing| !from_host(&missing.library.name))
            .collect();
        // A module that lacks an optional back end is itself optional, whatever else it lacks.
        let is_back_end = |missing: &&&Missing| {
            let names = [
                &*missing.library.name,
                missing
                    .library
                    .needed_by
                    .file_name()
                    .and_then(|name| name.to_str())
                    .unwrap_or_default(),
            ];
            outcome.owner != Owner::Program
                && OPTIONAL
                    .iter()
                    .any(|start| names.iter().any(|name| name.starts_with(start)))
        };
        let optional_modules: BTreeSet<&Path> = missing
            .iter()
            .filter(is_back_end)
            .flat_map(|missing| missing.entry_points.iter().map(PathBuf::as_path))
            .collect();
        optional.extend(
            missing
                .iter()
                .filter(is_back_end)
                .map(|missing| format!("{} for {}", missing.library.name, outcome.title)),
        );
        preloaded.extend(outcome.needs_preloading.then_some(&outcome.title));
        faults.extend(fault(
            context,
            outcome,
            missing
                .iter()
                .filter(|missing| {
                    missing
                        .entry_points
                        .iter()
                        .any(|path| !optional_modules.contains(path.as_path()))
                })
                .copied()
                .collect(),
        ));
    }
    let note = |subject, message| Fault::new(subject, message).severity(Severity::Note);
    faults.extend((!optional.is_empty()).then(|| {
        note(
            "optional",
            format!("optional back ends are absent: {}", list(&optional, 2)),
        )
        .details(&optional)
    }));
    faults.extend((!preloaded.is_empty()).then(|| {
        note(
            "preloaded",
            format!(
                "libraries of other packages must be loaded first for {}",
                list(&preloaded, 3)
            ),
        )
    }));
    faults
}

fn fault(context: &Context, outcome: &LoadOutcome, missing: Vec<&Missing>) -> Option<Fault> {
    let first = *missing.first()?;
    let names: BTreeSet<&str> = missing
        .iter()
        .map(|missing| missing.library.name.as_str())
        .collect();
    let failing: BTreeSet<&Path> = missing
        .chunk_by(|a, b| Rc::ptr_eq(&a.entry_points, &b.entry_points))
        .flat_map(|alike| alike[0].entry_points.iter().map(PathBuf::as_path))
        .collect();
    let package = if let Owner::Package(index) = outcome.owner {
        Some(&Package::all(context)[index])
    } else {
        None
    };
    let is_accelerator = package.is_some_and(|package| package.name.starts_with("jax"));
    let is_minor = !is_accelerator
        && (2 * failing.len() < outcome.entry_points || outcome.owner == Owner::StandardLibrary);
    let folders: BTreeSet<String> = names
        .iter()
        .filter_map(|name| {
            Some(
                usable_copy(context, name)?
                    .parent()?
                    .to_string_lossy()
                    .into_owned(),
            )
        })
        .collect();
    let fault = Fault::new(
        package.map_or(&outcome.title, |package| &package.name),
        format!(
            "{} needs {}, which the loader will not find",
            outcome.title,
            list(&names, 6)
        ),
    )
    .brought_by(&first.entry_points[0])
    .effect(format!(
        "\"cannot open shared object file\", for {} of its {}",
        failing.len(),
        count(outcome.entry_points, "binary")
    ))
    .details([format!(
        "{} is needed by {}",
        first.library.name,
        first.library.needed_by.display()
    )])
    .details(missing.iter().find_map(|missing| {
        Some(format!(
            "{} is found first, and is not a library",
            missing.library.unusable.as_ref()?.display()
        ))
    }))
    .details(names.iter().filter_map(|name| nearest(context, name)))
    .details((names.len() > 7).then(|| format!("all missing: {}", list(&names, 64))))
    .add_to_library_path(context, folders.iter().map(String::as_str))
    .advice(
        "install the library in the image, or a build of the package that matches what is there",
    );
    // `%post` may install it.
    Some(
        fault.severity_if(
            Severity::Warning,
            is_minor
                || context
                    .image
                    .definition
                    .as_ref()
                    .is_some_and(|definition| definition.has_section("post")),
        ),
    )
}

fn usable_copy<'a>(context: &'a Context, name: &str) -> Option<&'a PathBuf> {
    let is_usable = |path: &&PathBuf| {
        let elf = context.rootfs.get(path).and_then(|inode| inode.elf());
        !path.iter().any(|part| part == "stubs")
            && elf
                .zip(image_libc(context))
                .is_some_and(|(elf, libc)| elf.can_load(&libc.library.elf))
    };
    Index::of(context).copies_of(name).iter().find(is_usable)
}

fn nearest(context: &Context, name: &str) -> Option<String> {
    if let Some(path) = usable_copy(context, name) {
        return Some(format!(
            "{} is there, in a folder that is not searched",
            path.display()
        ));
    }
    let stem = format!("{}.so.", name.split_once(".so")?.0);
    let others = Index::of(context)
        .libraries
        .range(stem.clone()..)
        .take_while(|(other, _)| other.starts_with(&stem))
        .filter(|(other, _)| *other != name);
    let (_, paths) = others.min_by_key(|(other, _)| (other.len(), other.as_str()))?;
    Some(format!(
        "in place of {name}, the image has {}",
        paths.first()?.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn case(module: ElfFile) -> Case {
        Case::new()
            .python()
            .package(Dist::new("np", "1").binary("np/a.so", &module))
    }

    fn library(path: &str, elf: ElfFile) -> Tar {
        Tar::new().file(path, elf.bytes())
    }

    #[test]
    fn says_what_is_there_instead() {
        let hip = || case(ElfFile::module().needs("libamdhip64.so.6"));
        hip()
            .files(library(
                "opt/rocm/lib/libamdhip64.so.7",
                ElfFile::library("libamdhip64.so.7"),
            ))
            .hits(&RULE, Error, "has /opt/rocm/lib/libamdhip64.so.7");
        let off_the_path = || {
            hip().files(library(
                "opt/rocm/lib/libamdhip64.so.6",
                ElfFile::library("libamdhip64.so.6"),
            ))
        };
        off_the_path().hits(&RULE, Error, "add /opt/rocm/lib to LD_LIBRARY_PATH");
        off_the_path()
            .files(Tar::new().file(
                "etc/ld.so.cache",
                loader_cache(&["/opt/rocm/lib/libamdhip64.so.6"]),
            ))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn rpath_is_inherited_and_runpath_is_not() {
        let chain = || {
            library(
                "opt/l/liba.so",
                ElfFile::library("liba.so").needs("libb.so"),
            )
            .then(library("opt/l/libb.so", ElfFile::library("libb.so")))
        };
        case(ElfFile::module().needs("liba.so").runpath("/opt/l"))
            .files(chain())
            .hits(&RULE, Error, "libb.so is needed by /opt/l/liba.so");
        case(
            ElfFile::module()
                .needs("liba.so")
                .rpath("/dead:$ORIGIN/../../../../../../opt/l"),
        )
        .files(chain())
        .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_preloaded_soname_or_the_entrypoints_path_will_do() {
        let files = || {
            library("opt/l/liba.so", ElfFile::library("liba.so"))
                .program("entry.sh", "#!/bin/sh\nexport LD_LIBRARY_PATH=/opt/l")
        };
        case(ElfFile::module().needs("liba.so"))
            .files(files())
            .env(&["LD_PRELOAD=/opt/l/liba.so"])
            .spares(&RULE);
        case(ElfFile::module().needs("liba.so"))
            .files(files())
            .config("Entrypoint", json!(["/entry.sh"]))
            .spares(&RULE);
    }

    #[test]
    fn a_copied_loader_finds_a_multiarch_libc() {
        let system = library("lib64/ld-linux-x86-64.so.2", ElfFile::library("ld")).program(
            "bin/sh",
            ElfFile::program().dynamic().needs("libgone.so").bytes(),
        );
        let libc = library(
            "lib/x86_64-linux-gnu/libc.so.6",
            ElfFile::library("libc.so.6").defines("GLIBC_2.17"),
        );
        Case::new()
            .files(system.clone())
            .hits(&RULE, Error, "needs libc.so.6");
        Case::new()
            .files(system.then(libc))
            .hits(&RULE, Error, "needs libgone.so");
        assert_snapshot(&RULE);
    }

    #[test]
    fn the_known_false_alarms_are_notes_or_nothing() {
        case(ElfFile::module().needs("libcuda.so.1")).spares(&RULE);
        case(ElfFile::module().needs("libmpi.so.40")).hits(&RULE, Note, "optional");
        let torch =
            Dist::new("torch", "2").binary("torch/lib/libc10.so", &ElfFile::library("libc10.so"));
        case(ElfFile::module().needs("libc10.so"))
            .package(torch)
            .hits(&RULE, Note, "loaded first");
        Case::new()
            .python()
            .package(Dist::new("x", "1").binary(
                "x/libplugin.so",
                &ElfFile::library("libplugin.so").needs("libgone.so"),
            ))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn paths_and_names_count_as_the_kernel_and_the_loader_take_them() {
        let with_rpath = |rpath| {
            case(ElfFile::module().needs("liba.so").rpath(rpath))
                .files(library("opt/l/liba.so", ElfFile::library("liba.so")))
        };
        with_rpath("/opt/gone/../l").hits(&RULE, Error, "liba.so");
        with_rpath("/opt/l/../l").spares(&RULE);
        let with_sibling = |file, soname| {
            case(ElfFile::module().needs("liba.so.1"))
                .package(Dist::new("b", "1").binary(file, &ElfFile::library(soname)))
        };
        with_sibling("b/liba.so.1", "liba.so.2").hits(&RULE, Error, "liba.so.1");
        with_sibling("b/liba-1.2.so", "liba.so.1").hits(&RULE, Note, "loaded first");
        assert_snapshot(&RULE);
    }
}
