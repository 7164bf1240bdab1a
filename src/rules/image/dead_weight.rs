use crate::analysis::context::Context;
use crate::analysis::slim::plan::{Cut, SlimPlan};
use crate::common::limits::MIB;
use crate::common::text::size;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "image-dead-weight",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "`--slim` would make the image smaller",
    docs: "\
The image holds ROCm's kernel files for GPUs that the target does not have, or at least 1 MiB in the download caches of
pip, apt and conda. They do no harm, but take time to upload. `--slim` leaves them out. The sizes are before
compression, so the SIF shrinks by less.",
    check,
};

const NOTEWORTHY_CACHE_BYTES: u64 = MIB;

fn check(context: &Context) -> Vec<Fault> {
    let plan = SlimPlan::of(context);
    let saves_enough = !plan.kept_gpus.is_empty() || plan.saved_bytes() >= NOTEWORTHY_CACHE_BYTES;
    let saving = format!(
        "`--slim` would save {} before compression",
        size(plan.saved_bytes())
    );
    let message = match (saves_enough, plan.needs_gpus) {
        (true, false) => saving,
        (true, true) => format!("{saving}, and the code for other GPUs too with --site or --gpu"),
        (false, true) => {
            "with --site or --gpu, `--slim` can leave out the code for other GPUs".into()
        }
        (false, false) => return Vec::new(),
    };
    vec![Fault::new("slim", message).details(plan.cuts.iter().map(Cut::description))]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn says_what_slimming_would_save() {
        let index =
            |gpu: &str| format!("opt/rocm/lib/rocblas/library/TensileLibrary_lazy_{gpu}.dat");
        let kernels = || {
            Case::new().files(
                Tar::new()
                    .file(&index("gfx90a"), "1")
                    .file(&index("gfx942"), vec![2; 2048]),
            )
        };
        kernels()
            .site("gpus = ['gfx90a']")
            .hits(&RULE, Note, "would save 2 KiB");
        kernels().hits(&RULE, Note, "with --site or --gpu");
        kernels().site("gpus = ['gfx90a', 'gfx942']").spares(&RULE);
        kernels().site("gpus = ['gfx1100']").spares(&RULE);

        let cached = |path: &str| Tar::new().file(path, vec![1; 1 << 20]);
        Case::new().files(cached("root/.cache/pip/http-v2/a")).hits(
            &RULE,
            Note,
            "would save 1 MiB",
        );
        Case::new()
            .files(cached("root/.cache/huggingface/a"))
            .spares(&RULE);
        let linked = cached("opt/conda/pkgs/a/data")
            .file("opt/conda/pkgs/urls.txt", "")
            .hardlink("opt/conda/data", "opt/conda/pkgs/a/data");
        Case::new().files(linked).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
