use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::input::source::Form;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-no-command",
    severity: Severity::Warning,
    reads: Reads::Config,
    repairs: Repairs::None,
    summary: "The image has no ENTRYPOINT or CMD",
    docs: "\
`run` with no arguments then prints every variable, the host's included, into the job's log and exits 0. A SIF
from sifready prints a message and exits 1 instead. `exec` and `shell` are not affected.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let image = context.image;
    let has_command = image.has_own_runscript || !image.command.words().is_empty();
    // A flat file system has no config at all, which `archive-no-config` reports.
    if has_command || image.source.form() == Form::Flat {
        return Vec::new();
    }
    let fault = Fault::new("Cmd", "the image has no ENTRYPOINT or CMD")
        .advice("use `exec` or `shell`, or give `run` a command");
    if context.has_exact_runscript() {
        return vec![fault.severity(Severity::Note)];
    }
    let effect = "`run` prints every variable and exits 0";
    vec![fault.affects(Affects::ALL).effect(effect)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn either_one_will_do() {
        Case::new()
            .config("Cmd", json!(null))
            .hits(&RULE, Warning, "prints every variable");
        Case::new()
            .config("Cmd", json!(null))
            .config("Entrypoint", json!(["sh"]))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
