//! Chooses repairs, applies them in memory, and checks again until nothing changes.

use std::collections::{HashMap, HashSet};

use super::edit::{Edit, Editor, Setting};
use crate::common::error::{Result, bail};
use crate::image::Image;
use crate::model::report::Change;

/// The same repair is made again only if another has undone it, and more often than this it will never hold.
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
    /// It is not made again after another repair has undone a part of it.
    pub is_made_once: bool,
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
    let mut repeats = Repeats::default();
    loop {
        image.update_config();
        let mut repairs = find_repairs(image);
        repairs.retain(|repair| {
            !repair.offer.is_made_once
                || !changes
                    .iter()
                    .any(|change: &Change| change.rule.as_deref() == Some(repair.rule))
        });
        let made = run_round(repairs, image)?;
        if made.is_empty() {
            return Ok(changes);
        }
        repeats.count_round(&made)?;
        changes.extend(made);
    }
}

/// Counts the rounds in which each repair was made, to stop two repairs from undoing each other for ever.
#[derive(Default)]
struct Repeats {
    rounds: HashMap<RepairId, usize>,
}

/// What tells one repair from another across rounds.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RepairId {
    rule: String,
    description: String,
}

impl Repeats {
    fn count_round(&mut self, made: &[Change]) -> Result<()> {
        let mut distinct = HashSet::new();
        for change in made {
            distinct.insert(RepairId {
                rule: change.rule.clone().unwrap_or_default(),
                description: change.description.clone(),
            });
        }
        for id in distinct {
            let rounds = self.rounds.entry(id.clone()).or_default();
            *rounds += 1;
            if *rounds > MOST_REPEATS {
                let RepairId { rule, description } = id;
                bail!(
                    "the repair \"{description}\" does not hold, because another undoes it; pass --ignore {rule}"
                );
            }
        }
        Ok(())
    }
}

/// Makes the repairs in the order of their phases, and returns those that changed something.
fn run_round(mut repairs: Vec<Repair>, image: &mut Image) -> Result<Vec<Change>> {
    repairs.sort_by_key(|repair| repair.phase);
    let mut changes = Vec::new();
    let mut changed_settings: HashSet<Setting> = HashSet::new();
    let mut editor = Editor::default();
    for Repair { rule, offer, .. } in repairs {
        // Each repair was worked out from the values before this round, so a second one for the same thing waits.
        let mut replaced = offer.edits.iter().filter_map(Edit::replaces);
        if replaced.any(|setting| changed_settings.contains(&setting)) {
            continue;
        }
        if editor.apply(&offer.edits, image)? {
            changed_settings.extend(offer.edits.iter().filter_map(Edit::changes));
            changes.push(Change {
                rule: Some(rule.into()),
                description: offer.description,
            });
        }
    }
    editor.finish(image)?;
    Ok(changes)
}
