use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::common::text::count;
use crate::input::inspect::facts::Unreadable;
use crate::input::inspect::wheel::Wheel;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "file-not-analysed",
    severity: Severity::Warning,
    reads: Reads::Packages,
    phase: Phase::Files,
    summary: "Part of the input could not be analysed",
    docs: "\
A damaged ELF file or wheel, a file that you may not read, or a SIF's overlay partition gets no verdict, and is
listed here rather than passed. `fix` refuses an input with content that it could not carry over.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let lines = unanalysed_parts(context);
    let Some(first) = lines.first() else {
        return Vec::new();
    };
    let subject = first.split(": ").next().unwrap_or_default();
    let message = format!("{} could not be analysed", count(lines.len(), "file"));
    vec![Fault::new(subject, message).details(&lines)]
}

/// A line for each, in the form "what: why".
fn unanalysed_parts(context: &Context) -> Vec<String> {
    let mut lines = Vec::new();
    for (path, cause) in &context.rootfs.unreadable {
        lines.push(format!("{}: {cause}", path.display()));
    }
    for (path, id) in &Index::of(context).notable {
        let inode = &context.rootfs[*id];
        let path = path.display();
        if let Some(Unreadable(cause)) = inode.fact() {
            lines.push(format!("{path}: {cause}"));
        }
        if let Some(wheel) = inode.fact::<Wheel>() {
            for (member, cause) in &wheel.unreadable {
                lines.push(format!("{} in {path}: {cause}", member.display()));
            }
        }
    }
    for object in context.image.source.sif_objects() {
        if object.is_overlay() {
            lines.push("the SIF's overlay partition: it may change any file".to_owned());
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn damage_is_reported_and_gpu_kernels_are_not() {
        Case::new()
            .files(Tar::new().file("lib/libx.so", &ElfFile::library("libx.so").bytes()[..100]))
            .hits(&RULE, Warning, "/lib/libx.so");
        Case::new()
            .files(Tar::new().file("x-1-py3-none-any.whl", "text"))
            .hits(&RULE, Warning, "zip");
        Case::new()
            .files(Tar::new().file("kernel.hsaco", ElfFile::library("k").machine(224).bytes()))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
