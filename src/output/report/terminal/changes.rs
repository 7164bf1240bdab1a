//! What `fix` added, changed and wrote, in a terminal.

use indexmap::IndexMap;

use super::page::{BOLD, DIM, GREEN, Page};
use crate::common::text::{count, list};
use crate::image::launcher::paths::CONDA_PREFIX;
use crate::model::addition::{Addition, AdditionKind};
use crate::model::output::Output;
use crate::model::report::Report;

/// Prints the additions, and then the other changes.
pub fn print(page: &mut Page, report: &Report) {
    let is_written = report.output.as_ref().is_some_and(|output| output.written);
    print_additions(page, &report.added, is_written);
    for change in &report.changes {
        let lead = match (&change.rule, is_written) {
            (Some(rule), true) => format!("fixed[{rule}]"),
            (Some(rule), false) => format!("would fix[{rule}]"),
            (None, true) => "changed".to_owned(),
            (None, false) => "would change".to_owned(),
        };
        page.line(GREEN, &lead, &format!(": {}", change.description));
    }
}

/// Prints a line for each addition. The new packages that came the same way share one.
fn print_additions(page: &mut Page, additions: &[Addition], is_written: bool) {
    let lead = if is_written { "added:" } else { "would add:" };
    let mut new_packages: IndexMap<String, Vec<String>> = IndexMap::new();
    for addition in additions {
        let mut text = format!(" {}{}", addition.description(), addition.route());
        if page.verbose {
            text += &format!(" ({})", addition.digest);
        } else if is_new_package(addition) {
            let titles = new_packages.entry(addition.route()).or_default();
            titles.push(addition.title());
            continue;
        }
        page.line(GREEN, lead, &text);
    }
    for (route, titles) in new_packages {
        page.line(GREEN, lead, &format!(" {}{route}", titles.join(" ")));
    }
}

fn is_new_package(addition: &Addition) -> bool {
    addition.name.is_some() && addition.replaces.is_none()
}

/// Prints where the result is, and what to know about it.
pub fn print_output(page: &mut Page, report: &Report, output: &Output) {
    let lead = if output.written {
        "wrote:"
    } else {
        "would write:"
    };
    page.line(BOLD, lead, &format!(" {} ({})", output.path, tally(report)));
    for note in &output.notes {
        page.text_with_commands("  note: ", note);
    }
    if page.verbose {
        for detail in &output.details {
            page.line(DIM, "  note: ", detail);
        }
    }
}

fn noun_for(addition: &Addition) -> &'static str {
    match addition.kind {
        AdditionKind::Folder if addition.path == CONDA_PREFIX => "conda environment",
        AdditionKind::Folder => "folder",
        AdditionKind::File => "file",
        AdditionKind::Package => "package",
    }
}

/// Counts what was done, as in "6 packages and 1 file added, 2 other changes".
fn tally(report: &Report) -> String {
    let nouns = ["conda environment", "package", "folder", "file"];
    let mut added = Vec::new();
    for noun in nouns {
        let number = report
            .added
            .iter()
            .filter(|one| noun_for(one) == noun)
            .count();
        if number > 0 {
            added.push(count(number, noun));
        }
    }
    let added = list(added, nouns.len());
    match (added.is_empty(), report.changes.len()) {
        (true, 0) => "no repairs made".into(),
        (true, changes) => count(changes, "change"),
        (false, 0) => format!("{added} added"),
        (false, changes) => format!("{added} added, {}", count(changes, "other change")),
    }
}
