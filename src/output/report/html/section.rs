//! Everything about one input, as a section of the page.

use maud::{Markup, html};

use super::text::{badges, filter_classes, prose};
use crate::common::text::{printable, size};
use crate::model::finding::{Finding, Severity};
use crate::model::inventory::{Inventory, PackageInfo, SizeInfo};
use crate::model::report::{Report, RunCommand};
use crate::output::report::wording::NextLine;

pub fn input_section(index: usize, report: &Report) -> Markup {
    html! {
        section id={ "input-" (index) } class=(filter_classes(report)) {
            h2 { (printable(&report.input)) (badges(report)) }
            p.quiet { (printable(&subtitle(report))) }
            @for (label, text) in report.coverage_lines() {
                p.quiet.coverage { (label) ": " (printable(&text)) }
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

/// Says what the input is and whose, or why it could not be checked.
fn subtitle(report: &Report) -> String {
    let mut parts = vec![report.identity()];
    parts.extend(
        report
            .owner
            .as_ref()
            .map(|owner| format!("owned by {owner}")),
    );
    parts.extend(report.digest.clone());
    parts.extend(report.error.clone());
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}

/// Shows a finding. A note starts closed, and anything more severe open.
fn finding_details(finding: &Finding) -> Markup {
    let open = match finding.severity {
        Severity::Note => None,
        Severity::Warning | Severity::Error => Some(""),
    };
    html! {
        details class={ "finding " (finding.grade().name()) } open=[open] {
            summary {
                b { (finding.grade().name()) " " }
                span.quiet { (printable(&finding.rule)) " " }
                (prose(&finding.message))
            }
            dl {
                @for detail in &finding.details {
                    dt {}
                    dd { (prose(detail)) }
                }
                @for (label, text) in finding.facts().into_iter().chain(finding.what_to_do()) {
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
        let cause = change.rule.as_deref().unwrap_or("as asked");
        lines.push(format!("{} ({cause})", change.description));
    }
    if let Some(output) = &report.output {
        lines.push(format!("output: {}", output.path));
        lines.extend_from_slice(&output.notes);
        lines.extend_from_slice(&output.details);
    }
    html! {
        @if !lines.is_empty() {
            h3 { "Changes" }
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
            h3 { "Contents" }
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
                    th { "Oldest glibc it runs on" }
                    th { "Libraries it does not bring" }
                    th { "GPUs it has code for" }
                }
                @for package in packages {
                    tr {
                        td { (printable(&package.name)) }
                        td { (printable(&package.version)) }
                        td title=(printable(&package.library_versions().join(", "))) {
                            (printable(package.oldest_glibc().unwrap_or_default()))
                        }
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
            @for line in run.lines() {
                @match line {
                    NextLine::Command(command) => (printable(command)),
                    NextLine::Comment(text) => { "# " (printable(text)) },
                }
                "\n"
            }
        }
    }
}
