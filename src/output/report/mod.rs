//! The four formats of a report.

mod html;
mod sarif;
mod terminal;
mod wording;

use crate::model::finding::RulePage;
use crate::model::report::Report;

pub use terminal::summary;

const SCHEMA_VERSION: u32 = 1;

/// What `--format` chooses.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text { verbose: bool },
    Json,
    Sarif,
    Html,
}

/// Text holds colour codes; the stream that it is printed to strips them where they are not wanted.
pub fn render(reports: &[Report], format: Format, rules: &[RulePage]) -> String {
    match format {
        Format::Text { verbose } => reports
            .iter()
            .filter(|report| report.error.is_none())
            .map(|report| terminal::render(report, verbose))
            .collect::<Vec<_>>()
            .join("\n"),
        Format::Json => {
            json_text(&serde_json::json!({"schema_version": SCHEMA_VERSION, "reports": reports}))
        }
        Format::Sarif => json_text(&sarif::document(reports, rules)),
        Format::Html => html::render(reports, rules),
    }
}

/// JSON escapes only ASCII controls, and a terminal also obeys the ones above them.
fn json_text(document: &serde_json::Value) -> String {
    let escape = |c: char| {
        if ('\u{7f}'..='\u{9f}').contains(&c) {
            format!("\\u{:04x}", c as u32)
        } else {
            c.into()
        }
    };
    format!("{document:#}\n").chars().map(escape).collect()
}
