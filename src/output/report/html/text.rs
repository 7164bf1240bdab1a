//! The small pieces that the overview and the sections share.

use maud::{Markup, html};

use crate::common::text::printable;
use crate::model::report::Report;
use crate::output::report::standing::Standing;

/// Marks up a text in which `this` is code.
pub fn prose(text: &str) -> Markup {
    let text = printable(text);
    let backticks_pair_up = text.matches('`').count().is_multiple_of(2);
    if !backticks_pair_up {
        return html! { (text) };
    }
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 {
                code { (part) }
            } @else {
                (part)
            }
        }
    }
}

/// Shows each of an input's standings in its colour.
pub fn badges(report: &Report) -> Markup {
    html! {
        @for standing in report.standings() {
            " " span class={ "badge " (colour_of(standing)) } { (standing.words()) }
        }
    }
}

/// Names the class that has a standing's colours.
fn colour_of(standing: Standing) -> &'static str {
    match standing {
        Standing::WillFail => "error",
        Standing::MayFail => "warning",
        Standing::BreaksPolicy => "policy",
        Standing::NotChecked => "unknown",
        Standing::Ready => "ready",
    }
}

/// Names the filter's button for a standing, which is also the class of what that button shows.
pub fn filter_name(standing: Standing) -> String {
    format!("is-{}", standing.words().replace(' ', "-"))
}

/// Lists the classes by which the filter shows or hides an input's row and section.
pub fn filter_classes(report: &Report) -> String {
    let names: Vec<String> = report.standings().into_iter().map(filter_name).collect();
    format!("input {}", names.join(" "))
}
