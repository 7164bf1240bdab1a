use crate::analysis::context::Context;
use crate::input::source::Quirk;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "archive-media-type",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Packing,
    summary: "A layer's media type does not match its bytes",
    docs: "\
The manifest says that a layer is compressed one way, and its bytes say another. Tools that trust the media type
fail to unpack it. sifready goes by the bytes, and writes the right type.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let describe = |quirk: &Quirk| {
        let Quirk::WrongMediaType {
            layer,
            stated,
            found,
        } = quirk
        else {
            return None;
        };
        Some(format!(
            "layer {} is called {stated}, but its compression is {}",
            layer + 1,
            found.name()
        ))
    };
    let wrong: Vec<String> = context.image.quirks.iter().filter_map(describe).collect();
    let fault = |first| {
        Fault::new("layers", first)
            .details(&wrong[1..])
            .fix("state the right media types", [Edit::Repack])
    };
    wrong.first().map(fault).into_iter().collect()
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
