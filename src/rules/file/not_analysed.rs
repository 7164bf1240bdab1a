use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::python::imports::Imports;
use crate::common::text::count;
use crate::input::inspect::facts::Unreadable;
use crate::input::inspect::wheel::Wheel;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-not-analysed",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "Part of the input could not be analysed",
    docs: "\
A damaged ELF file or wheel, a file that you may not read, or a SIF's overlay partition gets no verdict, and is
listed here rather than passed. `fix` refuses an input with content that it could not carry over. Python source that
an import reaches and that is too large or too slow to follow is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    unanalysed(context)
        .into_iter()
        .chain(unfollowed_source(context))
        .collect()
}

fn unanalysed(context: &Context) -> Option<Fault> {
    let parts = unanalysed_parts(context);
    let (subject, _) = parts.first()?;
    let message = format!("{} could not be analysed", count(parts.len(), "file"));
    Some(
        Fault::new(subject, message)
            .details(parts.iter().map(|(what, why)| format!("{what}: {why}"))),
    )
}

fn unfollowed_source(context: &Context) -> Option<Fault> {
    let pythons = Imports::of(context).pythons.iter();
    let files: BTreeSet<_> = pythons
        .flat_map(|python| &python.observed.unread_files)
        .collect();
    let message = format!(
        "the imports of {} could not be followed",
        count(files.len(), "Python file")
    );
    let fault = Fault::new(files.first()?.display(), message).severity(Severity::Note);
    Some(fault.details(files.iter().map(|file| file.display())))
}

/// Lists each part that was not analysed, with the reason.
fn unanalysed_parts(context: &Context) -> Vec<(String, String)> {
    let mut parts = Vec::new();
    for (path, cause) in &context.rootfs.unreadable {
        parts.push((path.display().to_string(), cause.clone()));
    }
    for (path, id) in &Index::of(context).notable {
        let inode = &context.rootfs[*id];
        let path = path.display();
        if let Some(Unreadable(cause)) = inode.fact() {
            parts.push((path.to_string(), cause.clone()));
        }
        if let Some(wheel) = inode.fact::<Wheel>() {
            for (member, cause) in &wheel.unreadable {
                parts.push((format!("{} in {path}", member.display()), cause.to_string()));
            }
        }
    }
    for object in context.image.source.sif_objects() {
        if object.is_overlay() {
            parts.push((
                "the SIF's overlay partition".into(),
                "it may change any file".into(),
            ));
        }
    }
    parts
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

    #[test]
    fn source_that_is_too_large_to_follow_is_a_note() {
        let case = |bytes| {
            Case::new()
                .python()
                .package(Dist::new("app", "1").text("app.py", "#".repeat(bytes)))
        };
        case(3 << 20).hits(&RULE, Note, "app.py");
        case(1 << 20).spares(&RULE);
    }
}
