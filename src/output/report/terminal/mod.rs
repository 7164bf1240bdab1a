//! Reports for people at a terminal.

mod audit;
mod changes;
mod contents;
mod findings;
mod page;
mod wrapping;

use self::page::{BOLD, DIM, Page, standing_style};
use super::standing::Standing;
use super::wording::NextLine;
use crate::model::finding::{Finding, Severity};
use crate::model::report::{Report, RunCommand};

pub use audit::summary;
pub use wrapping::fitted;

/// Writes the report on each input that could be read. An audit of several begins with its summary.
pub fn render(reports: &[Report], verbose: bool, width: Option<usize>) -> String {
    let mut texts = Vec::new();
    if reports.len() > 1 {
        texts.push(audit::overview(reports, width));
    }
    for report in reports.iter().filter(|report| report.error.is_none()) {
        let mut page = Page::new(verbose, width);
        if report.output.is_some() && !verbose {
            print_briefly(&mut page, report);
        } else {
            print_in_full(&mut page, report);
        }
        texts.push(page.text);
    }
    texts.join("\n")
}

/// Prints what `fix` changed, what is still wrong, the verdict and the next commands.
fn print_briefly(page: &mut Page, report: &Report) {
    let all = report.findings.iter();
    let (minor, shown): (Vec<_>, Vec<_>) = all.partition(|finding| findings::is_minor(finding));
    changes::print(page, report);
    if !shown.is_empty() {
        page.blank_line();
        findings::print(page, &shown);
        page.blank_line();
    }
    if let Some(output) = &report.output {
        changes::print_output(page, report, output);
    }
    let remark = match minor.len() {
        0 => "",
        1 => "; --verbose shows the note",
        _ => "; --verbose shows the notes",
    };
    print_verdict(page, report, remark);
    if report.coverage.with_run {
        print_coverage(page, report);
    }
    if let Some(run) = &report.run {
        print_next_commands(page, run);
    }
}

/// Prints what was checked and what was not.
fn print_coverage(page: &mut Page, report: &Report) {
    for (label, text) in report.coverage_lines() {
        page.line(DIM, &format!("  {label}: {text}"), "");
    }
}

/// Prints every part of a report.
fn print_in_full(page: &mut Page, report: &Report) {
    print_heading(page, report);
    page.blank_line();
    changes::print(page, report);
    page.blank_line();
    findings::print(page, &Vec::from_iter(&report.findings));
    page.blank_line();
    contents::print(page, &report.inventory);
    if let Some(output) = &report.output {
        changes::print_output(page, report, output);
    }
    print_verdict(page, report, &what_fix_repairs(report));
    print_coverage(page, report);
    if let Some(run) = &report.run {
        print_next_commands(page, run);
    }
}

fn print_heading(page: &mut Page, report: &Report) {
    let mut identity = report.identity();
    if let Some(digest) = &report.digest {
        identity += &format!(", {digest}");
    }
    page.line(BOLD, &report.input, &format!(" ({identity})"));
}

/// Prints the verdict and the count of the findings. `remark` ends the line.
fn print_verdict(page: &mut Page, report: &Report, remark: &str) {
    let standing = report.standing();
    let mut lead = format!("verdict: {}", standing.words());
    if let Some(site) = &report.site {
        let preposition = match standing {
            Standing::Ready => "for",
            Standing::BreaksPolicy => "at",
            _ => "on",
        };
        lead += &format!(" {preposition} {site}");
    }
    if report.also_breaks_policy() {
        lead += ", and breaks its policy";
    }
    let rest = format!(" ({}){remark}", report.tally());
    page.line(standing_style(standing), &lead, &rest);
}

/// Says how many of a check's errors and warnings `fix` would repair unasked. Empty if none, and after a `fix`.
fn what_fix_repairs(report: &Report) -> String {
    let is_serious = |finding: &&Finding| finding.severity != Severity::Note;
    let serious = report.findings.iter().filter(is_serious);
    let total = serious.clone().count();
    let repaired = serious.filter(|finding| finding.has_safe_fix()).count();
    if repaired == 0 || report.output.is_some() {
        String::new()
    } else if repaired == total {
        "; `sifready fix` repairs every error and warning".into()
    } else {
        format!("; `sifready fix` repairs {repaired} of the {total} errors and warnings")
    }
}

fn print_next_commands(page: &mut Page, run: &RunCommand) {
    page.line(BOLD, "next:", "");
    for line in run.lines() {
        match line {
            NextLine::Command(command) => page.command("  ", command),
            NextLine::Comment(text) => {
                page.indented_line(DIM, &format!("  # {text}"), "", "  #   ")
            }
        }
    }
}
