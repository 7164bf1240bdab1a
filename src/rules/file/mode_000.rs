use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "file-mode-000",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "A file or folder is closed even to its owner",
    docs: "\
Root reads it regardless, so Docker does not notice. An unprivileged `apptainer build` does not either: the
folder vanishes or the file becomes empty, with exit code 0. `fix` grants the owner read access and nobody else.
The shadow files, which some distributions keep at mode 000 on purpose, are left alone.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let rootfs = context.rootfs;
    let is_shadow_file = |path: &Path| {
        ["/etc/shadow", "/etc/gshadow"]
            .iter()
            .any(|name| path.to_string_lossy().trim_end_matches('-') == *name)
    };
    let lacking = |(path, id): &(PathBuf, _)| {
        let inode = &rootfs[*id];
        let bits = if inode.is_directory() { 0o500 } else { 0o400 } & !inode.meta.mode;
        // sudo is shipped as 4111, and setuid has no effect in a container anyway.
        (bits != 0
            && inode.file_size() != Some(0)
            && inode.meta.mode & 0o4000 == 0
            && !is_shadow_file(path))
        .then(|| (path.clone(), bits))
    };
    let closed: Vec<(PathBuf, u16)> = Index::of(context)
        .private
        .iter()
        .filter_map(lacking)
        .collect();
    let Some((first, _)) = closed.first().filter(|_| !context.image.source.is_built()) else {
        return Vec::new();
    };
    let names = list(closed.iter().map(|(path, _)| path.display()), 3);
    let fault =
        Fault::in_file(first, format!("not even the owner may read {names}")).affects(Affects::ALL);
    let edits = closed.iter().map(|(path, bits)| Edit::GrantMode {
        path: path.clone(),
        bits: *bits,
    });
    vec![
        fault
            .effect("an unprivileged build silently leaves the content out")
            .fix(format!("let the owner read {names}"), edits),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn shadow_files_are_meant_to_be_closed() {
        Case::new()
            .files(Tar::new().file("opt/data", "x").mode(0))
            .hits(&RULE, Warning, "/opt/data");
        Case::new()
            .files(
                Tar::new()
                    .file("etc/shadow-", "x")
                    .mode(0)
                    .file("opt/data", "x")
                    .mode(0o400),
            )
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
