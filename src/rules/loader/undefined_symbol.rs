use std::collections::BTreeSet;

use super::causes::{Hit, SharedProblem, group};
use crate::analysis::context::Context;
use crate::analysis::linker::UndefinedSymbols;
use crate::analysis::loading::{Demand, Loading, Owner};
use crate::analysis::python::packages::Package;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "loader-undefined-symbol",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A function is missing from the libraries that should have it",
    docs: "\
Symbols are bound as `ldd -r` binds them. One that is left means that a file was built against another release of
a library than the image has, such as an extension for another PyTorch. Python and R bind every symbol as they
open a file. A program binds a function at its first call unless it was linked with `-z now`, so that is a warning.

A package may have loaded a library by hand, so a definition anywhere among the same Python's or R's packages will
do. Symbols are not judged where a library or a version is missing.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut hits = Vec::new();
    for outcome in &Loading::of(context).outcomes {
        for (symbols, affected) in &outcome.undefined {
            hits.push(Hit {
                key: first_name(symbols).to_owned(),
                problem: symbols,
                outcome,
                affected,
            });
        }
    }
    let (optional, needed): (Vec<_>, Vec<_>) = group(hits)
        .into_iter()
        .partition(|cause| cause.demand() == Demand::Optional);
    let mut faults: Vec<Fault> = needed.iter().map(|cause| fault(context, cause)).collect();
    if !optional.is_empty() {
        let titles = list(optional.iter().map(|cause| &cause.outcome.title), 3);
        let message = format!("functions are missing that only optional parts need: {titles}");
        let details = optional.iter().map(|cause| detail(cause.problems[0]));
        faults.push(
            Fault::new("optional", message)
                .severity(Severity::Note)
                .details(details),
        );
    }
    faults
}

fn first_name(symbols: &UndefinedSymbols) -> &str {
    symbols.imports().next().map_or("", |import| &import.name)
}

fn detail(symbols: &UndefinedSymbols) -> String {
    let names = list(symbols.imports().map(|import| &import.name), 3);
    format!("{} uses {names}", symbols.needed_by.path.display())
}

fn fault(context: &Context, cause: &SharedProblem<UndefinedSymbols>) -> Fault {
    let first = cause.problems[0];
    let name = first_name(first);
    let message = format!(
        "{} the function or variable {name}, which is in none of the libraries that will be used",
        cause.who_needs()
    );
    let mut loaders_words = format!("\"undefined symbol: {name}\"");
    if !first.is_immediate {
        loaders_words += ", once it calls that function";
    }
    let details = cause.problems.iter().take(4).map(|symbols| detail(symbols));
    cause
        .fault(context, message, &loaders_words)
        .details(details)
        .advice(advice(context, cause))
}

/// Names the packages, or else the libraries, that the file was linked against.
fn advice(context: &Context, cause: &SharedProblem<UndefinedSymbols>) -> String {
    let file = &cause.problems[0].needed_by;
    if let Owner::Package(index) = cause.outcome.owner {
        let packages = Package::all(context);
        let package = &packages[index];
        let is_needed = |soname: &String| file.elf.needed.contains(soname);
        let providers: BTreeSet<String> = packages
            .iter()
            .filter(|other| other.name != package.name && other.python() == package.python())
            .filter(|other| {
                other
                    .binaries
                    .iter()
                    .any(|binary| binary.elf.soname.as_ref().is_some_and(is_needed))
            })
            .map(Package::title)
            .collect();
        if !providers.is_empty() {
            return format!(
                "install the release of {} that was built for {}",
                package.name,
                list(providers, 2)
            );
        }
    }
    let name = file.path.file_name().unwrap_or_default().display();
    format!(
        "rebuild {name} in this image, or install the releases of its libraries that it was built against"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn solver(exports: &str) -> ElfFile {
        ElfFile::library("libsolve.so.1").exports(exports)
    }

    fn with_tool(tool: ElfFile, library: ElfFile) -> Case {
        let files = Tar::new()
            .program("usr/local/bin/tool", tool.needs("libsolve.so.1").bytes())
            .file("lib64/libsolve.so.1", library.bytes());
        Case::new().python().files(files)
    }

    #[test]
    fn a_function_is_bound_at_its_call_and_a_variable_at_once() {
        let tool = || ElfFile::program().dynamic();
        with_tool(tool().calls("v2"), solver("v1"))
            .command("tool")
            .hits(&RULE, Warning, "once it calls");
        with_tool(tool().reads("v2"), solver("v1").gnu_hash())
            .command("tool")
            .hits(&RULE, Error, "undefined symbol: v2");
        with_tool(tool().reads("v2"), solver("v2")).spares(&RULE);
        with_tool(tool().reads("v2"), solver("v1").exports("v2").gnu_hash()).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_library_may_call_back_into_the_program() {
        let tool = || ElfFile::program().dynamic();
        with_tool(tool().exports("hook"), solver("v1").reads("hook")).spares(&RULE);
        with_tool(tool(), solver("v1").reads("hook")).hits(
            &RULE,
            Warning,
            "libsolve.so.1 uses hook",
        );
    }

    #[test]
    fn a_missing_library_is_the_only_cause() {
        let tool = ElfFile::program().dynamic().needs("libgone.so").reads("v2");
        with_tool(tool, solver("v1")).spares(&RULE);
    }

    #[test]
    fn any_package_may_define_it_but_not_with_a_second_copy() {
        let module = ElfFile::module().needs("libsolve.so.1").calls("v2");
        let case = |other: ElfFile| {
            let audio = Dist::new("audio", "1")
                .binary("audio/a.so", &module)
                .text("audio/__init__.py", "from . import a");
            Case::new()
                .python()
                .package(audio)
                .package(Dist::new("core", "2").binary("core/libsolve.so.1", &solver("v1")))
                .package(Dist::new("other", "1").binary("other/lib.so", &other))
        };
        case(solver("v2")).hits(
            &RULE,
            Error,
            "the release of audio that was built for core 2",
        );
        case(ElfFile::library("libglobal.so").exports("v2")).spares(&RULE);
    }
}
