//! Reports for people. Errors and warnings are shown in full; a note takes one line unless more is asked for.

use anstyle::{AnsiColor, Style};
use indexmap::IndexMap;

use super::wrapping::{self, LEAST_WIDTH};
use crate::common::limits::MIB;
use crate::common::text::{count, list, printable, shorten, size};
use crate::model::addition::Addition;
use crate::model::finding::{Finding, Severity};
use crate::model::inventory::{Inventory, PackageInfo, SizeInfo};
use crate::model::output::Output;
use crate::model::report::{Change, Report, RunCommand, Verdict};

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const CYAN: Style = AnsiColor::Cyan.on_default().bold();
const GREEN: Style = AnsiColor::Green.on_default().bold();

const LABEL_WIDTH: usize = 9;
const VERDICT_WIDTH: usize = 14;
/// How much further in than its first line a broken line goes on.
const HANGING_INDENT: usize = 4;

// How much is shown without `--verbose`.
const LINE_CHARACTERS: usize = 240;
const DETAILS_SHOWN: usize = 5;
const NOTES_OF_A_RULE_SHOWN: usize = 2;
const PACKAGES_SHOWN: usize = 4;
const LIST_ITEMS_SHOWN: usize = 4;
const LARGE_PARTS_SHOWN: usize = 1;
const SMALLEST_SIZE_SHOWN: u64 = MIB;

/// Even `--verbose` cuts a package's lists somewhere.
const LIST_ITEMS_SHOWN_IF_VERBOSE: usize = 99;

pub fn render(report: &Report, verbose: bool, width: Option<usize>) -> String {
    let mut page = Page::new(verbose, width);
    let mut identity = report.identity();
    if let Some(digest) = &report.digest {
        identity += &format!(", {digest}");
    }
    page.line(BOLD, &report.input, &format!(" ({identity})"));
    page.blank_line();
    page.additions(report);
    if let Some(output) = &report.output {
        page.changes(&report.changes, output);
    }
    page.blank_line();
    page.findings(&report.findings);
    page.blank_line();
    page.inventory(&report.inventory);
    if let Some(sizes) = &report.inventory.size {
        page.sizes(sizes);
    }
    if let Some(output) = &report.output {
        page.output(output, &report.changes);
    }
    page.verdict(report);
    if let Some(run) = &report.run {
        page.next_commands(run);
    }
    page.text
}

/// One line for an input, for the end of an audit or a batch.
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
    let verdict = format!("{:VERDICT_WIDTH$}", report.verdict_words());
    let rest = format!("{input}{output}: {outcome}{remark}");
    let mut page = Page::new(false, width);
    page.indented_line(
        verdict_style(report.verdict),
        &verdict,
        &rest,
        &" ".repeat(VERDICT_WIDTH),
    );
    page.text
}

/// The text of one report so far, how much the reader asked for, and how wide the terminal is.
struct Page {
    text: String,
    verbose: bool,
    width: Option<usize>,
}

impl Page {
    fn new(verbose: bool, width: Option<usize>) -> Self {
        Self {
            text: String::new(),
            verbose,
            width: width.filter(|&width| width >= LEAST_WIDTH),
        }
    }

    fn line(&mut self, style: Style, lead: &str, rest: &str) {
        let depth = lead.len() - lead.trim_start().len();
        self.indented_line(style, lead, rest, &" ".repeat(depth.max(HANGING_INDENT)));
    }

    /// Only the `lead` gets the style. Where the line is too wide, it goes on after `indent`.
    /// Text goes through here or `command`, so nothing from an image reaches the terminal as a control.
    fn indented_line(&mut self, style: Style, lead: &str, rest: &str, indent: &str) {
        let mut line = format!("{style}{}{style:#}{}", printable(lead), printable(rest));
        if let Some(width) = self.width {
            line = wrapping::prose(&line, indent, width).join("\n");
        }
        self.text += &line;
        self.text.push('\n');
    }

    fn command(&mut self, command: &str) {
        let mut line = format!("  {}", printable(command));
        if let Some(width) = self.width {
            line = wrapping::command(&line, width).join("\n");
        }
        self.text += &line;
        self.text.push('\n');
    }

