use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::needs::Need;
use crate::analysis::run_command::ALWAYS_BOUND;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "file-hidden-by-bind",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "A host folder will be mounted over software that the image needs",
    docs: "\
Every runtime mounts the host's `/tmp` and `/var/tmp`, even with `--containall`, and a site may add others.
Software under `/home` is hidden where the site binds `/home` or the user has the same name, and software under
`/root` is hidden by `--fakeroot`; without a profile that says so, these two are notes.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let needs = Need::all(context).iter().filter(|need| !need.is_mention);
    let paths: Vec<(PathBuf, &str)> = needs
        .flat_map(|need| {
            context
                .rootfs
                .canonical(&need.path)
                .into_iter()
                .chain([need.path.clone()])
                .map(|path| (path, need.reason.as_str()))
        })
        .collect();
    let bound: BTreeSet<&str> = ALWAYS_BOUND
        .into_iter()
        .chain(context.site.binds.iter().map(String::as_str))
        .collect();
    let fault = |folder: &str| {
        let (path, reason) = paths.iter().find(|(path, _)| path.starts_with(folder))?;
        let fault = |when: &str| {
            Fault::new(
                folder,
                format!("{}, needed by {reason}, is hidden {when}", path.display()),
            )
            .brought_by(path)
            .affects(Affects::ALL)
        };
        Some(match folder {
            _ if ALWAYS_BOUND.contains(&folder) => fault(&format!("by the host's {folder}"))
                .advice("install it elsewhere, or run with --no-mount tmp"),
            _ if bound.contains(folder) => {
                fault(&format!("because {} binds {folder}", context.site.title()))
                    .advice("install it elsewhere, such as /opt")
            }
            "/home" => fault("where a site binds /home, or for a user of the same name")
                .severity(Severity::Note),
            _ => fault("under --fakeroot").severity(Severity::Note),
        })
    };
    bound
        .iter()
        .copied()
        .chain(["/home", "/root"])
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(fault)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn goes_by_what_is_bound() {
        let case = |folder: &str| {
            Case::new()
                .files(Tar::new().program(&format!("{folder}/tool"), ""))
                .env(&[&format!("PATH=/{folder}")])
        };
        case("tmp/build").hits(&RULE, Warning, "--no-mount tmp");
        case("home/app").hits(&RULE, Note, "/home/app");
        case("home/app")
            .site("binds = ['/home']")
            .hits(&RULE, Warning, "binds /home");
        Case::new()
            .files(Tar::new().file("tmp/left-over", "x"))
            .env(&["TMPDIR=/tmp"])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}
