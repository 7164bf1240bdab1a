//! `check` from start to end.

use std::path::Path;

use super::job::{Job, StepsToSif, input_label};
use super::report::masked;
use crate::additions::definition::build::Build;
use crate::additions::plan::AdditionPlan;
use crate::analysis::context::Context;
use crate::analysis::run_command::build_command;
use crate::analysis::secrets::{Mask, Secret};
use crate::common::error::{Result, ResultExt};
use crate::formats::shell::quote::quote_if_needed;
use crate::input::name::output_stem;
use crate::input::source::Opened;
use crate::model::finding::Finding;
use crate::model::report::Report;

/// Reads one input and reports on it, with its secrets masked.
pub fn check(job: &Job, input: &Path) -> Result<Report> {
    let mut additions = job.plan_additions(None)?;
    let wants_layers = job.engine.needs_layers() || job.slims || !job.additions.is_empty();
    let mut opened = job.open(input, wants_layers)?;
    let definition = opened.definition.as_ref();
    let builds_directly = definition.is_some_and(|definition| Build::new(definition).is_ok());
    if let Err(error) = count_files_section(&mut opened, &mut additions) {
        job.resources.progress.warn(&format!(
            "{}: %files is not checked: {error}",
            input_label(input)
        ));
    }
    let mut image = job.read(opened, None).with_context(|| input_label(input))?;
    for note in job
        .add(additions, &mut image, input, &mut |_| Ok(()))?
        .notes
    {
        job.resources.progress.warn(&note);
    }
    job.slim(&mut image).with_context(|| input_label(input))?;
    let context = job.engine.context(&image, None);
    let input = input.to_string_lossy();
    let report = job.report(&context, &input, |report| {
        steps_to_sif(job, &context, &input, report, builds_directly)
    });
    masked(&report, &Mask::new(Secret::all(&context), &image.logins)?)
}

/// Moves a definition file's `%files` into the additions, so that the rules see them and no longer allow for them.
fn count_files_section(opened: &mut Opened, additions: &mut AdditionPlan) -> Result<()> {
    if let Some(definition) = &mut opened.definition
        && definition.has_section("files")
        && !opened.source.is_config_only()
    {
        additions.add_files_section(&definition.with_arguments_replaced()?)?;
        definition.clear_sections("files");
    }
    Ok(())
}

/// The `fix` that the user would run next. `builds_directly` is about a definition file.
fn steps_to_sif(
    job: &Job,
    context: &Context,
    input: &str,
    report: &Report,
    builds_directly: bool,
) -> StepsToSif {
    let image = context.image;
    let name = output_stem(input);
    if image.definition.is_some() && !builds_directly {
        let definition = format!("{name}-fixed.def");
        let sif = format!("{name}-fixed.sif");
        let fix = fix_command(job, input, &definition);
        let build = build_command(context, &sif, &definition, true);
        return StepsToSif {
            commands: vec![fix, build],
            is_written_by_fix: false,
            needs_fakeroot: true,
            sif,
        };
    }
    let is_built = image.source.is_built() && image.definition.is_none();
    let is_unchanged = image.added.is_empty() && image.rootfs.removed.is_empty();
    if is_built && is_unchanged && !report.findings.iter().any(Finding::has_safe_fix) {
        return StepsToSif::none(input);
    }
    let sif = if is_built {
        format!("{name}-fixed.sif")
    } else {
        format!("{name}.sif")
    };
    StepsToSif {
        commands: vec![fix_command(job, input, &sif)],
        is_written_by_fix: true,
        needs_fakeroot: false,
        sif,
    }
}

fn fix_command(job: &Job, input: &str, output: &str) -> String {
    let input = quote_if_needed(input);
    let output = quote_if_needed(output);
    format!("sifready fix {input} -o {output}{}", job.flags)
}
