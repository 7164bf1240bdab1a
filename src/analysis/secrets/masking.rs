//! Keeps secrets out of reports and messages.

use super::recognise;
use super::secret::Secret;
use super::spellings::Spellings;
use crate::common::error::Result;

/// The text that replaces a secret in a report.
const MASK: &str = "[masked]";

/// Hides an image's secrets, and anything else that looks like one.
pub struct Mask(Spellings);

impl Mask {
    /// Makes a mask for these secrets. `logins` are masked too, whether or not the image holds them.
    pub fn new(secrets: &[Secret], logins: &[String]) -> Result<Self> {
        let logins: Vec<Secret> = logins.iter().map(|login| Secret::of_login(login)).collect();
        let matches = secrets
            .iter()
            .chain(&logins)
            .flat_map(|secret| &secret.matches);
        Ok(Self(Spellings::of(matches)?))
    }

    pub fn apply(&self, text: &str) -> String {
        mask(&self.0.replaced(text, MASK))
    }
}

/// Hides what looks like a secret. Where that fails, it hides the whole text.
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
