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
    let mut unread: Vec<String> = context
        .rootfs
        .unreadable
        .iter()
        .map(|(path, cause)| format!("{}: {cause}", path.display()))
        .collect();
    for (path, id) in &Index::of(context).notable {
        let inode = &context.rootfs[*id];
        if let Some(Unreadable(cause)) = inode.fact() {
            unread.push(format!("{}: {cause}", path.display()));
        }
        for (member, cause) in inode
            .fact::<Wheel>()
            .iter()
            .flat_map(|wheel| &wheel.unreadable)
        {
            unread.push(format!(
                "{} in {}: {cause}",
                member.display(),
                path.display()
            ));
        }
    }
    let overlays = context
        .image
        .source
        .sif_objects()
        .iter()
        .filter(|object| object.is_overlay());
    unread
        .extend(overlays.map(|_| "the SIF's overlay partition: it may change any file".to_owned()));
    let fault = |first: &String| {
        Fault::new(
            first.split(": ").next().unwrap_or_default(),
            format!("{} could not be analysed", count(unread.len(), "file")),
        )
        .details(&unread)
    };
    unread.first().map(fault).into_iter().collect()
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
