//! Findings in a terminal. Errors and warnings are shown in full; a note takes one line unless more is asked for.

use super::page::{DIM, Page, grade_style};
use crate::model::finding::{Finding, Severity};

const LABEL_WIDTH: usize = 9;

// How much is shown without `--verbose`.
const DETAILS_SHOWN: usize = 5;
const NOTES_OF_A_RULE_SHOWN: usize = 2;

/// Prints the findings. One rule's notes are folded: NVIDIA's wheels alone bring ten.
pub fn print(page: &mut Page, findings: &[&Finding]) {
    for group in findings.chunk_by(|a, b| a.rule == b.rule && is_minor(a) && is_minor(b)) {
        let (shown, folded) = page.fold(group, NOTES_OF_A_RULE_SHOWN);
        for finding in shown {
            print_one(page, finding);
        }
        if !folded.is_empty() {
            let more = format!("  and {} more of this rule (see --verbose)", folded.len());
            page.line(DIM, &more, "");
        }
    }
}

/// Whether a finding may be left for `--verbose`. A waived one is a note too, but is always seen.
pub fn is_minor(finding: &Finding) -> bool {
    finding.severity == Severity::Note && finding.waiver.is_none()
}

fn print_one(page: &mut Page, finding: &Finding) {
    let takes_one_line = finding.severity == Severity::Note && !page.verbose;
    let lead = format!("{}[{}]", finding.severity, finding.rule);
    let mut message = format!(": {}", finding.message);
    if takes_one_line && let Some(reason) = &finding.waiver {
        message += &format!(" (waived: {reason})");
    }
    page.short_line(grade_style(finding.grade()), &lead, &message);
    if !takes_one_line {
        print_explanation(page, finding);
        page.blank_line();
    }
}

fn print_explanation(page: &mut Page, finding: &Finding) {
    let (shown, folded) = page.fold(&finding.details, DETAILS_SHOWN);
    for detail in shown {
        print_fact(page, "", detail);
    }
    if !folded.is_empty() {
        print_fact(
            page,
            "",
            &format!("and {} more (see --verbose)", folded.len()),
        );
    }
    for (label, text) in finding.facts() {
        print_fact(page, &format!("{label}:"), &text);
    }
    for (label, text) in finding.what_to_do() {
        page.text_with_commands(&column(&format!("{label}:")), &text);
    }
}

fn print_fact(page: &mut Page, label: &str, text: &str) {
    let lead = column(label);
    page.indented_line(DIM, &lead, &page.shortened(text), &" ".repeat(lead.len()));
}

/// Indents and pads a label, so that the texts after the labels line up.
fn column(label: &str) -> String {
    format!("  {label:LABEL_WIDTH$}")
}
