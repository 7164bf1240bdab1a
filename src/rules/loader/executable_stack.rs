use super::causes::{Hit, SharedProblem, group};
use crate::analysis::context::Context;
use crate::analysis::index::Binary;
use crate::analysis::loading::Loading;
use crate::formats::shell::quote::quote_if_needed;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "loader-executable-stack",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A library asks for an executable stack, which the image's glibc refuses",
    docs: "\
From 2.41, glibc no longer makes the stack executable for a library that is opened after the start, as Python's
extensions are. Older wheels often ask for one by accident, and work once the flag is cleared. A library that a
program needs at its start is not affected.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut hits = Vec::new();
    for outcome in &Loading::of(context).outcomes {
        for (binary, affected) in &outcome.executable_stacks {
            hits.push(Hit {
                key: binary.path.display().to_string(),
                problem: binary,
                outcome,
                affected,
            });
        }
    }
    group(hits)
        .iter()
        .map(|cause| fault(context, cause))
        .collect()
}

fn fault(context: &Context, cause: &SharedProblem<Binary>) -> Fault {
    let message = format!(
        "{} an executable stack, a kind of memory that the image's C library (glibc) no longer grants",
        cause.who_needs()
    );
    let mut files = Vec::new();
    for binary in &cause.problems {
        let real = context
            .rootfs
            .canonical(&binary.path)
            .unwrap_or(binary.path.clone());
        files.push(quote_if_needed(&real.to_string_lossy()));
    }
    cause
        .fault(context, message, "\"cannot enable executable stack\"")
        .advice(format!(
            "install a newer release, or run `patchelf --clear-execstack {}`",
            files.join(" ")
        ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn case(glibc: &str, module: ElfFile) -> Case {
        let libc = ElfFile::library("libc.so.6").defines(glibc);
        let package = Dist::new("np", "1")
            .binary("np/a.so", &module)
            .text("np/__init__.py", "from . import a");
        Case::new()
            .python()
            .files(Tar::new().file("lib64/libc.so.6", libc.bytes()))
            .package(package)
    }

    #[test]
    fn only_a_new_glibc_with_a_fixed_stack_refuses() {
        let module = || ElfFile::module().executable_stack();
        case("GLIBC_2.41", module()).hits(
            &RULE,
            Error,
            "--clear-execstack /usr/local/lib/python3.11/site-packages/np/a.so",
        );
        case("GLIBC_2.41", ElfFile::module()).spares(&RULE);
        case("GLIBC_2.40", module()).spares(&RULE);
        case("GLIBC_2.41", module())
            .env(&["GLIBC_TUNABLES=glibc.rtld.execstack=2"])
            .spares(&RULE);
        let python = ElfFile::program().dynamic().executable_stack();
        case("GLIBC_2.41", module())
            .files(Tar::new().program("usr/bin/python3.11", python.bytes()))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
