//! The secrets in an image's metadata, each with everywhere that it stands.

use std::collections::{BTreeMap, BTreeSet};

use super::place::SecretPlace;
use super::recognise::{self, Match};
use super::spellings::Spellings;
use super::texts::{Text, metadata_texts};
use crate::analysis::context::Context;

/// One secret value, with everywhere that it stands.
#[derive(Clone, Debug, Default)]
pub struct Secret {
    /// Each way in which it was recognised, Env's first. Never empty.
    pub matches: Vec<Match>,
    /// Where it was recognised.
    pub places: BTreeSet<SecretPlace>,
    /// Where the same value stands with nothing to say that it is a secret.
    pub copies: BTreeSet<SecretPlace>,
}

impl Secret {
    /// Returns the secrets in the image's metadata.
    /// Those that were recognised come first, in the order of their values.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(find).as_slice()
    }

    /// Makes a secret of a password or token that a package index was given. It is a secret wherever it appears.
    pub fn of_login(login: &str) -> Self {
        const SHORTEST_ASSIGNED: usize = 6;
        // A weak one counts only in a URL, and as the value of a variable.
        let leads: &[&str] = if login.len() < SHORTEST_ASSIGNED {
            &[""]
        } else {
            &["=", "=\"", "='"]
        };
        let with_lead = |lead: &&str| Match {
            name: "an index's login".into(),
            value: login.into(),
            lead: lead.to_string(),
            is_guess: false,
        };
        Self {
            matches: leads.iter().map(with_lead).collect(),
            ..Self::default()
        }
    }

    pub fn name(&self) -> &str {
        &self.matches[0].name
    }

    pub fn value(&self) -> &str {
        &self.matches[0].value
    }

    /// Whether nothing but a name such as `DB_SECRET` suggests it.
    pub fn is_guess(&self) -> bool {
        self.matches.iter().all(|found| found.is_guess)
    }

    /// Whether it was recognised only in the login of a URL.
    pub fn is_url_login(&self) -> bool {
        self.matches
            .iter()
            .all(|found| found.lead.starts_with("://"))
    }

    /// Returns its places and its copies.
    pub fn everywhere(&self) -> impl Iterator<Item = &SecretPlace> {
        self.places.union(&self.copies)
    }

    /// Returns the names of the variables that hold it, in Env or in a script.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.everywhere().filter_map(SecretPlace::variable)
    }
}

fn find(context: &Context) -> Vec<Secret> {
    let texts = metadata_texts(context.image, context.output.keeps_layers);
    let mut secrets = recognised_in(&texts);
    for login in &context.image.logins {
        match secrets.iter_mut().find(|secret| secret.value() == login) {
            Some(known) => known.matches.extend(Secret::of_login(login).matches),
            None => secrets.push(Secret::of_login(login)),
        }
    }
    add_copies(&mut secrets, &texts);
    secrets.retain(|secret| secret.everywhere().next().is_some());
    secrets
}

/// Recognises the secrets in these texts, and merges the matches that have the same value.
fn recognised_in(texts: &[Text]) -> Vec<Secret> {
    let mut by_value: BTreeMap<String, Secret> = BTreeMap::new();
    let mut seen = BTreeSet::new();
    for text in texts {
        let matches = match &text.name {
            Some(name) => recognise::in_pair(name, &text.text),
            None => recognise::in_text(&text.text),
        };
        for found in matches {
            let secret = by_value.entry(found.value.clone()).or_default();
            secret.places.insert(text.place.clone());
            let is_new = seen.insert((found.value.clone(), found.name.clone(), found.lead.clone()));
            if is_new {
                secret.matches.push(found);
            }
        }
    }
    by_value.into_values().collect()
}

/// Records each further place in which a known secret's value appears.
fn add_copies(secrets: &mut [Secret], texts: &[Text]) {
    let mut owners = Vec::new();
    for (index, secret) in secrets.iter().enumerate() {
        owners.extend(std::iter::repeat_n(index, secret.matches.len()));
    }
    // A failure here comes again when the report is masked, and ends the job there.
    let Ok(spellings) = Spellings::of(secrets.iter().flat_map(|secret| &secret.matches)) else {
        return;
    };
    for text in texts {
        for index in spellings.found_in(&text.text) {
            let secret = &mut secrets[owners[index]];
            if !secret.places.contains(&text.place) {
                secret.copies.insert(text.place.clone());
            }
        }
    }
}
