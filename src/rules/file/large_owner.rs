use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-large-owner",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A file's owner has a number too large for a --fakeroot build",
    docs: "\
SingularityCE's `--fakeroot` build fails with `lchown … invalid argument` on an owner above 65535. Other builds,
and a SIF from sifready, are not affected.",
    check,
};

const HIGHEST_MAPPED_ID: u32 = 65_535;

fn check(context: &Context) -> Vec<Fault> {
    if !context.output.keeps_layers {
        return Vec::new();
    }
    let highest = context
        .rootfs
        .all_inodes()
        .map(|(_, inode)| inode.meta.uid.max(inode.meta.gid))
        .max()
        .unwrap_or_default();
    if highest <= HIGHEST_MAPPED_ID {
        return Vec::new();
    }
    let message = format!(
        "files are owned by id {highest}, which stops a --fakeroot build under SingularityCE"
    );
    vec![Fault::new("owner", message)]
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
