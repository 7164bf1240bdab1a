//! The summary of many inputs, in a terminal.

use super::page::{BOLD, Page, standing_style};
use crate::common::text::count;
use crate::model::report::Report;
use crate::output::report::standing::Standing;
use crate::output::report::wording::{audit_dates, audit_title};

const VERDICT_WIDTH: usize = 14;

/// Writes the totals, and then a line for each input, the worst first.
pub fn overview(reports: &[Report], width: Option<usize>) -> String {
    let mut page = Page::new(false, width);
    let mut lead = audit_title(reports);
    if let Some(dates) = audit_dates(reports) {
        lead += &format!(", {dates}");
    }
    let inputs = count(reports.len(), "input");
    page.line(
        BOLD,
        &lead,
        &format!(" ({inputs}): {}", Standing::tally(reports)),
    );

    let mut worst_first: Vec<&Report> = reports.iter().collect();
    worst_first.sort_by_cached_key(|report| report.standing());
    for report in worst_first {
        page.text += &summary(report, "", width);
    }
    page.text
}

/// Writes one line for an input of an audit or a batch. `remark` ends it.
pub fn summary(report: &Report, remark: &str, width: Option<usize>) -> String {
    let input = &report.input;
    let output = match &report.output {
        Some(output) => format!(" -> {}", output.path),
        None => String::new(),
    };
    let outcome = match &report.error {
        Some(error) => error.trim_start_matches(&format!("{input}: ")).to_owned(),
        None => report.tally(),
    };
    let standing = report.standing();
    let mut page = Page::new(false, width);
    page.indented_line(
        standing_style(standing),
        &format!("{:VERDICT_WIDTH$}", standing.words()),
        &format!("{input}{output}: {outcome}{remark}"),
        &" ".repeat(VERDICT_WIDTH),
    );
    page.text
}
