use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::input::source::{Form, Quirk};
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "archive-packing",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Packing),
    summary: "The archive was repacked in a way that a runtime refuses",
    docs: "\
`tar -C folder -cf image.tar .` adds a `./` entry and prefix. No runtime takes that in an OCI archive, and
Apptainer 1.4 does not take it in a Docker archive. An OCI archive also needs entries for the folders `blobs/`
and `blobs/sha256/`, although skopeo reads it without them.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let is_docker_archive = context.image.source.form() == Form::DockerArchive;
    let mut faults = Vec::new();
    for quirk in &context.image.quirks {
        let (message, affects) = match quirk {
            Quirk::DotEntry if is_docker_archive => (
                "the files in the archive are under `./` or another folder",
                Affects::STRICT_DOCKER_ARCHIVE,
            ),
            Quirk::DotEntry => (
                "the archive has a `./` entry, or its files are inside a folder",
                Affects::ALL,
            ),
            Quirk::NoFolderEntries => ("the archive has no entries for its folders", Affects::ALL),
            _ => continue,
        };
        let fault = Fault::new("archive", message)
            .affects(affects)
            .effect("`apptainer build` cannot extract it")
            .fix("pack it afresh", [Edit::Repack]);
        faults.push(fault);
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn finds_a_dot_entry() {
        Case::new()
            .packed(|image| {
                Tar::new()
                    .folder("./")
                    .then(image.oci_files_as(gzip, None))
                    .bytes()
            })
            .hits(&RULE, Error, "./");
        Case::new()
            .packed(|image| image.oci_archive(gzip))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
