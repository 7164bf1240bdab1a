//! Cures what is found, by trials. What `--pip` adds is always chosen so; the image's own packages move with `--mend`.

mod assessment;
mod held_back;
mod ideas;
mod search;
mod trial;

use std::collections::BTreeSet;
use std::path::Path;

use tracing::debug;

use self::assessment::FindingKey;
pub use self::search::FailedTrials;
use self::search::Search;
use self::trial::Trials;
use super::job::{Job, input_label};
use crate::additions::last_step::{Amendment, Applied, LastStep};
use crate::additions::plan::{AdditionPlan, EditVariables};
use crate::analysis::context::Context;
use crate::analysis::python::imports::Imports;
use crate::analysis::python::requirements::is_pinned;
use crate::analysis::python::standing::Standings;
use crate::analysis::secrets::mask;
use crate::common::error::{Result, ResultExt};
use crate::image::Image;
use crate::model::finding::Finding;
use crate::model::report::Change;
use crate::repair::remedy::Remedy;
use crate::rules::engine::Judgement;
use crate::running::runner::Permission;

/// What came of the additions and the cures.
#[derive(Default)]
pub struct Mended {
    pub applied: Applied,
    /// The cures, each with its reason.
    pub changes: Vec<Change>,
    pub failed_trials: FailedTrials,
}

/// Makes the additions and the cures. `edit_variables` runs before the packages are chosen, since PATH decides
/// their Python.
pub fn add_and_mend(
    job: &Job,
    mut plan: AdditionPlan,
    image: &mut Image,
    permission: &mut Permission,
    input: &Path,
    edit_variables: &mut EditVariables,
) -> Result<Mended> {
    let name = input.to_string_lossy();
    let last_step = plan.begin(&mut job.transaction(image, permission), edit_variables);
    last_step
        .and_then(|last_step| apply_with_cures(job, &last_step, image, permission, &name))
        .with_context(|| input_label(input))
}

/// Makes the last step of the additions, with the cures that the job allows.
fn apply_with_cures<'a>(
    job: &'a Job,
    last_step: &'a LastStep<'a>,
    image: &mut Image,
    permission: &'a mut Permission,
    input: &'a str,
) -> Result<Mended> {
    let mends = job.additions.mends && !image.is_wheels();
    let base = (mends || last_step.resolves()).then(|| image.clone());
    let applied = last_step.apply(
        &mut job.transaction(image, permission),
        &Amendment::default(),
    )?;
    let mut mended = Mended {
        applied,
        ..Mended::default()
    };
    let Some(base) = base.filter(|_| mends || !mended.applied.resolved.is_empty()) else {
        return Ok(mended);
    };

    let open_choices = open_choices(last_step, &mended.applied);
    if mends || job.may_run || has_failed_imports(job, image) {
        let added = mended.applied.resolved.clone();
        let mut trials = Trials {
            job,
            last_step,
            permission,
            input,
            added,
            open_choices: open_choices.clone(),
        };
        let first = trials.first_state(base, image.clone(), mended.applied)?;
        let (last, failed_trials) = Search::new(trials).run(first)?;
        *image = last.image;
        mended = Mended {
            applied: last.applied,
            changes: last.changes,
            failed_trials,
        };
    }
    match held_back::notes(
        job,
        &job.engine.context(image, None),
        last_step,
        &open_choices,
    ) {
        Ok(notes) => mended.applied.notes.extend(notes),
        Err(error) => debug!(
            "it is not known whether a package was held back: {}",
            mask(&error.to_string())
        ),
    }
    Ok(mended)
}

/// Makes a finding say what was tried against it. Its advice is then only what `--mend` may not try.
pub fn with_failed_trials(
    job: &Job,
    context: &Context,
    judged: Judgement,
    failed_trials: &FailedTrials,
) -> Finding {
    let mut finding = judged.finding;
    let Some(trials) = failed_trials.get(&FindingKey::of(&finding)) else {
        return finding;
    };
    finding.details.extend_from_slice(trials);
    if job.additions.mends && !judged.remedies.is_empty() {
        let is_the_users =
            |remedy: &&Remedy| !remedy.is_for_mend(Standings::of(context), &finding.subject);
        finding.advice = Some(match judged.remedies.iter().find(is_the_users) {
            Some(remedy) => format!(
                "--mend leaves the packages that you chose; to change them, run `sifready fix` with `{}`",
                remedy.flags()
            ),
            None if !job.may_run => "--mend has found no cure; add --run, which allows more, \
                or try another release of the image or of the package"
                .into(),
            None => "--mend has found no cure; try another release of the image or of the package"
                .into(),
        });
    }
    finding
}

fn has_failed_imports(job: &Job, image: &Image) -> bool {
    assessment::that_matter(Imports::as_read(&job.engine.context(image, None)))
        .next()
        .is_some()
}

/// The packages that the resolver chose, without those that the user pinned to one release.
fn open_choices(last_step: &LastStep, applied: &Applied) -> BTreeSet<String> {
    let mut names = applied.resolved.clone();
    for wanted in last_step
        .wanted()
        .iter()
        .filter(|wanted| is_pinned(&wanted.requirement))
    {
        names.remove(wanted.name());
    }
    names
}
