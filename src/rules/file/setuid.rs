use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::common::text::{count, list};
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-setuid",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The image has files that ask for their owner's rights (setuid)",
    docs: "\
A list for audits. The runtimes mount images `nosuid`, so the bits have no effect for an ordinary user, and
sifready leaves them as they are.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let files = &Index::of(context).setuid_or_setgid;
    if files.is_empty() {
        return Vec::new();
    }
    let number = count(files.len(), "setuid or setgid file");
    let names = list(files.iter().map(|(path, _)| path.display()), 2);
    let mut fault = Fault::new(
        "setuid",
        format!("{number}, whose extra rights have no effect in a container: {names}"),
    );
    for (path, id) in files {
        let mode = context.rootfs[*id].meta.mode;
        fault = fault.detail(format!("{} ({mode:04o})", path.display()));
    }
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn lists_files_and_not_folders() {
        Case::new()
            .files(Tar::new().file("bin/su", "x").mode(0o4755))
            .hits(&RULE, Note, "/bin/su (4755)");
        Case::new()
            .files(Tar::new().folder("var/mail").mode(0o2775))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
