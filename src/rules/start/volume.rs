use crate::analysis::context::Context;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "start-volume",
    severity: Severity::Note,
    reads: Reads::Config,
    phase: Phase::Startup,
    summary: "The image expects to write to a VOLUME",
    docs: "\
An image is read-only, and the runtimes make no volumes. Bind a host folder there to keep what is written, or
run with `--writable-tmpfs` to throw it away.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let volumes = context.image.config.map("Volumes");
    let Some((first, _)) = volumes.first() else {
        return Vec::new();
    };
    let paths = list(volumes.iter().map(|(path, _)| path), 3);
    let message = format!("VOLUME {paths} is read-only without --bind or --writable-tmpfs");
    vec![Fault::new(first, message).affects(Affects::ALL)]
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
