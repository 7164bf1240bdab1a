use super::{Fault, Reads, Rule};
use crate::analysis::Context;
use crate::edit::Edit;
use crate::finding::Severity;
use crate::site::runtime::Affects;
use crate::source::Quirk;

pub const RULE: Rule = Rule {
    id: "archive-multiple-images",
    severity: Severity::Error,
    reads: Reads::Files,
    summary: "The file lists more than one image",
    docs: "\
A runtime refuses an archive or layout whose top level lists several images, and an attestation or a second tag
there counts as one. Apptainer 1.4 cannot be told which to take. Platforms and attestations inside a nested
index are fine.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let fault = |quirk: &Quirk| {
        let Quirk::SeveralImages(images) = quirk else { return None };
        let fault =
            Fault::new("archive", format!("its top level lists {images} images or attestations")).affects(Affects::All);
        Some(
            fault
                .effect("`apptainer build` stops with \"multiple images\" or \"more than one image\"")
                .fix("keep only the chosen image", [Edit::Repack]),
        )
    };
    context.subject.source.quirks.iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_attestation_counts_only_at_the_top() {
        Case::new().packed(|image| oci_index(&[image], true, false).bytes()).hits(&RULE, Error, "2 images");
        Case::new().packed(|image| oci_index(&[image], true, true).bytes()).spares(&RULE);
    }
}
