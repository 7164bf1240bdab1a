use std::collections::BTreeSet;
use std::path::PathBuf;

use super::causes::{Hit, SharedProblem, group};
use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::analysis::index::Index;
use crate::analysis::linker::MissingLibrary;
use crate::analysis::loading::{Demand, Loading, Owner};
use crate::analysis::ownership::installing::{SystemNeed, is_packaged};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "loader-missing-library",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::OnRequest(Phase::Startup),
    summary: "A needed library will not be found",
    docs: "\
The loader's search is replayed for the command, the programs on PATH and in the usual `bin` folders, what wrapper
scripts start, Python's extensions, R's packages and a JVM's libraries, and for all that they need: RPATH,
LD_LIBRARY_PATH, RUNPATH, `ld.so.cache` and the default folders, or musl's order. The finding gives the command
that installs the library. It says if another major version is there, or the same one in a folder that is not
searched, which `fix` adds to LD_LIBRARY_PATH on request.

| What needs the library | Severity |
|---|---|
| The command, a `--command`, or the plain `import` or `library()` of a package | error |
| Another program that was copied in or asked for by name | warning |
| An optional part of a package, or a program that came with a dependency | note |

The NVIDIA driver's libraries come from the host and are not missing. A library that a sibling package brings,
as PyTorch's do, is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let outcomes = &Loading::of(context).outcomes;
    let mut hits = Vec::new();
    for outcome in outcomes {
        for missing in &outcome.missing {
            if !missing.library.is_from_host {
                hits.push(Hit {
                    key: missing.library.name.clone(),
                    problem: &missing.library,
                    outcome,
                    affected: &missing.affected,
                });
            }
        }
    }
    let (optional, needed): (Vec<_>, Vec<_>) = group(hits)
        .into_iter()
        .partition(|cause| cause.demand() == Demand::Optional);
    let mut faults: Vec<Fault> = needed.iter().map(|cause| fault(context, cause)).collect();
    faults.extend(optional_note(&optional));
    faults.extend(preloading_note(context));
    faults
}

fn fault(context: &Context, cause: &SharedProblem<MissingLibrary>) -> Fault {
    let names: BTreeSet<&str> = cause
        .problems
        .iter()
        .map(|library| library.name.as_str())
        .collect();
    let message = format!(
        "{} {}, which will not be found in the image",
        cause.who_needs(),
        list(&names, 6)
    );
    let first = cause.problems[0];
    // The kernel looks for the loader, and has other words.
    let is_loader = first.name.starts_with('/') && first.name.contains("/ld");
    let words = if is_loader {
        "\"No such file or directory\""
    } else {
        "\"cannot open shared object file\""
    };
    let mut fault = cause.fault(context, message, words).detail(format!(
        "{} is needed by {}",
        first.name,
        first.needed_by.display()
    ));
    for unusable in cause
        .problems
        .iter()
        .filter_map(|library| library.unusable.as_ref())
    {
        fault = fault.detail(format!(
            "{} is found first, and is not a library",
            unusable.display()
        ));
    }
    fault = fault.details(names.iter().filter_map(|name| nearest(context, name)));
    if names.len() > 7 {
        fault = fault.detail(format!("all missing: {}", list(&names, 64)));
    }
    let folders: BTreeSet<&str> = names
        .iter()
        .filter_map(|name| usable_copy(context, name)?.parent()?.to_str())
        .collect();
    fault = fault.add_to_library_path(context, folders);
    if is_loader {
        return fault.advice("use a build for the image's processor and C library, or a base image that has this file");
    }
    with_cure(context, fault, first, &names)
}

/// Adds to a fault what would bring these libraries, or make the loader find them.
fn with_cure(
    context: &Context,
    fault: Fault,
    first: &MissingLibrary,
    names: &BTreeSet<&str>,
) -> Fault {
    let mut absent = names.clone();
    absent.retain(|name| usable_copy(context, name).is_none());
    if absent.is_empty() {
        return fault.advice(format!(
            "run `sifready fix` with `--apply {}`, which puts that folder on LD_LIBRARY_PATH",
            RULE.id
        ));
    }
    // A distribution has one major version of each library.
    if absent
        .iter()
        .all(|name| nearest(context, name).is_some() && !is_packaged(name))
    {
        let file = first.needed_by.file_name().unwrap_or_default().display();
        return fault.advice(format!("install a build of {file} for the release that the image has, or add the release that it needs"));
    }
    fault.cured_by_installing(
        context,
        absent
            .iter()
            .map(|name| SystemNeed::Library(name.to_string())),
    )
}

