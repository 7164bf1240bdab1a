//! Reports for people. Errors and warnings are shown in full; a note takes one line unless more is asked for.

use anstyle::{AnsiColor, Style};

use super::wording::explanation;
use crate::common::text::{count, list, printable, shorten};
use crate::model::finding::{Finding, Severity};
use crate::model::inventory::PackageInfo;
use crate::model::report::{Report, Verdict};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const LINE_CHARACTERS: usize = 240;
const DETAILS_SHOWN: usize = 5;
const PACKAGES_SHOWN: usize = 4;
const LIKE_NOTES_SHOWN: usize = 2;

fn colour(severity: Severity) -> Style {
    match severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Note => AnsiColor::Cyan,
    }
    .on_default()
    .bold()
}

struct Page {
    text: String,
    verbose: bool,
}

impl Page {
    /// All text goes through here, so nothing from an image reaches the terminal as a control.
    fn line(&mut self, style: Style, lead: &str, rest: &str) {
        self.text += &format!("{style}{}{style:#}{}\n", printable(lead), printable(rest));
    }

    fn brief(&mut self, style: Style, lead: &str, rest: &str) {
        self.line(
            style,
            lead,
            &if self.verbose {
                rest.to_owned()
            } else {
                shorten(rest, LINE_CHARACTERS)
            },
        );
    }

    fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// One rule's notes are folded: NVIDIA's wheels alone bring ten. A waived finding is always seen.
    fn findings(&mut self, findings: &[Finding]) {
        let is_plain_note =
            |finding: &Finding| finding.severity == Severity::Note && finding.waiver.is_none();
        for alike in
            findings.chunk_by(|a, b| a.rule == b.rule && is_plain_note(a) && is_plain_note(b))
        {
            let is_folded = !self.verbose && alike.len() > LIKE_NOTES_SHOWN + 1;
            let (shown, folded) = alike.split_at(if is_folded {
                LIKE_NOTES_SHOWN
            } else {
                alike.len()
            });
            shown.iter().for_each(|finding| self.finding(finding));
            if is_folded {
                self.line(
                    DIM,
                    &format!("  and {} more of this rule (see --verbose)", folded.len()),
                    "",
                );
            }
        }
    }

    fn finding(&mut self, finding: &Finding) {
        let (lead, is_full) = (
            format!("{}[{}]", finding.severity, finding.rule),
            self.verbose || finding.severity != Severity::Note,
        );
        let waived = finding
            .waiver
            .as_ref()
            .filter(|_| !is_full)
            .map_or(String::new(), |reason| format!(" (waived: {reason})"));
        self.brief(
            colour(finding.severity),
            &lead,
            &format!(": {}{waived}", finding.message),
        );
        if !is_full {
            return;
        }
        let mut lines = explanation(finding);
        if !self.verbose && finding.details.len() > DETAILS_SHOWN + 1 {
            lines.splice(
                DETAILS_SHOWN..finding.details.len(),
                [(
                    "",
                    format!(
                        "and {} more (see --verbose)",
                        finding.details.len() - DETAILS_SHOWN
                    ),
                )],
            );
        }
        for (label, text) in lines {
            self.brief(
                DIM,
                &format!(
                    "  {:9}",
                    if label.is_empty() {
                        String::new()
                    } else {
                        format!("{label}:")
                    }
                ),
                &text,
            );
        }
        self.gap();
    }

    fn inventory(&mut self, report: &Report) {
        let (mut overview, packages) = (report.inventory.overview(), &report.inventory.packages);
        overview.extend((!packages.is_empty()).then(|| count(packages.len(), "binary package")));
        if overview.is_empty() {
            return;
        }
        self.brief(BOLD, "inventory:", &format!(" {}", overview.join(", ")));
        let is_notable = |package: &&PackageInfo| {
            package.name.starts_with("jax") || !package.gpu_targets.is_empty()
        };
        let shown: Vec<&PackageInfo> = match self.verbose || packages.len() <= PACKAGES_SHOWN {
            true => packages.iter().collect(),
            false => packages
                .iter()
                .filter(is_notable)
                .take(PACKAGES_SHOWN)
                .collect(),
        };
        for package in shown {
            let most = if self.verbose { 99 } else { 4 };
            let parts = [
                ("needs", package.needs()),
                ("links", package.outside_libraries.clone()),
                ("has code for", package.gpu_targets.clone()),
            ];
            let parts: Vec<String> = parts
                .iter()
                .filter(|(_, items)| !items.is_empty())
                .map(|(verb, items)| format!(" {verb} {}", list(items, most)))
                .collect();
            self.brief(
                Style::new(),
                &format!("  {} {}", package.name, package.version),
                &parts.join(";"),
            );
        }
    }

