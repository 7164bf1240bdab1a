//! One self-contained page for an audit. It has no script and loads nothing.
//!
//! `maud` escapes every value in a template. Text from a report also goes through `printable`, so that its control
//! and direction characters are shown and have no effect.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, PreEscaped, html};

use super::wording::VERDICTS;
use crate::common::text::{count, printable, size};
use crate::model::finding::{Finding, RulePage, Severity};
use crate::model::inventory::{Inventory, PackageInfo, SizeInfo};
use crate::model::report::{Report, RunCommand, Verdict};

const STYLE: &str = include_str!("page.css");
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn render(reports: &[Report], rules: &[RulePage]) -> String {
    let title = match reports.iter().find_map(|report| report.site.as_ref()) {
        Some(site) => format!("Image audit for {}", printable(site)),
        None => "Image audit".to_owned(),
    };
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
                    (count(reports.len(), "input")) ": " (verdict_tally(reports)) ". "
                    "Checked by sifready " (env!("CARGO_PKG_VERSION")) "."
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

/// "1 will fail, 2 ready".
fn verdict_tally(reports: &[Report]) -> String {
    let counts = verdict_counts(reports).into_iter();
    let phrases: Vec<String> = counts
        .map(|(words, number)| format!("{number} {words}"))
        .collect();
    phrases.join(", ")
}

/// The verdicts that occur, the worst first.
fn verdict_counts(reports: &[Report]) -> Vec<(&'static str, usize)> {
    let mut counts = Vec::new();
    for words in VERDICTS {
        let number = reports
            .iter()
            .filter(|report| report.verdict_words() == words)
            .count();
        if number > 0 {
            counts.push((words, number));
        }
    }
    counts
}

/// What every verdict on the page was judged against.
fn site_facts(reports: &[Report]) -> Markup {
    let facts = reports
        .iter()
        .map(|report| &report.target)
        .find(|facts| !facts.is_empty());
    html! {
        @if let Some(facts) = facts {
            dl.facts {
                @for (key, value) in facts {
                    div { dt { (printable(key)) } dd { (printable(value)) } }
                }
            }
        }
    }
}

/// Radio buttons, by which the style sheet hides the rows and sections of every other verdict.
fn filter(reports: &[Report]) -> Markup {
    html! {
        span.quiet { "Show: " }
        input #all type="radio" name="verdict" checked;
        label for="all" { "all" }
        @for (words, number) in verdict_counts(reports) {
            input id=(class_of(words)) type="radio" name="verdict";
            label for=(class_of(words)) { (words) " (" (number) ")" }
        }
    }
}

fn class_of(verdict_words: &str) -> String {
    format!("is-{}", verdict_words.replace(' ', "-"))
}

/// Text in which `this` is code.
fn prose(text: &str) -> Markup {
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

fn badge(report: &Report) -> Markup {
    let colour = match report.verdict {
        Verdict::Ready => "ready",
        Verdict::AtRisk => "warning",
        Verdict::WillFail | Verdict::NotChecked => "error",
    };
    html! { span class={ "badge " (colour) } { (report.verdict_words()) } }
}

/// Images against the rules that found something, the most severe on the left.
fn matrix(reports: &[Report], rules: &[RulePage]) -> Markup {
    let columns = rules_by_severity(reports);
    html! {
        div.wide {
            table.matrix {
                tr {
                    th { "Input" }
                    th { "Verdict" }
                    @for rule in &columns {
                        th.rule title=(rule_summary(rules, rule)) { span { (printable(rule)) } }
                    }
                }
                @for (index, report) in reports.iter().enumerate() {
                    tr class={ "input " (class_of(report.verdict_words())) } {
                        td { a href={ "#input-" (index) } { (printable(&report.input)) } }
                        td { (badge(report)) }
                        @for rule in &columns {
                            (matrix_cell(report, rule))
                        }
                    }
                }
            }
        }
        p.quiet { "E error, W warning, N note, with a count where there are several." }
    }
}

/// The ids of the rules that found something, by their most severe finding and then by name.
fn rules_by_severity(reports: &[Report]) -> Vec<&str> {
    let mut worst: BTreeMap<&str, Severity> = BTreeMap::new();
    for finding in reports.iter().flat_map(|report| &report.findings) {
        let so_far = worst.entry(&finding.rule).or_insert(finding.severity);
        *so_far = finding.severity.max(*so_far);
    }
    let mut ids: Vec<&str> = worst.keys().copied().collect();
    ids.sort_by_key(|id| Reverse(worst[id]));
    ids
}

/// Empty for an id that no rule has, which a batch's stored report may hold.
fn rule_summary(rules: &[RulePage], id: &str) -> &'static str {
    let rule = rules.iter().find(|rule| rule.id == id);
    rule.map_or("", |rule| rule.summary)
}

fn matrix_cell(report: &Report, rule: &str) -> Markup {
    let mut findings = report.findings.iter().filter(|found| found.rule == rule);
    let Some(first) = findings.next() else {
        return html! { td {} };
    };
    let number = 1 + findings.count();
    // A letter as well as a colour, for print and for readers who do not see the colour.
    let letter = match first.severity {
        Severity::Error => "E",
        Severity::Warning => "W",
        Severity::Note => "N",
    };
    html! {
        td class={ "hit " (first.severity) } title=(printable(&first.message)) {
            (letter)
            @if number > 1 { (number) }
        }
    }
}

fn input_section(index: usize, report: &Report) -> Markup {
    html! {
        section id={ "input-" (index) } class={ "input " (class_of(report.verdict_words())) } {
            h2 { (printable(&report.input)) " " (badge(report)) }
            p.quiet { (printable(&subtitle(report))) }
            @if let Some(coverage) = report.coverage_line() {
                p.quiet { "The verdict " (printable(&coverage)) "." }
            }
            @if !report.findings.is_empty() {
                h3 { "Findings" }
                div {
                    @for finding in &report.findings { (finding_details(finding)) }
                }
            }
            (additions(report))
            (repairs(report))
            (inventory(&report.inventory))
            @if let Some(sizes) = &report.inventory.size { (size_table(sizes)) }
            @if let Some(run) = &report.run { (run_commands(run)) }
        }
    }
}

/// What the input is, or why it could not be checked.
fn subtitle(report: &Report) -> String {
    let mut parts = vec![report.identity()];
    parts.extend(report.digest.clone());
    parts.extend(report.error.clone());
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}

/// A note starts closed, and anything more severe open.
fn finding_details(finding: &Finding) -> Markup {
    let open = match finding.severity {
        Severity::Note => None,
        Severity::Warning | Severity::Error => Some(""),
    };
    html! {
        details class={ "finding " (finding.severity) } open=[open] {
            summary {
                b { (finding.severity) " " }
                span.quiet { (printable(&finding.rule)) " " }
                (prose(&finding.message))
            }
            dl {
                @for detail in &finding.details {
                    dt {}
                    dd { (prose(detail)) }
                }
                @for (label, text) in finding.labelled_lines() {
                    dt { (label) }
                    dd { (prose(&text)) }
                }
            }
        }
    }
}

fn additions(report: &Report) -> Markup {
    html! {
        @if !report.added.is_empty() {
            h3 { "Added" }
            ul {
                @for addition in &report.added {
                    li {
                        (printable(&(addition.description() + &addition.route()))) " "
                        span.quiet { (printable(&addition.digest)) }
                    }
                }
            }
        }
    }
}

fn repairs(report: &Report) -> Markup {
    let mut lines = Vec::new();
    for change in &report.changes {
        lines.push(format!("{} ({})", change.description, change.cause()));
    }
    if let Some(output) = &report.output {
        lines.push(format!("output: {}", output.path));
        lines.extend_from_slice(&output.notes);
    }
    html! {
        @if !lines.is_empty() {
            h3 { "Repairs made" }
            ul {
                @for line in &lines { li { (prose(line)) } }
            }
        }
    }
}

fn inventory(inventory: &Inventory) -> Markup {
    let overview = inventory.overview().join(", ");
    let has_packages = !inventory.packages.is_empty();
    html! {
        @if !overview.is_empty() || has_packages {
            h3 { "Inventory" }
            div {
                @if !overview.is_empty() { p { (printable(&overview)) } }
                @if has_packages { (package_table(&inventory.packages)) }
            }
        }
    }
}

fn size_table(sizes: &SizeInfo) -> Markup {
    html! {
        h3 { "Size" }
        div.wide {
            table {
                tr { th { "All files, before compression" } th { (size(sizes.bytes)) } }
                @for part in &sizes.largest {
                    tr { td { (printable(&part.title())) } td { (size(part.bytes)) } }
                }
            }
        }
    }
}

fn package_table(packages: &[PackageInfo]) -> Markup {
    html! {
        div.wide {
            table {
                tr {
                    th { "Package" }
                    th { "Version" }
                    th { "Earns" }
                    th { "Needs" }
                    th { "Outside libraries" }
                    th { "GPU code" }
                }
                @for package in packages {
                    tr {
                        td { (printable(&package.name)) }
                        td { (printable(&package.version)) }
                        td { (printable(package.earned_tag.as_deref().unwrap_or_default())) }
                        td { (printable(&package.needs().join(", "))) }
                        td { (printable(&package.outside_libraries.join(", "))) }
                        td { (printable(&package.gpu_targets.join(", "))) }
                    }
                }
            }
        }
    }
}

fn run_commands(run: &RunCommand) -> Markup {
    html! {
        h3 { "To run it" }
        pre {
            @for command in &run.commands { (printable(command)) "\n" }
            @for note in &run.notes { "# " (printable(note)) "\n" }
            @if let Some(test) = &run.test { "# " (RunCommand::TEST_LEAD) "\n" (printable(test)) "\n" }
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
            "site": text, "error": text,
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
            "output": {"path": text, "format": "sif", "written": true, "notes": [text]},
            "run": {"commands": [text], "notes": [text]},
        });
        let page = render(&[serde_json::from_value(report).unwrap()], &[]);
        let escaped = r"&quot;&gt;&lt;img src=x&gt;\u{1b}\u{202e}";
        assert!(page.contains(escaped));
        assert_eq!(page.matches("img").count(), page.matches(escaped).count());
    }
}