/// One note for all that only optional parts need.
fn optional_note(causes: &[SharedProblem<MissingLibrary>]) -> Option<Fault> {
    let mut lines = BTreeSet::new();
    for cause in causes {
        for library in &cause.problems {
            lines.insert(format!("{} for {}", library.name, cause.outcome.title));
        }
    }
    if lines.is_empty() {
        return None;
    }
    let message = format!(
        "libraries are missing that only optional parts need: {}",
        list(&lines, 2)
    );
    Some(
        Fault::new("optional", message)
            .severity(Severity::Note)
            .details(&lines),
    )
}

fn preloading_note(context: &Context) -> Option<Fault> {
    let outcomes = Loading::of(context).outcomes.iter();
    let titles: BTreeSet<&String> = outcomes
        .filter(|outcome| outcome.needs_preloading && outcome.owner != Owner::Program)
        .map(|outcome| &outcome.title)
        .collect();
    if titles.is_empty() {
        return None;
    }
    let message = format!(
        "another package supplies libraries to {}, and may have to be imported first",
        list(&titles, 3)
    );
    Some(Fault::new("preloaded", message).severity(Severity::Note))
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
            "{} is there, but in a folder that is not searched for libraries",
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

        let torch =
            Dist::new("torch", "2").binary("torch/lib/libc10.so", &ElfFile::library("libc10.so"));
        case(ElfFile::module().needs("libc10.so"))
            .package(torch)
            .hits(&RULE, Note, "imported first");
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
        with_sibling("b/liba-1.2.so", "liba.so.1").hits(&RULE, Note, "imported first");
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_wheel_may_bring_a_library_outside_its_site() {
        let with_record = |record: &str| {
            let files = library(
                "usr/local/lib/wheel/liba.so.1",
                ElfFile::library("liba.so.1"),
            )
            .file(&format!("{SITE}/b-1.dist-info/RECORD"), record);
            case(ElfFile::module().needs("liba.so.1")).files(files)
        };
        with_record("../../wheel/liba.so.1,,").hits(&RULE, Note, "imported first");
        with_record("b/__init__.py,,").hits(&RULE, Error, "liba.so.1");
    }

    #[test]
    fn the_jobs_command_is_judged_as_cmd_is() {
        let tool = ElfFile::program().dynamic().needs("liba.so");
        let case = |line| {
            let files = library("opt/l/liba.so", ElfFile::library("liba.so"))
                .program("opt/t/run", tool.bytes());
            Case::new().python().files(files).command(line)
        };
        case("/opt/t/run -i x").hits(&RULE, Error, "`/opt/t/run -i x` fails");
        case("cd /opt && mpirun -np 2 t/run").hits(&RULE, Error, "liba.so");
        case("test -e x && /opt/t/run").hits(&RULE, Warning, "may fail");
        case("LD_LIBRARY_PATH=/opt/l /opt/t/run").spares(&RULE);
    }

    #[test]
    fn what_an_import_loads_is_required_and_the_rest_is_optional() {
        let python = || Case::new().python().files(imports::standard_library());
        let app = |source: &str| Dist::new("app", "1").text("app/__init__.py", source);
        let broken = ElfFile::module().needs("libgone.so.1");
        let case = |source| {
            python().package(
                app(source)
                    .binary("app/_omp.so", &broken)
                    .binary("app/_core.so", &ElfFile::module()),
            )
        };
        case("from . import _core, _omp").hits(&RULE, Error, "`import app` fails");
        case("from . import _core").hits(&RULE, Note, "optional");
        case("try:\n  from . import _omp\nexcept ImportError:\n  pass")
            .hits(&RULE, Note, "optional");

        let only_broken = |source| python().package(app(source).binary("app/MPI.so", &broken));
        only_broken("").hits(&RULE, Warning, "compiled modules of app");
        only_broken("import importlib\nimportlib.import_module(choose())").hits(
            &RULE,
            Error,
            "`import app` fails",
        );
    }

    fn tool(library: &str) -> Vec<u8> {
        ElfFile::program().dynamic().needs(library).bytes()
    }

    #[test]
    fn one_library_is_one_finding_with_the_line_that_installs_it() {
        let case = |marker: &str| {
            let mut files = Tar::new().file(marker, "");
            for number in 0..40 {
                files = files.program(&format!("usr/local/bin/t{number:02}"), tool("libGL.so.1"));
            }
            Case::new().python().files(files)
        };
        case("etc/debian_version").hits(&RULE, Warning, "--no-install-recommends libgl1");
        case("var/lib/rpm/rpmdb.sqlite").hits(
            &RULE,
            Warning,
            "dnf install -y \"libGL.so.1()(64bit)\"",
        );
        case("lib/apk/db/installed")
            .command("t07")
            .hits(&RULE, Error, "apk add so:libGL.so.1");
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_program_that_came_with_a_dependency_is_a_note() {
        let debian = |states: &str| {
            let files = Tar::new()
                .program("usr/bin/plot", tool("libgd.so.3"))
                .file(
                    "var/lib/dpkg/info/devtools:amd64.list",
                    "/usr\n/usr/bin/plot\n",
                )
                .file("var/lib/apt/extended_states", states);
            Case::new().python().files(files)
        };
        debian("Package: devtools\nAuto-Installed: 1\n").hits(&RULE, Note, "libgd");
        debian("Package: other\nAuto-Installed: 1\n").hits(&RULE, Warning, "libgd");
        let conda = |history: &str| {
            let files = Tar::new()
                .program("opt/env/bin/plot", tool("libgd.so.3"))
                .file(
                    "opt/env/conda-meta/dev-tools-1-0.json",
                    r#"{"depends": [], "files": ["bin/plot"]}"#,
                )
                .file(
                    "opt/env/conda-meta/app-1-0.json",
                    r#"{"depends": ["dev-tools >=1"], "files": []}"#,
                )
                .file("opt/env/conda-meta/history", history);
            Case::new().python().files(files)
        };
        conda("# update specs: ['app']").hits(&RULE, Note, "libgd");
        conda("# update specs: [\"app\", \"forge::dev-tools=1\"]").hits(&RULE, Warning, "libgd");
    }

    #[test]
    fn a_wrapper_is_followed_with_the_path_that_it_sets() {
        let case = |setup: &str| {
            let script = format!(
                "#!/bin/sh\nHERE=$(dirname \"$(readlink -f \"$0\")\")\n{setup}\nexec \"$HERE/app.bin\" \"$@\""
            );
            let files = library("opt/app/lib/liba.so", ElfFile::library("liba.so"))
                .program("opt/app/bin/app.bin", tool("liba.so"))
                .program("opt/app/bin/app", script)
                .symlink("usr/local/bin/app", "/opt/app/bin/app");
            Case::new().python().files(files)
        };
        case("").hits(&RULE, Warning, "`app` fails");
        case("export LD_LIBRARY_PATH=$HERE/../lib:$LD_LIBRARY_PATH").spares(&RULE);
        case("eval \"$(setup --print)\"").spares(&RULE);
    }

    #[test]
    fn r_opens_its_packages_with_its_own_path() {
        let case = |needed: &str| {
            let files = library("opt/R/lib/R/lib/libR.so", ElfFile::library("libR.so"))
                .program("opt/R/lib/R/bin/exec/R", tool("libR.so"))
                .file("srv/library/texts/Meta/package.rds", "")
                .file(
                    "srv/library/texts/libs/texts.so",
                    ElfFile::library("texts.so").needs(needed).bytes(),
                );
            Case::new().python().files(files)
        };
        case("libicuuc.so.70").hits(&RULE, Error, "`library(texts)` fails");
        case("libR.so").spares(&RULE);
    }

    #[test]
    fn java_needs_its_machine_and_may_do_without_fonts() {
        let case = |file: &str, needed: &str| {
            let files = library(
                "opt/jdk/lib/server/libjvm.so",
                ElfFile::library("libjvm.so"),
            )
            .program("opt/jdk/bin/java", tool("libc.so.6"))
            .then(library(
                &format!("opt/jdk/lib/{file}"),
                ElfFile::library(file).needs(needed),
            ));
            Case::new()
                .python()
                .files(files)
                .command("/opt/jdk/bin/java")
        };
        case("libzip.so", "libz.so.1").hits(&RULE, Error, "`java` fails");
        case("libfontmanager.so", "libfreetype.so.6").hits(&RULE, Note, "libfreetype");
        case("libzip.so", "libjvm.so").spares(&RULE);
    }
}
