//! The table of inputs against the rules that found something.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::text::{badges, filter_classes, prose};
use crate::common::text::printable;
use crate::model::finding::{Finding, RulePage};
use crate::model::report::Report;
use crate::output::report::standing::Grade;

/// Makes the table, with the most severe rule on the left, and the key to its letters.
pub fn matrix(reports: &[Report], rules: &[RulePage]) -> Markup {
    let columns = rules_by_grade(reports);
    let has_owners = reports.iter().any(|report| report.owner.is_some());
    html! {
        div.wide {
            table.matrix {
                tr {
                    th { "Image" }
                    @if has_owners { th { "Owner" } }
                    th { "Verdict" }
                    @for rule in &columns {
                        th.rule title=(printable(rule)) { span { (prose(column_name(rules, rule))) } }
                    }
                }
                @for (index, report) in reports.iter().enumerate() {
                    tr class=(filter_classes(report)) {
                        td { a href={ "#input-" (index) } { (printable(&report.input)) } }
                        @if has_owners { td { (printable(report.owner.as_deref().unwrap_or_default())) } }
                        td { (badges(report)) }
                        @for rule in &columns {
                            (cell(report, rule))
                        }
                    }
                }
            }
        }
        p.quiet {
            @for (grade, meaning) in KEY {
                span class={ "badge " (grade.name()) } { (letter(grade)) } " " (meaning) ". "
            }
            "A cell shows a rule's gravest findings, and counts them if there are several."
        }
    }
}

const KEY: [(Grade, &str); 4] = [
    (Grade::Error, "error: it will fail"),
    (Grade::Policy, "against the site's policy"),
    (Grade::Warning, "warning: it may fail"),
    (Grade::Note, "note"),
];

/// Lists the ids of the rules that found something, by their gravest finding and then by name.
fn rules_by_grade(reports: &[Report]) -> Vec<&str> {
    let mut worst: BTreeMap<&str, Grade> = BTreeMap::new();
    for finding in reports.iter().flat_map(|report| &report.findings) {
        let so_far = worst.entry(&finding.rule).or_insert(finding.grade());
        *so_far = finding.grade().max(*so_far);
    }
    let mut ids: Vec<&str> = worst.keys().copied().collect();
    ids.sort_by_key(|id| Reverse(worst[id]));
    ids
}

/// Returns the rule's summary, or else its id: a batch's stored report may name a rule that is unknown here.
fn column_name<'a>(rules: &[RulePage], id: &'a str) -> &'a str {
    let rule = rules.iter().find(|rule| rule.id == id);
    rule.map_or(id, |rule| rule.summary)
}

/// Shows the gravest grade among a rule's findings, with the number of findings that have it.
fn cell(report: &Report, rule: &str) -> Markup {
    let mut findings: Vec<&Finding> = report
        .findings
        .iter()
        .filter(|found| found.rule == rule)
        .collect();
    let Some(grade) = findings.iter().map(|finding| finding.grade()).max() else {
        return html! { td {} };
    };
    findings.retain(|finding| finding.grade() == grade);
    html! {
        td class={ "hit " (grade.name()) } title=(printable(&findings[0].message)) {
            (letter(grade))
            @if findings.len() > 1 { (findings.len()) }
        }
    }
}

/// A letter stands beside each colour, for print and for readers who do not see the colour.
fn letter(grade: Grade) -> &'static str {
    match grade {
        Grade::Error => "E",
        Grade::Policy => "P",
        Grade::Warning => "W",
        Grade::Note => "N",
    }
}
