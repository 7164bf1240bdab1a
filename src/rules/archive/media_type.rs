use crate::analysis::context::Context;
use crate::input::source::Quirk;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "archive-media-type",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Packing),
    summary: "A layer is not compressed in the way that its label says",
    docs: "\
The manifest says that a layer is compressed one way, and its bytes say another. Tools that trust the media type
fail to unpack it. sifready goes by the bytes, and writes the right type.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut mismatches = Vec::new();
    for quirk in &context.image.quirks {
        if let Quirk::WrongMediaType {
            layer,
            stated,
            found,
        } = quirk
        {
            mismatches.push(format!(
                "layer {} is labelled {stated}, but its compression is {}",
                layer + 1,
                found.name()
            ));
        }
    }
    let Some((first, others)) = mismatches.split_first() else {
        return Vec::new();
    };
    let fault = Fault::new("layers", first)
        .details(others)
        .fix("label the layers correctly", [Edit::Repack]);
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn compares_the_type_with_the_bytes() {
        Case::new()
            .packed(|image| {
                image
                    .oci_files_as(gzip, Some("application/vnd.oci.image.layer.v1.tar"))
                    .bytes()
            })
            .hits(&RULE, Warning, "layer 1");
        Case::new()
            .packed(|image| image.oci_archive(<[u8]>::to_vec))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
