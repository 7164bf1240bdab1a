//! `check` from start to end.

use std::path::Path;

use super::job::{Job, WayToSif, title};
use super::report::masked;
use crate::analysis::run_command::build_command;
use crate::analysis::secrets::{Mask, Secret};
use crate::common::error::{Result, ResultExt};
use crate::formats::shell::quote::quote_if_needed;
use crate::image::Image;
use crate::input::name::base_name;
use crate::model::report::Report;

pub fn check(job: &Job, input: &Path) -> Result<Report> {
    let opened = job.open(input, job.engine.needs_layers())?;
    let image = job.read(opened, None).with_context(|| title(input))?;
    let context = job.engine.context(&image, None);
    let input = input.to_string_lossy();
    let report = job.report(&context, &input, |report| {
        way_to_sif(job, &image, &input, report)
    });
    masked(&report, &Mask::new(Secret::all(&context))?)
}

/// The `fix` that the user would run next.
fn way_to_sif(job: &Job, image: &Image, input: &str, report: &Report) -> WayToSif {
    let fix = |output: &str| {
        format!(
            "sifready fix {} -o {}{}",
            quote_if_needed(input),
            quote_if_needed(output),
            job.target_flags
        )
    };
    let name = base_name(input);
    if image.definition.is_some() {
        let definition = format!("{name}-fixed.def");
        let sif = format!("{name}-fixed.sif");
        let build = build_command(&job.engine.site, &sif, &definition, true);
        return WayToSif {
            commands: vec![fix(&definition), build],
            sif,
        };
    }
    let has_repairs = report
        .findings
        .iter()
        .any(|finding| finding.fix.as_ref().is_some_and(|fix| fix.safe));
    let sif = match (image.source.is_built(), has_repairs) {
        (true, false) => {
            return WayToSif {
                commands: Vec::new(),
                sif: input.into(),
            };
        }
        (true, true) => format!("{name}-fixed.sif"),
        (false, _) => format!("{name}.sif"),
    };
    WayToSif {
        commands: vec![fix(&sif)],
        sif,
    }
}
