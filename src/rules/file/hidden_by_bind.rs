use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::mounts::TEMPORARY_FOLDERS;
use crate::analysis::needs::Need;
use crate::cluster::runtime::Affects;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-hidden-by-bind",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A host folder will be mounted over software that the image needs",
    docs: "\
Every runtime mounts the host's `/tmp` and `/var/tmp`, even with `--containall`, and a site may add others.
Software under `/home` is hidden where the site binds `/home` or the user has the same name, and software under
`/root` is hidden by `--fakeroot`; without a profile that says so, these two are notes.",
    check,
};

/// Software that the image needs, under one of its paths.
struct Software<'a> {
    path: PathBuf,
    needed_by: &'a str,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut folders = BTreeSet::from(["/home", "/root"]);
    folders.extend(TEMPORARY_FOLDERS);
    folders.extend(context.site.binds.iter().map(String::as_str));

    let needed = needed_software(context);
    let mut faults = Vec::new();
    for folder in folders {
        if let Some(hidden) = needed
            .iter()
            .find(|software| software.path.starts_with(folder))
        {
            faults.push(fault(context, folder, hidden));
        }
    }
    faults
}

/// Lists the needed paths, except mere mentions.
/// A mount can hide a link as well as its target, so each counts under its real path and as it is spelled.
fn needed_software<'c>(context: &'c Context) -> Vec<Software<'c>> {
    let mut software = Vec::new();
    for need in Need::all(context) {
        if need.is_mention {
            continue;
        }
        let needed_by = need.reason.as_str();
        if let Some(path) = context.rootfs.canonical(&need.path) {
            software.push(Software { path, needed_by });
        }
        let path = need.path.clone();
        software.push(Software { path, needed_by });
    }
    software
}

fn fault(context: &Context, folder: &str, software: &Software) -> Fault {
    let site = context.site;
    if TEMPORARY_FOLDERS.contains(&folder) {
        hidden(folder, software, &format!("by the host's {folder}"))
            .advice("install it elsewhere, or run with --no-mount tmp")
    } else if site.binds.iter().any(|bind| bind == folder) {
        let when = format!("because {} binds {folder}", site.title());
        hidden(folder, software, &when).advice("install it elsewhere, such as /opt")
    } else if folder == "/home" {
        let when = "where a site binds /home, or for a user of the same name";
        hidden(folder, software, when).severity(Severity::Note)
    } else {
        hidden(folder, software, "under --fakeroot").severity(Severity::Note)
    }
}

fn hidden(folder: &str, software: &Software, when: &str) -> Fault {
    let Software { path, needed_by } = software;
    let message = format!(
        "{}, needed by {needed_by}, is hidden {when}",
        path.display()
    );
    Fault::new(folder, message)
        .brought_by(path)
        .affects(Affects::ALL)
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
