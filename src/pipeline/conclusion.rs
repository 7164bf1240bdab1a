//! The end of `check` and `fix`: the findings, and the commands to type next.

use std::path::Path;

use super::coverage::coverage;
use super::cure_line::CureLine;
use super::flags::{flags_of, for_the_output};
use super::job::Job;
use super::mend::{FailedTrials, with_failed_trials};
use super::report::findings_report;
use crate::analysis::context::Context;
use crate::analysis::run_command::{build_command, run_command, test_command};
use crate::cluster::site::{BuildMethod, Site};
use crate::formats::shell::quote::quote_if_needed;
use crate::model::output::OutputFormat;
use crate::model::report::Report;
use crate::repair::self_test;

/// The commands that lead up to a SIF, and that SIF's name.
pub struct StepsToSif {
    pub commands: Vec<String>,
    pub sif: String,
    /// The last command is a `sifready fix`, which gives the SIF a test.
    pub is_written_by_fix: bool,
    /// The last command is a build from a definition file.
    pub needs_fakeroot: bool,
}

impl StepsToSif {
    /// For a SIF that can be run as it is.
    pub fn none(sif: &str) -> Self {
        Self {
            commands: Vec::new(),
            sif: sif.to_owned(),
            is_written_by_fix: false,
            needs_fakeroot: false,
        }
    }

    /// The commands that turn an output into a SIF, and cure the errors that it still has.
    pub fn after_fix(
        job: &Job,
        context: &Context,
        path: &Path,
        format: OutputFormat,
        cure: &CureLine,
    ) -> Self {
        let output = path.to_string_lossy();
        if !cure.is_empty() {
            let sif = format!("{}-mended.sif", path.with_extension("").display());
            let mut options = for_the_output(&job.options);
            options.run |= context.is_built_further();
            return Self {
                commands: vec![cure.command(&output, &sif, &options)],
                is_written_by_fix: true,
                needs_fakeroot: false,
                sif,
            };
        }
        if format == OutputFormat::Sif {
            return Self::none(&output);
        }
        let sif = path.with_extension("sif").to_string_lossy().into_owned();
        let is_definition = format == OutputFormat::Def;
        let from = if is_definition {
            output.into_owned()
        } else {
            format!("{}:{output}", format.name())
        };
        Self {
            commands: vec![build_command(context, &sif, &from, is_definition)],
            is_written_by_fix: false,
            needs_fakeroot: is_definition,
            sif,
        }
    }
}

/// Runs the rules, and reports their findings with the next commands. The report is not masked yet.
pub fn conclude(
    job: &Job,
    context: &Context,
    input: &str,
    failed_trials: &FailedTrials,
    steps_to_sif: impl FnOnce(&Report, &CureLine) -> StepsToSif,
) -> Report {
    job.resources.progress.begin_stage("checking", 0);
    let judgements = job.engine.run(context, input);
    let cure = CureLine::new(job, context, &judgements);
    let findings = judgements
        .into_iter()
        .map(|judged| with_failed_trials(job, context, judged, failed_trials));
    let mut report = findings_report(context, input, findings.collect());
    report.coverage = coverage(context, &job.engine);
    report.coverage.with_run = job.may_run;
    if !context.image.is_wheels() && !context.image.source.is_config_only() {
        let steps = steps_to_sif(&report, &cure);
        let mut run = run_command(context, &steps.sif);

        let mut definitions = context.image.definition.iter();
        let brings_a_test = definitions.any(|definition| definition.has_section("test"));
        let gets_a_test = steps.is_written_by_fix
            && !brings_a_test
            && self_test::can_be_installed(context.rootfs);
        let keeps_a_test = steps.commands.is_empty() && self_test::is_installed(context.rootfs);
        if gets_a_test || keeps_a_test {
            run.test = Some(test_command(context, &steps.sif));
        }
        if steps.needs_fakeroot {
            run.notes.splice(..0, note_on_building(context.site));
        }
        let scan = Scan::of(job, context, input, &steps.sif);
        run.notes.splice(..0, scan.note);
        run.notes.splice(..0, cure.note());
        run.commands = [steps.commands, scan.commands, run.commands].concat();
        report.run = Some(run);
    }
    report
}

/// A check with Grype, for a site that scans.
#[derive(Default)]
struct Scan {
    commands: Vec<String>,
    /// Says why the commands make a second image, if they do.
    note: Option<String>,
}

impl Scan {
    /// Grype reads an archive many times faster than a SIF, but a built image cannot become one, and standard input
    /// is gone.
    fn of(job: &Job, context: &Context, input: &str, sif: &str) -> Self {
        if !context.site.advice.scans_for_cves {
            return Self::default();
        }
        let grype =
            |source: String| format!("grype {} --fail-on critical", quote_if_needed(&source));
        let image = context.image;
        if image.source.is_built() || image.definition.is_some() || input == "-" {
            let kind = if Path::new(sif).is_dir() {
                "dir"
            } else {
                "singularity"
            };
            return Self {
                commands: vec![grype(format!("{kind}:{sif}"))],
                note: None,
            };
        }
        let archive = format!("{}-scan.tar", sif.trim_end_matches(".sif"));
        let fix = format!(
            "sifready fix {} -o {}{}",
            quote_if_needed(input),
            quote_if_needed(&archive),
            flags_of(&job.options)
        );
        Self {
            commands: vec![fix, grype(format!("docker-archive:{archive}"))],
            note: Some(format!(
                "{archive} is only for grype, which looks for the security flaws that {} refuses",
                context.site.title()
            )),
        }
    }
}

/// What a user must know to build a definition file at this site.
fn note_on_building(site: &Site) -> Option<String> {
    let title = site.title();
    match site.build {
        Some(BuildMethod::Proot) => Some(format!(
            "{title} builds with proot, so load its module first; a %post cannot change owners there"
        )),
        Some(BuildMethod::OneId) => Some(format!(
            "{title} gives you one user id, so a %post cannot give files to other users"
        )),
        _ => site.lacks_fakeroot().then(|| {
            format!("{title} has no fakeroot: build on another machine, and bring the SIF")
        }),
    }
}
