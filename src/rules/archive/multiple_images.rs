use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::input::source::Quirk;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "archive-multiple-images",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Packing),
    summary: "The file lists more than one image",
    docs: "\
A runtime refuses an archive or layout whose top level lists several images, and an attestation or a second tag
there counts as one. Apptainer 1.4 cannot be told which to take. Platforms and attestations inside a nested
index are fine, except for Apptainer 1.4.0 and SingularityCE from 4.1, which read no nested index.

Since Docker 25, `docker save` writes an `index.json` beside `manifest.json`, with an entry for each tag and
referrer. Apptainer reads that from 1.4.1, so the entries of both files are counted.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for quirk in &context.image.quirks {
        let (message, affects) = match quirk {
            Quirk::SeveralImages(images) => (
                format!(
                    "the file holds {images} images or build records (attestations), and a runtime takes only one"
                ),
                Affects::ALL,
            ),
            Quirk::IndexEntries(entries) => (
                format!("its index.json has {entries} entries, not one"),
                Affects::PREFERS_INDEX,
            ),
            // Every multi-platform build has one, so it is reported only for a runtime that is known to refuse it.
            Quirk::NestedIndex if Affects::NO_NESTED_INDEX.hits(context.site.runtime.as_ref()) => (
                "the image is packed as one of several platforms (in a nested index)".to_owned(),
                Affects::NO_NESTED_INDEX,
            ),
            _ => continue,
        };
        let fault = Fault::new("archive", message)
            .affects(affects)
            .effect("`apptainer build` stops with an error such as \"more than one image\"")
            .fix("keep only the chosen image", [Edit::Repack]);
        faults.push(fault);
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_attestation_counts_only_at_the_top() {
        Case::new()
            .packed(|image| oci_index(&[image], true, false).bytes())
            .hits(&RULE, Error, "2 images");
        Case::new()
            .packed(|image| oci_index(&[image], true, true).bytes())
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_nested_index_counts_for_the_runtimes_that_refuse_it() {
        let case = |runtime| {
            Case::new()
                .packed(|image| oci_index(&[image], true, true).bytes())
                .site(runtime)
        };
        case("runtime = 'singularity-ce-4.2.0'").hits(&RULE, Error, "nested");
        case("runtime = 'apptainer-1.4'").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_second_tag_counts_in_the_index_of_a_docker_archive() {
        Case::new()
            .packed(|image| image.docker_25_archive(2).bytes())
            .hits(&RULE, Error, "2 entries");
        Case::new()
            .packed(|image| image.docker_25_archive(0).bytes())
            .hits(&RULE, Error, "0 entries");
        Case::new()
            .packed(|image| image.docker_25_archive(1).bytes())
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
