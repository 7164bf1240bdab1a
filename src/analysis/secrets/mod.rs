//! Finds secrets in an image's metadata, and masks them in text.

pub mod credential;
mod recognise;
pub mod spellings;
pub mod texts;

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use crate::common::error::Result;
use spellings::Spellings;

pub use recognise::{Match, without_url_logins};

pub use texts::Place;

/// What stands where a secret was, in an output.
pub const REMOVED: &str = "[removed]";
const MASK: &str = "[masked]";

/// One secret value, with everywhere that it stands.
#[derive(Clone, Debug, Default)]
pub struct Secret {
    /// Each way in which it was recognised, Env's first. Never empty.
    pub matches: Vec<Match>,
    /// Where it was recognised.
    pub places: BTreeSet<Place>,
    /// Where the same value stands with nothing to say that it is a secret.
    pub copies: BTreeSet<Place>,
}

impl Secret {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(find).as_slice()
    }

    pub fn name(&self) -> &str {
        &self.matches[0].name
    }

    pub fn value(&self) -> &str {
        &self.matches[0].value
    }

    pub fn is_guess(&self) -> bool {
        self.matches.iter().all(|found| found.is_guess)
    }

    pub fn everywhere(&self) -> impl Iterator<Item = &Place> {
        self.places.union(&self.copies)
    }
}

fn find(context: &Context) -> Vec<Secret> {
    let texts = texts::of(context.image, context.output.keeps_layers);
    let mut by_value: BTreeMap<String, Secret> = BTreeMap::new();
    let mut seen = BTreeSet::new();
    for text in &texts {
        let matches = match &text.name {
            Some(name) => recognise::in_pair(name, &text.text),
            None => recognise::in_text(&text.text),
        };
        for found in matches {
            let secret = by_value.entry(found.value.clone()).or_default();
            secret.places.insert(text.place.clone());
            if seen.insert((found.value.clone(), found.name.clone(), found.lead.clone())) {
                secret.matches.push(found);
            }
        }
    }

    let mut secrets: Vec<Secret> = by_value.into_values().collect();
    // A failure here comes again when the report is masked, and ends the job there.
    if let Ok(spellings) = Spellings::of(secrets.iter().map(|secret| &secret.matches[0])) {
        for text in &texts {
            for index in spellings.found_in(&text.text) {
                if !secrets[index].places.contains(&text.place) {
                    secrets[index].copies.insert(text.place.clone());
                }
            }
        }
    }
    secrets
}

/// Hides an image's secrets, and anything else that looks like one.
pub struct Mask(Spellings);

impl Mask {
    pub fn new<'a>(known: impl IntoIterator<Item = &'a Secret>) -> Result<Self> {
        Spellings::of(known.into_iter().flat_map(|secret| &secret.matches)).map(Self)
    }

    pub fn apply(&self, text: &str) -> String {
        mask(&self.0.replaced(text, MASK))
    }
}

/// Hides what looks like a secret.
pub fn mask(text: &str) -> String {
    let found = recognise::in_text(text);
    if found.is_empty() {
        return text.to_owned();
    }
    match Spellings::of(&found) {
        Ok(spellings) => spellings.replaced(text, MASK),
        Err(_) => MASK.to_owned(),
    }
}
