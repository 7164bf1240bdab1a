use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "file-large-owner",
    severity: Severity::Note,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "A file's owner is outside the ids that fakeroot maps",
    docs: "\
SingularityCE's `--fakeroot` build fails with `lchown … invalid argument` on an owner above 65535. Other builds,
and a SIF from sifready, are not affected.",
    check,
};

const HIGHEST_MAPPED: u32 = 65_535;

fn check(context: &Context) -> Vec<Fault> {
    let highest = context
        .rootfs
        .all_inodes()
        .map(|(_, inode)| inode.meta.uid.max(inode.meta.gid))
        .max();
    let fault = |id| {
        Fault::new(
            "owner",
            format!(
                "files are owned by id {id}, which stops a --fakeroot build under SingularityCE"
            ),
        )
    };
    highest
        .filter(|&id| id > HIGHEST_MAPPED && context.output.keeps_layers)
        .map(fault)
        .into_iter()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn nobody_is_within_range() {
        Case::new()
            .files(Tar::new().file("a", "").owner(1_500_000_000))
            .hits(&RULE, Note, "1500000000");
        Case::new()
            .files(Tar::new().file("a", "").owner(65_534))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
