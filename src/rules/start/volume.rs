use std::path::Path;

use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-volume",
    severity: Severity::Note,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "The image expects to write to a VOLUME",
    docs: "\
An image is read-only, and the runtimes make no volumes. Bind a host folder there to keep what is written, or
run with `--writable-tmpfs` to throw it away. You are not root there, so `fix` lets every user write to the folder.",
    check,
};

/// The edit after which any user can write to the volume. `None` where they can already.
fn opening_for_writes(context: &Context, volume: &Path) -> Option<Edit> {
    if context.image.source.is_config_only() || !volume.is_absolute() {
        return None;
    }
    match context.rootfs.get_link(volume) {
        None => Some(Edit::MakeFolder {
            path: volume.into(),
            mode: 0o777,
        }),
        Some(_) => Edit::opening_for_writes(context.rootfs, volume),
    }
}

fn check(context: &Context) -> Vec<Fault> {
    let volumes = context.image.config.map("Volumes");
    let Some((first, _)) = volumes.first() else {
        return Vec::new();
    };
    let paths = list(volumes.iter().map(|(path, _)| path), 3);
    let edits: Vec<Edit> = volumes
        .iter()
        .filter_map(|(path, _)| opening_for_writes(context, Path::new(path)))
        .collect();
    let message = if edits.is_empty() {
        format!("VOLUME {paths} is read-only without --bind or --writable-tmpfs")
    } else {
        format!(
            "VOLUME {paths} is read-only without --bind, and closed to you under --writable-tmpfs"
        )
    };
    vec![
        Fault::new(first, message)
            .affects(Affects::ALL)
            .fix(format!("let every user write to {paths}"), edits),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn names_the_volume() {
        Case::new()
            .config("Volumes", json!({"/data": {}}))
            .hits(&RULE, Note, "/data");
        Case::new().config("Volumes", json!(null)).spares(&RULE);
        assert_snapshot(&RULE);
    }
}
