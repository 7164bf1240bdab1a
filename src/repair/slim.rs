//! Carries out `--slim`: removes what the plan names, and records which GPUs are left.

use crate::analysis::slim::kept_gpus::{LABEL, label_value};
use crate::analysis::slim::plan::SlimPlan;
use crate::common::error::{Result, bail};
use crate::image::Image;
use crate::image::launcher::paths::LABELS;
use crate::model::report::Change;

/// What was left out, and notes on what was not.
#[derive(Default)]
pub struct Slimmed {
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

/// Removes what the plan names, and labels the image with the GPUs that are left. Fails if the plan is a refusal.
pub fn apply(plan: SlimPlan, image: &mut Image) -> Result<Slimmed> {
    if let Some(cause) = plan.refusal {
        bail!("--slim would leave the target's GPUs with no kernel files: {cause}");
    }
    let mut changes = Vec::new();
    // Go in reverse order, so that a cache is removed whole before any file within it could be.
    for cut in plan.cuts.iter().rev() {
        for path in &cut.paths {
            image.rootfs.remove(path);
        }
    }
    for cut in &plan.cuts {
        changes.push(Change {
            rule: None,
            description: format!("leave out {}", cut.description()),
        });
    }

    let mut notes = plan.notes;
    if !plan.kept_gpus.is_empty() {
        let kept = label_value(&plan.kept_gpus);
        notes.push(format!("it has ROCm's kernel files only for {kept}"));
        set_label(image, kept)?;
    }
    if plan.needs_gpus {
        notes.push("every GPU's kernel files stay, since the target's GPUs are unknown; pass --site or --gpu".into());
    } else if changes.is_empty() {
        notes.push("--slim found nothing to leave out".into());
    }
    Ok(Slimmed { changes, notes })
}

/// Sets the label that names the kept GPUs. A built image has its labels in a file, and any other in its config.
fn set_label(image: &mut Image, value: String) -> Result<()> {
    if !image.source.is_built() {
        image.config.set_label(LABEL, &value);
        return Ok(());
    }
    let mut labels = image.labels();
    labels.insert(LABEL.into(), value.into());
    let text = format!("{:#}\n", serde_json::Value::Object(labels));
    image.rootfs.put_file(LABELS, 0o644, text).map(drop)
}
