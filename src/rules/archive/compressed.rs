use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::input::source::{Form, Quirk};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "archive-compressed",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Packing),
    summary: "The whole archive is compressed",
    docs: "\
Apptainer from 1.4 and SingularityCE from 4.1 cannot build from `docker save | gzip`, or from the same with zstd, xz
or bzip2, and no runtime builds from a compressed OCI archive. Compress the layers instead, or write a SIF, which is compressed inside.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let affects = match context.image.source.form() {
        Form::DockerArchive => Affects::STRICT_DOCKER_ARCHIVE,
        Form::OciArchive | Form::Sif => Affects::ALL,
        _ => return Vec::new(),
    };
    let mut faults = Vec::new();
    for quirk in &context.image.quirks {
        let Quirk::Compressed(compression) = quirk else {
            continue;
        };
        let message = format!("the file is compressed with {}", compression.name());
        let fault = Fault::new("archive", message)
            .affects(affects)
            .effect("`apptainer build` stops with \"invalid header\"")
            .fix("write it uncompressed", [Edit::Repack]);
        faults.push(fault);
    }
    faults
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
