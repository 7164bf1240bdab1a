use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::formats::compression::Compression;
use crate::input::source::Quirk;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "archive-layer-compression",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Packing),
    summary: "Layers are compressed in a way that a runtime cannot read",
    docs: "\
Before 1.4, Apptainer reads only plain and gzip layers from an OCI image, and so does SingularityCE before 4.1. `fix`
recompresses other layers with gzip, which changes their digests but not their diff ids. It leaves zstd layers
alone when the target runtime is known to read them.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for quirk in &context.image.quirks {
        let Quirk::LayerCompression(compression) = quirk else {
            continue;
        };
        let affects = match compression {
            Compression::Zstd => Affects::NO_ZSTD_LAYERS,
            _ => Affects::ALL,
        };
        if affects.spares(context.site.runtime.as_ref()) {
            continue;
        }
        let message = format!("layers are compressed with {}", compression.name());
        let fault = Fault::new("layers", message)
            .affects(affects)
            .effect("`apptainer build` stops with \"blob is not correct mediatype\"")
            .fix("recompress the layers", [Edit::Repack]);
        faults.push(fault);
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn zstd_is_a_fault_only_for_older_runtimes() {
        let case = || Case::new().packed(|image| image.oci_archive(zstd));
        case().hits(&RULE, Error, "zstd");
        case().site("runtime = 'apptainer-1.4.5'").spares(&RULE);
        Case::new()
            .packed(|image| image.oci_archive(gzip))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
