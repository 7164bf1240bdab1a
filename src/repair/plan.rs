//! Chooses repairs, applies them in memory, and checks again until nothing changes.

use std::collections::{HashMap, HashSet};

use super::edit::Edit;
use crate::common::error::{Result, bail};
use crate::image::Image;
use crate::model::report::Change;

/// The same repair is made again only if another has undone it, and a few times of that are a quarrel.
const MOST_REPEATS: usize = 4;

/// The order of repairs within one round, so that nothing is spent on what a later repair would drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Packing,
    /// Before anything copies a secret to another place.
    Secrets,
    /// Which variables exist.
    Names,
    /// What the remaining variables hold.
    Values,
    Files,
    /// How the program starts, and where it finds its parts.
    Startup,
}

/// What a rule proposes for one fault.
pub struct Offer {
    pub description: String,
    /// It is made by default. Any other waits for a request.
    pub is_safe: bool,
    pub edits: Vec<Edit>,
}

/// An offer with the rule that made it.
pub struct Repair {
    pub rule: &'static str,
    pub phase: Phase,
    pub offer: Offer,
}

/// One repair can uncover another: a rewritten name may be build-only, and a library that is now found may need a
/// further one. So the rules run until they offer nothing that changes the image.
pub fn repair(
    image: &mut Image,
    find_repairs: impl Fn(&Image) -> Vec<Repair>,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    let mut rounds_by_repair: HashMap<(String, String), usize> = HashMap::new();
    loop {
        image.update_config();
        let made = repair_once(find_repairs(image), image)?;
        if made.is_empty() {
            return Ok(changes);
        }
        let distinct: HashSet<_> = made
            .iter()
            .map(|change| {
                (
                    change.rule.clone().unwrap_or_default(),
                    change.description.clone(),
                )
            })
            .collect();
        for (rule, description) in distinct {
            let rounds = rounds_by_repair
                .entry((rule.clone(), description.clone()))
                .or_default();
            *rounds += 1;
            if *rounds > MOST_REPEATS {
                bail!(
                    "the repair \"{description}\" does not hold, because another undoes it; pass --ignore {rule}"
                );
            }
        }
        changes.extend(made);
    }
}

fn repair_once(mut repairs: Vec<Repair>, image: &mut Image) -> Result<Vec<Change>> {
    repairs.sort_by_key(|repair| repair.phase);
    let mut changes = Vec::new();
    let mut touched = HashSet::new();
    let mut secrets = Vec::new();
    for Repair {
        rule,
        offer: repair,
        ..
    } in repairs
    {
        // Each repair was worked out from the values before this round, so a second one for the same thing waits.
        if repair
            .edits
            .iter()
            .filter_map(Edit::replaces)
            .any(|target| touched.contains(&target))
        {
            continue;
        }
        let mut has_changed = false;
        for edit in &repair.edits {
            match edit {
                // All secrets go in one pass over the metadata.
                Edit::Redact(matches) => {
                    secrets.extend(matches.iter().cloned());
                    has_changed = true;
                }
                other => has_changed |= other.apply(image)?,
            }
        }
        if has_changed {
            touched.extend(repair.edits.iter().filter_map(Edit::changes));
            changes.push(Change {
                rule: Some(rule.into()),
                description: repair.description,
            });
        }
    }
    if !secrets.is_empty() {
        Edit::Redact(secrets).apply(image)?;
    }
    Ok(changes)
}