    fn shortened(&self, text: &str) -> String {
        if self.verbose {
            text.into()
        } else {
            shorten(text, LINE_CHARACTERS)
        }
    }

    /// A line that only `--verbose` shows at any length.
    fn short_line(&mut self, style: Style, lead: &str, rest: &str) {
        self.line(style, lead, &self.shortened(rest));
    }

    /// Never two in a row.
    fn blank_line(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Splits items into those to show and those only to count. A count of one would take as much room as the item.
    fn fold<'a, T>(&self, items: &'a [T], shown: usize) -> (&'a [T], &'a [T]) {
        if self.verbose || items.len() <= shown + 1 {
            (items, &[])
        } else {
            items.split_at(shown)
        }
    }

    /// Prints the additions. The new packages that came the same way share one line.
    fn additions(&mut self, report: &Report) {
        let is_written = report.output.as_ref().is_some_and(|output| output.written);
        let lead = if is_written { "added:" } else { "would add:" };
        let mut new_packages: IndexMap<String, Vec<String>> = IndexMap::new();
        for addition in &report.added {
            let mut text = format!(" {}{}", addition.description(), addition.route());
            if self.verbose {
                text += &format!(" ({})", addition.digest);
            } else if is_new_package(addition) {
                new_packages
                    .entry(addition.route())
                    .or_default()
                    .push(addition.title());
                continue;
            }
            self.line(GREEN, lead, &text);
        }
        for (route, titles) in new_packages {
            self.line(GREEN, lead, &format!(" {}{route}", titles.join(" ")));
        }
    }

    fn changes(&mut self, changes: &[Change], output: &Output) {
        let verb = if output.written { "fixed" } else { "would fix" };
        for change in changes {
            let lead = format!("{verb}[{}]", change.cause());
            self.short_line(GREEN, &lead, &format!(": {}", change.description));
        }
    }

    /// One rule's notes are folded: NVIDIA's wheels alone bring ten.
    fn findings(&mut self, findings: &[Finding]) {
        for group in findings.chunk_by(|a, b| a.rule == b.rule && may_fold(a) && may_fold(b)) {
            let (shown, folded) = self.fold(group, NOTES_OF_A_RULE_SHOWN);
            for finding in shown {
                self.finding(finding);
            }
            if !folded.is_empty() {
                let more = format!("  and {} more of this rule (see --verbose)", folded.len());
                self.line(DIM, &more, "");
            }
        }
    }

    fn finding(&mut self, finding: &Finding) {
        let takes_one_line = finding.severity == Severity::Note && !self.verbose;
        let lead = format!("{}[{}]", finding.severity, finding.rule);
        let mut message = format!(": {}", finding.message);
        if takes_one_line && let Some(reason) = &finding.waiver {
            message += &format!(" (waived: {reason})");
        }
        self.short_line(severity_style(finding.severity), &lead, &message);
        if !takes_one_line {
            self.explanation(finding);
            self.blank_line();
        }
    }

    fn explanation(&mut self, finding: &Finding) {
        let (shown, folded) = self.fold(&finding.details, DETAILS_SHOWN);
        for detail in shown {
            self.explanation_line("", detail);
        }
        if !folded.is_empty() {
            self.explanation_line("", &format!("and {} more (see --verbose)", folded.len()));
        }
        for (label, text) in finding.labelled_lines() {
            self.explanation_line(&format!("{label}:"), &text);
        }
    }

    fn explanation_line(&mut self, label: &str, text: &str) {
        let lead = format!("  {label:LABEL_WIDTH$}");
        self.indented_line(DIM, &lead, &self.shortened(text), &" ".repeat(lead.len()));
    }

    fn inventory(&mut self, inventory: &Inventory) {
        let packages = &inventory.packages;
        let mut overview = inventory.overview();
        if !packages.is_empty() {
            overview.push(count(packages.len(), "binary package"));
        }
        if overview.is_empty() {
            return;
        }
        self.short_line(BOLD, "inventory:", &format!(" {}", overview.join(", ")));

        let mut shown: Vec<&PackageInfo> = packages.iter().collect();
        if !self.verbose && shown.len() > PACKAGES_SHOWN {
            shown.retain(|package| is_notable(package));
            shown.truncate(PACKAGES_SHOWN);
        }
        for package in shown {
            self.package(package);
        }
    }

