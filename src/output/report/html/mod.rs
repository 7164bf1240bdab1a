//! One self-contained page for an audit. It has no script and loads nothing.
//!
//! `maud` escapes every value in a template. Text from a report also goes through `printable`, so that its control
//! and direction characters are shown and have no effect.

mod matrix;
mod section;
mod text;

use maud::{Markup, PreEscaped, html};

use self::matrix::matrix;
use self::section::input_section;
use self::text::filter_name;
use super::standing::Standing;
use super::wording::{audit_dates, audit_title};
use crate::common::text::{count, printable};
use crate::model::finding::RulePage;
use crate::model::report::Report;

const STYLE: &str = include_str!("page.css");
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn render(reports: &[Report], rules: &[RulePage]) -> String {
    let title = printable(&audit_title(reports));
    let page = html! {
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                p {
                    (count(reports.len(), "input")) ": " (Standing::tally(reports)) ". "
                    "Checked by sifready " (env!("CARGO_PKG_VERSION"))
                    @if let Some(dates) = audit_dates(reports) { ", " (printable(&dates)) }
                    "."
                }
                (site_facts(reports))
                (filter(reports))
                (matrix(reports, rules))
                @for (index, report) in reports.iter().enumerate() {
                    (input_section(index, report))
                }
            }
        }
    };
    format!("<!doctype html>\n{}\n", page.into_string())
}

/// Lists what every verdict on the page was judged against.
fn site_facts(reports: &[Report]) -> Markup {
    let facts = reports
        .iter()
        .map(|report| &report.target)
        .find(|facts| !facts.is_empty());
    html! {
        @if let Some(facts) = facts {
            dl.facts {
                @for (key, value) in facts {
                    div { dt { (printable(fact_name(key))) } dd { (printable(value)) } }
                }
            }
        }
    }
}

/// Says in words what a key of a profile stands for. Most keys are such words already.
fn fact_name(key: &str) -> &str {
    match key {
        "cpu" => "CPUs",
        "gpus" => "GPUs",
        "driver" => "GPU driver",
        "mpi" => "MPI",
        "srun_mpi" => "srun's MPI plugins",
        "binds" => "folders in every container",
        "fakeroot" => "--fakeroot works",
        "build" => "way of building",
        other => other,
    }
}

/// Makes the radio buttons, by which the style sheet hides the rows and sections of every other verdict.
fn filter(reports: &[Report]) -> Markup {
    html! {
        span.quiet { "Show: " }
        input #all type="radio" name="verdict" checked;
        label for="all" { "all" }
        @for (standing, number) in Standing::counts(reports) {
            input id=(filter_name(standing)) type="radio" name="verdict";
            label for=(filter_name(standing)) { (standing.words()) " (" (number) ")" }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_text_of_a_report_stays_text() {
        let text = "\"><img src=x>\u{1b}\u{202e}";
        let code = format!("`{text}`");
        let report = json!({
            "input": text, "form": text, "image": text, "platform": text, "digest": text,
            "site": text, "error": text, "owner": text, "checked_on": text,
            "target": {text: text}, "coverage": {"covered": [text], "not_covered": [text]},
            "findings": [{
                "rule": text, "severity": "error", "message": text, "subject": text,
                "details": [text, code], "effect": text, "runtimes": text, "origin": text,
                "fix": {"description": text, "safe": false}, "advice": text, "waiver": text,
            }],
            "inventory": {
                "libc": text, "pythons": [{"path": text, "version": text}], "gpu_toolkits": [text],
                "size": {"largest": [{"path": text}]},
                "packages": [{
                    "name": text, "version": text, "earned_tag": text,
                    "highest_versions": {text: text}, "outside_libraries": [text],
                    "gpu_targets": [text],
                }],
            },
            "added": [{"kind": "file", "source": text, "path": text, "digest": text}],
            "changes": [{"rule": text, "description": text}],
            "output": {"path": text, "format": "sif", "written": true, "notes": [text], "details": [text]},
            "run": {"commands": [text], "notes": [text], "test": text},
        });
        let page = render(&[serde_json::from_value(report).unwrap()], &[]);
        let escaped = r"&quot;&gt;&lt;img src=x&gt;\u{1b}\u{202e}";
        assert!(page.contains(escaped));
        assert_eq!(page.matches("img").count(), page.matches(escaped).count());
    }
}
