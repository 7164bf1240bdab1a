//! The result of a job. `docs/report.schema.json` describes the JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::addition::Addition;
use super::finding::{Finding, Severity};
use super::inventory::Inventory;
use super::output::Output;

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
    /// The digest of a SIF's or flat tar's file, else of the manifest, or of the config where there is no manifest.
    pub digest: Option<String>,
    /// The size of a SIF's file, or of the layers as they are stored.
    pub stored_bytes: Option<u64>,
    /// What a SIF's or sandbox's labels say built it, such as `apptainer-1.4.5`.
    pub built_by: Option<String>,
    /// Whether a SIF holds a signature, which is not verified. `None` for any other form.
    pub signed: Option<bool>,
    /// The user who owns the input's file or folder, by name or else by number. `None` for a registry or a stream.
    pub owner: Option<String>,
    /// The day of the check in UTC, such as `2026-03-31`.
    pub checked_on: Option<String>,
    /// The site that it was judged for.
    pub site: Option<String>,
    /// What is known of the target, by the keys of a profile, such as `glibc`.
    pub target: BTreeMap<String, String>,
    /// The findings in a word.
    pub verdict: Verdict,
    /// What the verdict is about.
    pub coverage: Coverage,
    /// The most severe first. After `fix`, those that remain.
    pub findings: Vec<Finding>,
    /// The C library, Pythons and binary packages.
    pub inventory: Inventory,
    /// The files and packages that the user added. The findings are about the image with them.
    pub added: Vec<Addition>,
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

/// What was judged and what was not, in a few words each. Both are empty for an input that could not be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coverage {
    /// Such as "412 programs".
    pub covered: Vec<String>,
    /// Such as "what code does once it runs".
    pub not_covered: Vec<String>,
    /// `--run` was given, so the two lists also say what was really tried and what could not be.
    #[serde(default)]
    pub with_run: bool,
}

/// One repair that was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The rule that called for it. `None` for an edit that the user asked for.
    pub rule: Option<String>,
    /// What was done.
    pub description: String,
}

/// The commands that lead from here to a running container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunCommand {
    /// Shell commands, in order. The last one runs the image.
    pub commands: Vec<String>,
    /// How many of the last commands start the job. Those before them prepare it, and `test` belongs in between.
    #[serde(default)]
    pub job_commands: usize,
    /// The runtime's flags in the last command, one argument each and without quotes.
    #[serde(default)]
    pub flags: Vec<String>,
    /// The reason for each flag, and the site's own advice.
    pub notes: Vec<String>,
    /// The command that runs the SIF's own test, where it has sifready's.
    #[serde(default)]
    pub test: Option<String>,
}

impl Report {
    /// The highest severity among the findings.
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}