    fn sizes(&mut self, sizes: &SizeInfo) {
        if sizes.bytes < SMALLEST_SIZE_SHOWN && !self.verbose {
            return;
        }
        self.line(
            BOLD,
            "size:",
            &format!(" {} before compression", size(sizes.bytes)),
        );
        let (shown, _) = self.fold(&sizes.largest, LARGE_PARTS_SHOWN);
        for part in shown {
            self.short_line(
                PLAIN,
                &format!("  {:>10}  ", size(part.bytes)),
                &part.title(),
            );
        }
    }

    fn package(&mut self, package: &PackageInfo) {
        let most = if self.verbose {
            LIST_ITEMS_SHOWN_IF_VERBOSE
        } else {
            LIST_ITEMS_SHOWN
        };
        let lists = [
            ("needs", &package.needs()),
            ("links", &package.outside_libraries),
            ("has code for", &package.gpu_targets),
        ];
        let mut clauses = Vec::new();
        for (verb, items) in lists {
            if !items.is_empty() {
                clauses.push(format!(" {verb} {}", list(items, most)));
            }
        }
        let lead = format!("  {} {}", package.name, package.version);
        self.short_line(PLAIN, &lead, &clauses.join(";"));
    }

    fn output(&mut self, output: &Output, changes: &[Change]) {
        let lead = if output.written {
            "wrote:"
        } else {
            "would write:"
        };
        let changes = count(changes.len(), "change");
        self.line(BOLD, lead, &format!(" {} ({changes})", output.path));
        for note in &output.notes {
            self.line(DIM, "  note: ", note);
        }
    }

    fn verdict(&mut self, report: &Report) {
        let mut lead = format!("verdict: {}", report.verdict_words());
        if let Some(site) = &report.site {
            let preposition = match report.verdict {
                Verdict::Ready => "for",
                _ if report.only_breaks_policy() => "at",
                _ => "on",
            };
            lead += &format!(" {preposition} {site}");
        }
        let mut rest = format!(" ({})", report.tally());
        if report.output.is_none()
            && let Some(repaired) = what_fix_repairs(&report.findings)
        {
            rest += &format!("; `sifready fix` repairs {repaired}");
        }
        self.line(verdict_style(report.verdict), &lead, &rest);
        if let Some(coverage) = report.coverage_line() {
            self.line(DIM, &format!("  {coverage}"), "");
        }
    }

    fn next_commands(&mut self, run: &RunCommand) {
        self.line(BOLD, "next:", "");
        for command in &run.commands {
            self.command(command);
        }
        for note in &run.notes {
            self.comment(note);
        }
        if let Some(test) = &run.test {
            self.comment(RunCommand::TEST_LEAD);
            self.command(test);
        }
    }

    fn comment(&mut self, text: &str) {
        self.indented_line(DIM, &format!("  # {text}"), "", "  #   ");
    }
}

fn is_new_package(addition: &Addition) -> bool {
    addition.name.is_some() && addition.replaces.is_none()
}

/// A waived finding is a note too, but is always seen.
fn may_fold(finding: &Finding) -> bool {
    finding.severity == Severity::Note && finding.waiver.is_none()
}

/// Worth a line even where there are too many packages to show.
fn is_notable(package: &PackageInfo) -> bool {
    package.name.starts_with("jax") || !package.gpu_targets.is_empty()
}

/// How many of the errors and warnings have a safe repair, if any has.
fn what_fix_repairs(findings: &[Finding]) -> Option<String> {
    let serious = findings
        .iter()
        .filter(|finding| finding.severity != Severity::Note);
    let total = serious.clone().count();
    let repaired = serious.filter(|finding| finding.has_safe_fix()).count();
    if repaired == 0 {
        None
    } else if repaired == total {
        Some("every error and warning".into())
    } else {
        Some(format!("{repaired} of the {total} errors and warnings"))
    }
}

fn severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Error => RED,
        Severity::Warning => YELLOW,
        Severity::Note => CYAN,
    }
}

fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Ready => GREEN,
        Verdict::AtRisk => YELLOW,
        Verdict::WillFail | Verdict::NotChecked => RED,
    }
}
