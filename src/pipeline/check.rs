//! `check` from start to end.

use std::path::Path;

use super::job::{Job, StepsToSif, input_label};
use super::report::masked;
use crate::additions::plan::AdditionPlan;
use crate::analysis::run_command::build_command;
use crate::analysis::secrets::{Mask, Secret};
use crate::common::error::{Result, ResultExt};
use crate::formats::shell::quote::quote_if_needed;
use crate::image::Image;
use crate::input::name::base_name;
use crate::model::finding::Finding;
use crate::model::report::Report;

/// Reads one input and reports on it, with its secrets masked.
pub fn check(job: &Job, input: &Path) -> Result<Report> {
    let additions = AdditionPlan::new(&job.additions, None)?;
    let wants_layers = job.engine.needs_layers() || !job.additions.is_empty();
    let opened = job.open(input, wants_layers)?;
    let mut image = job.read(opened, None).with_context(|| input_label(input))?;
    additions
        .apply(&mut image, &job.resources)
        .with_context(|| input_label(input))?;
    let context = job.engine.context(&image, None);
    let input = input.to_string_lossy();
    let report = job.report(&context, &input, |report| {
        steps_to_sif(job, &image, &input, report)
    });
    masked(&report, &Mask::new(Secret::all(&context))?)
}

/// The `fix` that the user would run next.
fn steps_to_sif(job: &Job, image: &Image, input: &str, report: &Report) -> StepsToSif {
    let name = base_name(input);
    if image.definition.is_some() {
        let definition = format!("{name}-fixed.def");
        let sif = format!("{name}-fixed.sif");
        let fix = fix_command(job, input, &definition);
        let build = build_command(&job.engine.site, &sif, &definition, true);
        return StepsToSif {
            commands: vec![fix, build],
            sif,
        };
    }
    let is_built = image.source.is_built();
    if is_built && image.added.is_empty() && !report.findings.iter().any(Finding::has_safe_fix) {
        return StepsToSif::none(input);
    }
    let sif = if is_built {
        format!("{name}-fixed.sif")
    } else {
        format!("{name}.sif")
    };
    StepsToSif {
        commands: vec![fix_command(job, input, &sif)],
        sif,
    }
}

fn fix_command(job: &Job, input: &str, output: &str) -> String {
    let input = quote_if_needed(input);
    let output = quote_if_needed(output);
    format!("sifready fix {input} -o {output}{}", job.target_flags)
}
