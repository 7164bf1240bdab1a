//! The step of `fix` that slims and repairs an image in memory.

use std::path::Path;

use super::job::{Job, input_label};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::references::References;
use crate::common::error::{Result, ResultExt};
use crate::image::Image;
use crate::model::output::OutputFormat;
use crate::repair::plan;
use crate::repair::provenance::Changes;
use crate::repair::requests::{EnvRequests, Log};

/// What was done to an image in memory.
pub struct Repaired {
    pub changes: Changes,
    /// On requests that came to nothing.
    pub notes: Vec<String>,
}

/// Slims the image, and makes the repairs that the rules offer. `requested` is what the user's own edits did.
pub fn repair(
    job: &Job,
    requests: &EnvRequests,
    image: &mut Image,
    requested: Log,
    format: OutputFormat,
    input: &str,
) -> Result<Repaired> {
    let engine = &job.engine;
    let Log {
        changes: requested,
        mut notes,
        gone,
    } = requested;
    let slimmed = job
        .slim(image)
        .with_context(|| input_label(Path::new(input)))?;
    if !slimmed.changes.is_empty() && format != OutputFormat::Sif {
        notes.push("its layers still hold what --slim left out; only a SIF that is built from it is smaller".into());
    }
    notes.extend(slimmed.notes);

    let offers = |image: &Image| engine.offers(&engine.context(image, Some(format)), input);
    let changes = Changes {
        requested,
        cures: Vec::new(),
        slimmed: slimmed.changes,
        by_rules: plan::repair(image, offers)?,
    };

    if !requests.is_empty() {
        let repaired = engine.context(image, Some(format));
        for name in gone
            .iter()
            .filter(|name| References::of(&repaired).contains(name))
        {
            notes.push(format!(
                "the command or a script still refers to `{name}`, which is no longer set"
            ));
        }
        for script in &Environment::of(&repaired).unfollowed {
            notes.push(format!(
                "{script} runs code that cannot be followed, and may undo the edits of variables"
            ));
        }
    }
    Ok(Repaired { changes, notes })
}