    fn changes(&mut self, report: &Report) {
        let Some(output) = &report.output else { return };
        for change in &report.changes {
            let lead = format!(
                "{}[{}]",
                if output.written { "fixed" } else { "would fix" },
                change.rule.as_deref().unwrap_or("requested")
            );
            self.brief(
                AnsiColor::Green.on_default().bold(),
                &lead,
                &format!(": {}", change.description),
            );
        }
        self.gap();
    }

    fn verdict(&mut self, report: &Report) {
        if let Some(output) = &report.output {
            self.line(
                BOLD,
                if output.written {
                    "wrote:"
                } else {
                    "would write:"
                },
                &format!(
                    " {} ({})",
                    output.path,
                    count(report.changes.len(), "change")
                ),
            );
            output
                .notes
                .iter()
                .for_each(|note| self.line(DIM, "  note: ", note));
        }
        let serious = || {
            report
                .findings
                .iter()
                .filter(|finding| finding.severity != Severity::Note)
        };
        let repairs = match serious()
            .filter(|finding| finding.fix.as_ref().is_some_and(|fix| fix.safe))
            .count()
        {
            _ if report.output.is_some() => String::new(),
            0 => String::new(),
            all if all == serious().count() => {
                "; `sifready fix` repairs every error and warning".into()
            }
            some => format!(
                "; `sifready fix` repairs {some} of the {} errors and warnings",
                serious().count()
            ),
        };
        let place = report.site.as_ref().map_or(String::new(), |site| {
            format!(
                " {} {site}",
                if report.verdict == Verdict::Ready {
                    "for"
                } else {
                    "on"
                }
            )
        });
        self.line(
            verdict_style(report),
            &format!("verdict: {}{place}", report.verdict.words()),
            &format!(" ({}){repairs}", report.tally()),
        );
        let Some(run) = &report.run else { return };
        self.line(BOLD, "next:", "");
        run.commands
            .iter()
            .for_each(|command| self.line(Style::new(), "  ", command));
        run.notes
            .iter()
            .for_each(|note| self.line(DIM, &format!("  # {note}"), ""));
    }
}

fn verdict_style(report: &Report) -> Style {
    match report.verdict {
        Verdict::Ready => AnsiColor::Green.on_default().bold(),
        Verdict::AtRisk => colour(Severity::Warning),
        Verdict::WillFail | Verdict::NotChecked => colour(Severity::Error),
    }
}

pub fn render(report: &Report, verbose: bool) -> String {
    let mut page = Page {
        text: String::new(),
        verbose,
    };
    page.line(BOLD, &report.input, &format!(" ({})", report.identity()));
    page.gap();
    page.changes(report);
    page.findings(&report.findings);
    page.gap();
    page.inventory(report);
    page.verdict(report);
    page.text
}

/// One line for an input, for the end of an audit or a batch.
pub fn summary(report: &Report, remark: &str) -> String {
    let mut page = Page {
        text: String::new(),
        verbose: false,
    };
    let outcome = report.error.as_ref().map_or_else(
        || report.tally(),
        |error| {
            error
                .trim_start_matches(&format!("{}: ", report.input))
                .to_owned()
        },
    );
    let output = report
        .output
        .as_ref()
        .map_or(String::new(), |output| format!(" -> {}", output.path));
    page.line(
        verdict_style(report),
        &format!("{:12}", report.verdict.words()),
        &format!("{}{output}: {outcome}{remark}", report.input),
    );
    page.text
}
