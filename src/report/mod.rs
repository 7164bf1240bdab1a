//! The result of a job, and its four formats. `docs/report.schema.json` describes the JSON.

mod html;
pub mod inventory;
mod sarif;
mod terminal;

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::analysis::Context;
use crate::analysis::secrets::{self, Mask};
use crate::error::{Doing, Result};
use crate::finding::{Finding, Severity};
use crate::image::config::each_string;
use crate::options::OutputFormat;
use crate::text::{count, shorten};
use inventory::Inventory;

const SCHEMA_VERSION: u32 = 1;
/// A value can be 100 kB long. Cutting comes after masking, or part of a secret could be left.
const LONGEST_TEXT: usize = 2000;

/// What was found in one input and, after `fix`, what was done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The input as it was given.
    pub input: String,
    /// What it turned out to be, such as `docker-archive` or `sif`.
    pub form: Option<String>,
    /// The image's name, if it has one.
    pub image: Option<String>,
    /// Such as `linux/amd64`.
    pub platform: Option<String>,
    /// The digest of the manifest, or of the config where there is no manifest.
    pub digest: Option<String>,
    /// The site that it was judged for.
    pub site: Option<String>,
    /// The findings in a word.
    pub verdict: Verdict,
    /// The gravest first. After `fix`, those that remain.
    pub findings: Vec<Finding>,
    /// The C library, Pythons and binary packages.
    pub inventory: Inventory,
    /// The repairs that `fix` made.
    pub changes: Vec<Change>,
    /// What `fix` wrote.
    pub output: Option<Output>,
    /// What to type next.
    pub run: Option<RunCommand>,
    /// Why the input could not be checked. The library returns an `Error` instead.
    pub error: Option<String>,
}

/// The findings in a word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// No error and no warning.
    Ready,
    /// Warnings, and no error.
    AtRisk,
    /// At least one error.
    WillFail,
    /// The input could not be read.
    #[default]
    NotChecked,
}

/// One repair that was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The rule that called for it. Nothing for an edit that the user asked for.
    pub rule: Option<String>,
    /// What was done.
    pub description: String,
}

/// What `fix` wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// Where it is.
    pub path: String,
    /// What it is.
    pub format: OutputFormat,
    /// False after a dry run.
    pub written: bool,
    /// What this format could not do, and other things to know about it.
    pub notes: Vec<String>,
}

/// The commands that lead from here to a running container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunCommand {
    /// Shell commands, in order. The last one runs the image.
    pub commands: Vec<String>,
    /// The reason for each flag, and the site's own advice.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Text { verbose: bool },
    Json,
    Sarif,
    Html,
}

impl Report {
    pub(crate) fn new(context: &Context, input: &str, mut findings: Vec<Finding>) -> Self {
        let source = &context.subject.source;
        findings.sort_by_key(|finding| Reverse(finding.severity));
        let verdict = match findings.first().map(|finding| finding.severity) {
            Some(Severity::Error) => Verdict::WillFail,
            Some(Severity::Warning) => Verdict::AtRisk,
            _ => Verdict::Ready,
        };
        let mut platform = source.config.platform();
        platform.architecture = context.subject.architecture().map_or(platform.architecture, |known| known.oci.into());
        Self {
            input: input.into(),
            form: Some(source.form.name().into()),
            image: source.name.clone(),
            platform: (!platform.architecture.is_empty()).then(|| platform.to_string()),
            digest: source.digest.as_ref().map(ToString::to_string),
            site: context.site.name.clone(),
            verdict,
            findings,
            inventory: Inventory::of(context),
            ..Self::default()
        }
    }

    pub(crate) fn failed(input: &str, error: &crate::Error) -> Self {
        let masked = |text: &str| shorten(&secrets::mask(text), LONGEST_TEXT);
        Self { input: masked(input), error: Some(masked(&error.to_string())), ..Self::default() }
    }

    /// Goes through the serialised form, so that no field can be forgotten.
    pub(crate) fn masked(self, mask: &Mask) -> Result<Self> {
        let mut document = serde_json::to_value(&self).doing(|| "the report cannot be masked")?;
        each_string(&mut document, &[], &mut |keys, text| {
            if !matches!(keys.last(), Some(&("rule" | "severity" | "verdict" | "format" | "form"))) {
                *text = shorten(&mask.apply(text), LONGEST_TEXT);
            }
        });
        serde_json::from_value(document).doing(|| "the report cannot be masked")
    }

    /// The gravest severity among the findings.
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }

    /// "1 error, 2 notes".
    fn tally(&self) -> String {
        let of = |severity: Severity| {
            (severity, self.findings.iter().filter(|finding| finding.severity == severity).count())
        };
        let present =
            [Severity::Error, Severity::Warning, Severity::Note].map(of).into_iter().filter(|(_, number)| *number > 0);
        let words: Vec<String> = present.map(|(severity, number)| count(number, &severity.to_string())).collect();
        if words.is_empty() { "no findings".into() } else { words.join(", ") }
    }

    /// Form, name and platform.
    fn identity(&self) -> String {
        [&self.form, &self.image, &self.platform].into_iter().flatten().cloned().collect::<Vec<_>>().join(", ")
    }
}

impl Verdict {
    fn words(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::AtRisk => "may fail",
            Self::WillFail => "will fail",
            Self::NotChecked => "not checked",
        }
    }
}

/// The lines under a finding's message, each with its label.
fn explanation(finding: &Finding) -> Vec<(&'static str, String)> {
    let fix = finding.fix.as_ref().map(|fix| match fix.safe {
        true => format!("{} (safe)", fix.description),
        false => format!("{} (with --apply {})", fix.description, finding.rule),
    });
    let labelled = [
        ("effect", &finding.effect),
        ("affects", &finding.runtimes),
        ("from", &finding.origin),
        ("fix", &fix),
        ("advice", &finding.advice),
        ("waived", &finding.waiver),
    ];
    let details = finding.details.iter().map(|detail| ("", detail.clone()));
    details.chain(labelled.into_iter().filter_map(|(label, text)| Some((label, text.clone()?)))).collect()
}

pub(crate) use terminal::summary;

/// Text holds colour codes; the stream that it is printed to strips them where they are not wanted.
pub(crate) fn render(reports: &[Report], format: Format) -> String {
    match format {
        Format::Text { verbose } => reports
            .iter()
            .filter(|report| report.error.is_none())
            .map(|report| terminal::render(report, verbose))
            .collect::<Vec<_>>()
            .join("\n"),
        Format::Json => json_text(&serde_json::json!({"schema_version": SCHEMA_VERSION, "reports": reports})),
        Format::Sarif => json_text(&sarif::document(reports)),
        Format::Html => html::render(reports),
    }
}

/// JSON escapes only ASCII controls, and a terminal also obeys the ones above them.
fn json_text(document: &serde_json::Value) -> String {
    let escape = |c: char| if ('\u{7f}'..='\u{9f}').contains(&c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    format!("{document:#}\n").chars().map(escape).collect()
}
