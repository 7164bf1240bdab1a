use crate::analysis::context::Context;
use crate::input::source::{Form, Quirk};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "archive-compressed",
    severity: Severity::Error,
    reads: Reads::Files,
    phase: Phase::Packing,
    summary: "The whole archive is compressed",
    docs: "\
Apptainer from 1.4 and SingularityCE from 4.1 cannot build from `docker save | gzip`, or from the same with zstd, xz
or bzip2, and no runtime builds from a compressed OCI archive. Compress the layers instead, or write a SIF, which is compressed inside.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let source = &context.image.source;
    let fault = |quirk: &Quirk| {
        let Quirk::Compressed(compression) = quirk else {
            return None;
        };
        let affects = match source.form() {
            Form::DockerArchive => Affects::STRICT_DOCKER_ARCHIVE,
            Form::OciArchive | Form::Sif => Affects::ALL,
            _ => return None,
        };
        let fault = Fault::new(
            "archive",
            format!("the file is compressed with {}", compression.name()),
        )
        .affects(affects);
        Some(
            fault
                .effect("`apptainer build` stops with \"invalid header\"")
                .fix("write it uncompressed", [Edit::Repack]),
        )
    };
    context.image.quirks.iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_the_outer_compression_counts() {
        let case = || Case::new().packed(|image| gzip(&image.docker_archive()));
        case().hits(&RULE, Error, "gzip");
        case()
            .site("runtime = 'apptainer-1.3.6'")
            .hits(&RULE, Note, "gzip");
        Case::new()
            .packed(|image| image.oci_archive(gzip))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
