use crate::analysis::context::Context;
use crate::analysis::gpu::side_files::gpus_as_seen;
use crate::analysis::slim::kept_gpus::{KeptGpus, LABEL};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-slimmed",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::None,
    summary: "The image was slimmed for other GPUs than the target's",
    docs: "\
`--slim` leaves out ROCm's kernel files for the GPUs that its target does not have, and lists the others in the label
`org.sifready.slimmed-for`. The target of this check has an AMD GPU that is not on that list. What was left out cannot
be put back: convert the original image again, for all the GPUs that it must serve.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let kept = KeptGpus::of(context);
    let mut left_out = gpus_as_seen(context);
    left_out.retain(|gpu| kept.leaves_out(gpu));
    if left_out.is_empty() {
        return Vec::new();
    }
    let message = format!(
        "the image was slimmed for {}, and has no kernel files for {}",
        list(kept.names(), 4),
        list(&left_out, 4)
    );
    let fault = Fault::new(LABEL, message)
        .effect("rocBLAS and the libraries like it fail at their first use on those GPUs")
        .advice("convert the original image again for this target");
    vec![fault]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    #[test]
    fn only_an_amd_gpu_that_was_left_out_fails() {
        let at = |gpus: &str| {
            Case::new()
                .config("Labels", json!({LABEL: "gfx90a,gfx942"}))
                .site(&format!("gpus = {gpus}"))
        };
        at("['gfx90a', 'gfx1100']").hits(&RULE, Error, "no kernel files for gfx1100");
        at("['gfx90a:xnack-', 'sm_80']").spares(&RULE);
        at("['gfx908']")
            .env(&["HSA_OVERRIDE_GFX_VERSION=9.0.10"])
            .spares(&RULE);
        Case::new().site("gpus = ['gfx1100']").spares(&RULE);
        assert_snapshot(&RULE);
    }
}
