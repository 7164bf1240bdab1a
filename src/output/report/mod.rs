//! The four formats of a report.

mod html;
mod sarif;
mod standing;
mod terminal;
mod wording;

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::model::finding::RulePage;
use crate::model::report::Report;

pub use terminal::{fitted, summary};

const SCHEMA_VERSION: u32 = 1;
const DELETE_AND_C1_CONTROLS: RangeInclusive<char> = '\u{7f}'..='\u{9f}';

/// What `--format` chooses.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Without a `width`, no line is broken.
    Text {
        verbose: bool,
        width: Option<usize>,
    },
    Json,
    Sarif,
    Html,
}

/// Writes the reports in a format. Text holds colour codes; the stream that it is printed to strips them where they are not wanted.
pub fn render(reports: &[Report], format: Format, rules: &[RulePage]) -> String {
    match format {
        Format::Text { verbose, width } => terminal::render(reports, verbose, width),
        Format::Json => json_text(&json!({"schema_version": SCHEMA_VERSION, "reports": reports})),
        Format::Sarif => json_text(&sarif::document(reports, rules)),
        Format::Html => html::render(reports, rules),
    }
}

/// JSON escapes only ASCII controls, and a terminal also obeys the ones above them.
fn json_text(document: &Value) -> String {
    let mut text = String::new();
    for character in format!("{document:#}\n").chars() {
        if DELETE_AND_C1_CONTROLS.contains(&character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}
