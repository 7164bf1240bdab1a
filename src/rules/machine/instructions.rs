use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::index::Binary;
use crate::analysis::loading::Loading;
use crate::analysis::native_code::built_in_place;
use crate::cluster::cpu::{Cpu, level_name};
use crate::common::text::list;
use crate::formats::elf::instructions::Instructions;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "machine-instructions",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A program uses instructions that the target's processors lack",
    docs: "\
`-march=native` builds for the machine that made the image, and leaves no note of it. So the x86-64 code of programs
and libraries that no package manager owns is decoded, with that of Python modules which pip compiled. A file that
asks the processor what it has is taken to choose its code at run time, and only what its `main` uses is judged. So
is a library that keeps older code beside the new, and a file named after an instruction set.

It is an error where the command needs the file, all its vector code is AVX, and every kind of node lacks an
instruction. Otherwise it is a warning. Without `--cpu` or a profile's `cpu`, a note names code beyond x86-64-v3.",
    check,
};

/// What is judged where the target is unknown. Every processor of a present-day cluster has this level.
const USUAL_CPU: &str = "x86-64-v3";

/// One file, with what it needs and which processors lack that.
struct Unrunnable<'a> {
    binary: &'a Binary,
    /// Each with the address of a use.
    features: Vec<(&'a str, u64)>,
    cpus: Vec<&'a Cpu>,
    severity: Severity,
}

fn check(context: &Context) -> Vec<Fault> {
    let usual = Vec::from_iter(Cpu::parse(USUAL_CPU));
    let is_known = !context.site.cpus.is_empty();
    let cpus = if is_known { &context.site.cpus } else { &usual };
    let mut files = Vec::new();
    let mut partly_read = Vec::new();
    for binary in built_in_place(context) {
        let Some(instructions) = &binary.elf.instructions else {
            continue;
        };
        match judge(context, binary, instructions, cpus) {
            Some(file) => files.push(file),
            None if instructions.is_partial && is_known => partly_read.push(binary.path.display()),
            None => {}
        }
    }
    files.sort_by_key(|file| std::cmp::Reverse(file.severity));
    let mut faults = Vec::from_iter(fault(context, &files));
    if !partly_read.is_empty() {
        let message = format!(
            "only the start of the code of {} was searched for instructions",
            list(&partly_read, 3)
        );
        faults.push(Fault::new("partial", message).severity(Severity::Note));
    }
    faults
}

fn judge<'a>(
    context: &Context,
    binary: &'a Binary,
    instructions: &Instructions,
    cpus: &'a [Cpu],
) -> Option<Unrunnable<'a>> {
    let mut features = Vec::new();
    for (&feature, &address) in &instructions.unguarded {
        if cpus.iter().any(|cpu| cpu.lacks(feature)) {
            features.push((feature, address));
        }
    }
    let lacks_any = |cpu: &&Cpu| features.iter().any(|(feature, _)| cpu.lacks(feature));
    let lacking: Vec<&Cpu> = cpus.iter().filter(lacks_any).collect();
    // Its own note says so already, and another rule reports that.
    let has_note = binary.elf.notes.isa_level > lacking.first()?.level();
    if has_note && !context.site.cpus.is_empty() {
        return None;
    }
    let mut severity = Loading::of(context).demand_of(binary).severity();
    if !instructions.is_certain || lacking.len() < cpus.len() {
        severity = severity.min(Severity::Warning);
    }
    Some(Unrunnable {
        binary,
        features,
        cpus: lacking,
        severity,
    })
}

/// One for all files, since one build made them.
fn fault(context: &Context, files: &[Unrunnable]) -> Option<Fault> {
    let first = files.first()?;
    let paths = list(files.iter().map(|file| file.binary.path.display()), 2);
    let verb = if files.len() == 1 { "uses" } else { "use" };
    let names: BTreeSet<&str> = files
        .iter()
        .flat_map(|file| &file.features)
        .map(|(name, _)| *name)
        .collect();
    let needs = format!("{paths} {verb} {} instructions", list(names, 3));
    let path = &first.binary.path;
    let site = context.site;
    if site.cpus.is_empty() {
        let message = format!("{needs}, which many clusters lack; see --cpu");
        return Some(Fault::in_file(path, message).severity(Severity::Note));
    }
    let (feature, address) = first.features.first()?;
    let lowest_level = site.cpus.iter().filter_map(Cpu::level).min()?;
    let fault = Fault::in_file(
        path,
        format!(
            "{needs}, which the {} nodes of {} lack",
            list(&first.cpus, 3),
            site.title()
        ),
    )
    .severity(first.severity)
    .effect("it stops with \"Illegal instruction\"")
    .detail(format!(
        "{} has an {feature} instruction at address {address:#x}, with no test of the processor",
        path.display()
    ))
    .advice(format!(
        "compile with -march={} in place of -march=native",
        level_name(lowest_level)
    ));
    Some(fault)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    const LOOP: &str = "for (int i = 0; i < 64; i++) a[i] = a[i] * n + i;";
    const NATIVE: &str = "-O3 -march=skylake-avx512 -mprefer-vector-width=512";

    fn in_main() -> String {
        format!("double a[64]; int main(int n, char **v) {{ {LOOP} return a[9]; }}")
    }

    fn case(path: &str, program: Vec<u8>, cpu: &str) -> Case {
        Case::new()
            .python()
            .files(Tar::new().program(path, program))
            .config("Cmd", json!([format!("/{path}")]))
            .site(&format!("cpu = {cpu}"))
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_native_build_is_judged_for_each_kind_of_node() {
        let native = compile(&in_main(), NATIVE);
        let at = |cpu| case("opt/solver", native.clone(), cpu);
        at("'zen3'").hits(&RULE, Error, "-march=x86-64-v3");
        at("['zen3', 'zen4']").hits(&RULE, Warning, "the zen3 nodes");
        at("'zen4'").spares(&RULE);
        case(
            "opt/solver",
            compile(&in_main(), "-O3 -march=haswell"),
            "'zen3'",
        )
        .spares(&RULE);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn code_that_is_chosen_at_run_time_is_quiet() {
        let source = format!(
            "double a[64];
             __attribute__((target(\"avx512f\"))) void fast(int n) {{ {LOOP} }}
             int main(int n, char **v) {{ if (__builtin_cpu_supports(\"avx512f\")) fast(n); return a[9]; }}"
        );
        case("opt/solver", compile(&source, "-O3"), "'zen3'").spares(&RULE);
        let variant = Tar::new().program("usr/bin/solver.avx512", compile(&in_main(), NATIVE));
        Case::new()
            .python()
            .files(variant)
            .site("cpu = 'zen3'")
            .spares(&RULE);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn an_unknown_target_gets_a_note() {
        let source = r#"int main(void) { __asm__("vpxord %zmm0, %zmm0, %zmm0"); return 0; }"#;
        case("opt/solver", compile(source, "-O2"), "'unknown'").hits(
            &RULE,
            Note,
            "uses avx512f instructions",
        );
        assert_snapshot(&RULE);
    }
}
