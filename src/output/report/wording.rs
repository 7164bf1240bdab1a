//! The words that several formats share.

use super::standing::Grade;
use crate::common::text::{count, size};
use crate::model::addition::Addition;
use crate::model::finding::Finding;
use crate::model::inventory::{Inventory, LargePart, PackageInfo};
use crate::model::report::{Report, RunCommand};

/// What stands above the command for the SIF's own test.
const TEST_LEAD: &str = "test it on the cluster before the first job:";

/// Names an audit by its site.
pub fn audit_title(reports: &[Report]) -> String {
    match reports.iter().find_map(|report| report.site.as_ref()) {
        Some(site) => format!("Image audit for {site}"),
        None => "Image audit".to_owned(),
    }
}

/// Returns the day of an audit, or its first and last: a batch that was resumed has reports of several days.
pub fn audit_dates(reports: &[Report]) -> Option<String> {
    let dates = reports
        .iter()
        .filter_map(|report| report.checked_on.as_ref());
    let (first, last) = (dates.clone().min()?, dates.max()?);
    if first == last {
        return Some(first.clone());
    }
    Some(format!("{first} to {last}"))
}

impl Report {
    /// Counts the findings, as in "1 error, 2 notes".
    pub(super) fn tally(&self) -> String {
        if self.findings.is_empty() {
            return "no findings".into();
        }
        let mut counts = Vec::new();
        for grade in [Grade::Error, Grade::Policy, Grade::Warning, Grade::Note] {
            let findings = self.findings.iter();
            match findings.filter(|found| found.grade() == grade).count() {
                0 => {}
                number if grade == Grade::Policy => counts.push(format!("{number} against policy")),
                number => counts.push(count(number, grade.name())),
            }
        }
        counts.join(", ")
    }

    /// Says what was checked and what was not, each after a label. An input that could not be read has neither.
    pub(super) fn coverage_lines(&self) -> Vec<(&'static str, String)> {
        let coverage = &self.coverage;
        let mut lines = vec![
            ("checked", coverage.covered.join(", ")),
            ("not checked", coverage.not_covered.join("; ")),
        ];
        lines.retain(|(_, text)| !text.is_empty());
        lines
    }

    /// Lists its form, name and platform, and of a built image its size, builder and signature.
    pub(super) fn identity(&self) -> String {
        let mut parts: Vec<String> = [&self.form, &self.image, &self.platform]
            .into_iter()
            .flatten()
            .cloned()
            .collect();
        parts.extend(self.stored_bytes.map(size));
        parts.extend(
            self.built_by
                .as_ref()
                .map(|builder| format!("built by {builder}")),
        );
        parts.extend(
            self.signed
                .map(|is_signed| if is_signed { "signed" } else { "not signed" }.to_owned()),
        );
        parts.join(", ")
    }
}

impl Finding {
    /// Lists what follows the message and the details, each after a label.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        those_present([
            ("effect", self.effect.clone()),
            ("affects", self.runtimes.clone()),
            ("from", self.origin.clone()),
            ("waived", self.waiver.clone()),
        ])
    }

    /// Lists the repair and the advice, each after a label. They may hold commands.
    pub(super) fn what_to_do(&self) -> Vec<(&'static str, String)> {
        those_present([("fix", self.fix_text()), ("advice", self.advice.clone())])
    }

    fn fix_text(&self) -> Option<String> {
        let fix = self.fix.as_ref()?;
        if fix.safe {
            Some(format!("{} (`sifready fix` does this)", fix.description))
        } else {
            Some(format!(
                "{} (only with --apply {})",
                fix.description, self.rule
            ))
        }
    }
}

fn those_present<const N: usize>(
    fields: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    let present = fields
        .into_iter()
        .filter_map(|(label, text)| Some((label, text?)));
    present.collect()
}

/// One line of what to type next.
pub enum NextLine<'a> {
    Command(&'a str),
    Comment(&'a str),
}

impl RunCommand {
    /// Lists the lines in the order in which to run them: the preparations, the SIF's test, and the job.
    pub(super) fn lines<'a>(&'a self) -> Vec<NextLine<'a>> {
        // A stored report may lack the count, and its last command is always the job's.
        let first_of_job = self.commands.len().saturating_sub(self.job_commands.max(1));
        let (preparations, job) = self.commands.split_at(first_of_job);
        let command = |text: &'a String| NextLine::Command(text);
        let mut lines = Vec::from_iter(preparations.iter().map(command));
        if let Some(test) = &self.test {
            lines.extend([NextLine::Comment(TEST_LEAD), command(test)]);
        }
        lines.extend(job.iter().map(command));
        lines.extend(self.notes.iter().map(|note| NextLine::Comment(note)));
        lines
    }
}

impl Addition {
    /// Says what it is, and where it came from or what it replaces.
    pub(super) fn description(&self) -> String {
        let title = self.title();
        match (&self.name, &self.replaces) {
            (None, _) => format!("{title}, from {}", self.source),
            (Some(_), Some(old)) => format!("{title}, in place of {old}"),
            (Some(_), None) => title,
        }
    }

    /// Says which Python a package went to, and where it came from. Empty for a file.
    pub(super) fn route(&self) -> String {
        let python = self.python.as_ref().map(|python| format!(", for {python}"));
        let index = self.index.as_ref().map(|index| format!(", from {index}"));
        python.unwrap_or_default() + &index.unwrap_or_default()
    }
}

impl Inventory {
    /// Lists everything but the packages, in a few words each.
    pub(super) fn overview(&self) -> Vec<String> {
        let mut parts = Vec::new();
        parts.extend(self.libc.clone());
        for python in &self.pythons {
            let version = python.version.as_deref().unwrap_or("?");
            parts.push(format!("Python {version} ({})", python.path));
        }
        parts.extend_from_slice(&self.gpu_toolkits);
        for mpi in &self.mpi {
            let version = mpi.version.as_deref().unwrap_or("?");
            let speaks = [std::slice::from_ref(&mpi.pmi), &mpi.fabrics[..]].concat();
            let part = format!("{} {version} ({})", mpi.family, speaks.join(", "));
            // One build has a library for each binary interface.
            if !parts.contains(&part) {
                parts.push(part);
            }
        }
        parts
    }
}

impl LargePart {
    pub(super) fn title(&self) -> String {
        if self.is_rest {
            format!("the rest of {}", self.path)
        } else {
            self.path.clone()
        }
    }
}

impl PackageInfo {
    /// Returns the oldest release of glibc that its binaries load with, or `None` if they ask for none.
    pub(super) fn oldest_glibc(&self) -> Option<&str> {
        self.highest_versions.get("GLIBC").map(String::as_str)
    }

    /// Lists the highest symbol version that it needs of each family, such as `GLIBC_2.27`.
    pub(super) fn library_versions(&self) -> Vec<String> {
        self.highest_versions
            .iter()
            .map(|(family, version)| format!("{family}_{version}"))
            .collect()
    }
}
