//! `check` from start to end.

use std::path::Path;

use super::conclusion::{StepsToSif, conclude};
use super::cure_line::CureLine;
use super::hand_over::HandOver;
use super::job::{Job, input_label};
use super::mend::add_and_mend;
use super::report::masked;
use crate::additions::definition::build::Build;
use crate::additions::plan::AdditionPlan;
use crate::analysis::context::Context;
use crate::analysis::secrets::{Mask, Secret};
use crate::common::error::{Result, ResultExt};
use crate::image::Image;
use crate::input::name::output_stem;
use crate::input::source::Opened;
use crate::model::finding::Finding;
use crate::model::report::Report;
use crate::repair::requests::EnvRequests;

/// Reads one input and reports on it, with its secrets masked.
pub fn check(job: &Job, input: &Path) -> Result<Report> {
    let definition = job
        .recipe
        .definition_of(input)
        .with_context(|| input_label(input))?;
    let (Some(definition), true) = (definition, job.may_run) else {
        return check_as_it_stands(job, input);
    };

    // With `--run`, a definition file is built, so that the report is on what it makes.
    let check_built = |opened: Opened, plan: AdditionPlan, built: Option<&HandOver>| {
        let mut image = job.read(opened, None).with_context(|| input_label(input))?;
        built.map_or(Ok(()), |built| built.tidy(&mut image))?;
        report_on(job, image, plan, input, Next::Build, built)
    };
    let mut base = None;
    let mut direct = || {
        let mut plan = job.plan_additions(None)?;
        plan.add_definition(&definition)
            .with_context(|| input_label(input))?;
        check_built(base.insert(job.open(input, true)?).clone(), plan, None)
    };
    match direct() {
        Err(error) if job.hands_over_after(&error) => {
            let built = HandOver::build(
                job,
                &definition,
                job.base_of(input, base)?,
                &EnvRequests::default(),
            )
            .with_context(|| input_label(input))?;
            check_built(built.opened(), job.plan_additions(None)?, Some(&built))
        }
        other => other,
    }
}

/// What a user must do to get a SIF of the input.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    /// Convert or repair it, if it needs that.
    Fix,
    /// Let `fix` build the definition file.
    Build,
    /// The same, with the permission to run code.
    BuildWithRun,
}

/// Checks an image, or a definition file without following its `%post`.
fn check_as_it_stands(job: &Job, input: &Path) -> Result<Report> {
    let mut additions = job.plan_additions(None)?;
    let wants_layers =
        job.engine.needs_layers() || job.slims || job.may_run || !job.additions.is_empty();
    let mut opened = job.open(input, wants_layers)?;
    let next = match &opened.definition {
        None => Next::Fix,
        Some(definition) if Build::new(definition).is_ok() => Next::Build,
        Some(_) => Next::BuildWithRun,
    };
    if let Err(error) = count_files_section(&mut opened, &mut additions) {
        job.resources.progress.warn(&format!(
            "{}: %files is not checked: {error}",
            input_label(input)
        ));
    }
    let image = job.read(opened, None).with_context(|| input_label(input))?;
    report_on(job, image, additions, input, next, None)
}

fn report_on(
    job: &Job,
    mut image: Image,
    additions: AdditionPlan,
    input: &Path,
    next: Next,
    built: Option<&HandOver>,
) -> Result<Report> {
    let mut permission = job.permission();
    let mended = add_and_mend(
        job,
        additions,
        &mut image,
        &mut permission,
        input,
        &mut |_| Ok(()),
    )?;
    for note in &mended.applied.notes {
        job.resources.progress.warn(note);
    }
    job.slim(&mut image).with_context(|| input_label(input))?;

    let context = job.engine.context(&image, None);
    permission.try_out(&context);
    let input = input.to_string_lossy();
    let mut report = conclude(
        job,
        &context,
        &input,
        &mended.failed_trials,
        |report, cure| steps_to_sif(job, &context, &input, report, cure, next),
    );
    report.changes = mended.changes;
    built.inspect(|built| built.name_base_in(&mut report));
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

/// The `fix` that the user would run next.
fn steps_to_sif(
    job: &Job,
    context: &Context,
    input: &str,
    report: &Report,
    cure: &CureLine,
    next: Next,
) -> StepsToSif {
    let image = context.image;
    let is_a_sif_already = image.source.is_built() && next == Next::Fix && !input.contains("://");
    let is_unchanged = !image.has_new_layers() && image.rootfs.removed.is_empty();
    let has_repairs = !cure.is_empty() || report.findings.iter().any(Finding::has_safe_fix);
    if is_a_sif_already && is_unchanged && !has_repairs {
        return StepsToSif::none(input);
    }

    let stem = output_stem(input);
    let sif = if is_a_sif_already {
        format!("{stem}-fixed.sif")
    } else {
        format!("{stem}.sif")
    };
    let mut options = job.options.clone();
    options.run |= next == Next::BuildWithRun;
    let command = cure.command(input, &sif, &options);
    StepsToSif {
        commands: vec![command],
        is_written_by_fix: true,
        needs_fakeroot: next == Next::BuildWithRun,
        sif,
    }
}
