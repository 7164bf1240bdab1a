use std::path::Path;

use crate::analysis::access::mode;
use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::cluster::runtime::Affects;
use crate::common::text::list;
use crate::image::rootfs::tree::Inode;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-mode-000",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "A file or folder is closed even to its owner",
    docs: "\
Root reads it regardless, so Docker does not notice. An unprivileged `apptainer build` does not either: the
folder vanishes or the file becomes empty, with exit code 0. `fix` grants the owner read access and nobody else.
The shadow files, which some distributions keep at mode 000 on purpose, are left alone.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    if context.image.source.is_built() {
        return Vec::new();
    }
    let mut paths = Vec::new();
    let mut edits = Vec::new();
    for (path, id) in &Index::of(context).closed {
        let inode = &context.rootfs[*id];
        let bits = bits_the_owner_lacks(inode);
        if bits == 0 || is_spared(path, inode) {
            continue;
        }
        paths.push(path);
        edits.push(Edit::GrantMode {
            path: path.clone(),
            bits,
        });
    }

    let Some(first) = paths.first() else {
        return Vec::new();
    };
    let names = list(paths.iter().map(|path| path.display()), 3);
    let fault = Fault::in_file(first, format!("not even the owner may read {names}"))
        .affects(Affects::ALL)
        .effect("a build without root rights silently leaves the content out")
        .fix(format!("let the owner read {names}"), edits);
    vec![fault]
}

fn bits_the_owner_lacks(inode: &Inode) -> u16 {
    let needed = if inode.is_directory() {
        mode::OWNER_READ | mode::OWNER_EXECUTE
    } else {
        mode::OWNER_READ
    };
    needed & !inode.meta.mode
}

/// Whether a file is left as it is: an empty one, a setuid one, or a shadow file.
fn is_spared(path: &Path, inode: &Inode) -> bool {
    let is_empty = inode.file_size() == Some(0);
    // sudo is shipped as 4111, and setuid has no effect in a container anyway.
    let is_setuid = inode.meta.mode & mode::SETUID != 0;
    is_empty || is_setuid || is_shadow_file(path)
}

/// Whether the path is `/etc/shadow` or `/etc/gshadow`, or a backup of either, whose name ends in `-`.
fn is_shadow_file(path: &Path) -> bool {
    let path = path.to_string_lossy();
    matches!(path.trim_end_matches('-'), "/etc/shadow" | "/etc/gshadow")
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
