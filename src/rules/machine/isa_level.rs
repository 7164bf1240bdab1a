use crate::analysis::context::Context;
use crate::analysis::loading::Loading;
use crate::analysis::native_code::is_one_of_several_builds;
use crate::cluster::cpu::{Cpu, level_name};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "machine-isa-level",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A file says that it needs a newer processor",
    docs: "\
A file can state the x86-64 level that it needs, as all of RHEL 9 and 10 does. From glibc 2.33 the loader refuses it
on an older processor. It is a warning where only some kinds of node are too old, or the command does not need the
file.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let cpus = &context.site.cpus;
    let Some(lowest) = cpus.iter().filter_map(Cpu::level).min() else {
        return Vec::new();
    };
    let loading = Loading::of(context);
    let mut files = Vec::new();
    for (path, (binary, _)) in &loading.loaded {
        if binary.elf.notes.isa_level > Some(lowest) && !is_one_of_several_builds(path) {
            files.push(binary);
        }
    }
    files.sort_by_key(|binary| std::cmp::Reverse(loading.demand_of(binary)));
    let Some((first, Some(level))) = files
        .first()
        .map(|first| (first, first.elf.notes.isa_level))
    else {
        return Vec::new();
    };
    let too_old: Vec<&Cpu> = cpus
        .iter()
        .filter(|cpu| cpu.level().is_some_and(|own| own < level))
        .collect();
    let mut severity = loading.demand_of(first).severity();
    if too_old.len() < cpus.len() {
        severity = severity.min(Severity::Warning);
    }
    let message = format!(
        "{} {} {}, which the {} nodes of {} lack",
        list(files.iter().map(|binary| binary.path.display()), 2),
        if files.len() == 1 { "needs" } else { "need" },
        level_name(level),
        list(&too_old, 3),
        context.site.title()
    );
    let fault = Fault::in_file(&first.path, message)
        .severity(severity)
        .effect("the program stops at once with \"CPU ISA level is lower than required\"")
        .advice(format!("use a build for {}", level_name(lowest)));
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn compares_the_note_with_each_kind_of_node() {
        let case = |cpu: &str| {
            let program = with_note(ElfFile::program(), 5, [0xc000_8002, 4, 0b1001, 0]);
            let files = Tar::new().program("opt/solver", program);
            Case::new()
                .files(files)
                .config("Cmd", json!(["/opt/solver"]))
                .site(&format!("cpu = {cpu}"))
        };
        case("'zen3'").hits(&RULE, Error, "needs x86-64-v4");
        case("['zen3', 'zen4']").hits(&RULE, Warning, "the zen3 nodes");
        case("'x86-64-v4'").spares(&RULE);
        case("'unknown'").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
