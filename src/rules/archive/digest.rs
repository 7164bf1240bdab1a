use crate::analysis::context::Context;
use crate::input::source::Quirk;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "archive-digest",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Packing),
    summary: "A checksum is out of date in a way that the runtimes accept",
    docs: "\
Two mismatches have harmless causes, so Docker, skopeo and the runtimes accept them. A config that was edited by
hand in a Docker archive no longer has the digest that its file is named by. And older podman and skopeo write
zstd:chunked layers that no longer have their diff id, although the stored layer has its digest.

`fix` writes the right digests. Every other mismatch is damage, and the input is refused.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for quirk in &context.image.quirks {
        let fault = match quirk {
            Quirk::EditedConfig => {
                let message = "the image's settings file does not match its checksum";
                Fault::new("config", message)
                    .advice("unless you edited it, the archive is damaged: save it again")
            }
            Quirk::WrongDiffId { layer } => {
                let number = layer + 1;
                let message = format!(
                    "zstd layer {number} is intact as stored, but once unpacked it does not match its checksum (its diff id)"
                );
                Fault::new("layers", message)
            }
            _ => continue,
        };
        faults.push(fault.fix("write the right checksums", [Edit::Repack]));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::images::edited_by_hand;
    use crate::testing::*;

    #[test]
    fn a_config_that_was_edited_by_hand() {
        let case = || Case::new().env(&["A=before"]);
        case()
            .packed(|image| edited_by_hand(image.docker_archive(), "before", "after!"))
            .hits(&RULE, Warning, "does not match its checksum");
        let newer = case()
            .packed(|image| edited_by_hand(image.docker_25_archive(1).bytes(), "before", "after!"));
        assert_eq!(newer.fixed(&RULE).env.get("A"), Some("after!"));
        case().spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_zstd_layer_without_its_padding() {
        let case =
            Case::new().packed(|image| image.oci_archive(|tar| zstd(&tar[..tar.len() - 1024])));
        case.hits(&RULE, Warning, "layer 1");
        Case::new()
            .packed(|image| image.oci_archive(zstd))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
