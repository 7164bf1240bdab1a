//! Finds and replaces known secrets, in one pass over a text however many there are.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::recognise::Match;
use super::values::is_distinctive;
use crate::common::error::{Result, ResultExt};

/// What may stand between a secret's name and its value.
const SEPARATORS: [&str; 7] = ["=", ":", " ", "=\"", "='", " \"", " '"];

/// One way in which a secret stands in a text.
struct Spelling {
    /// The secret's index.
    secret: usize,
    before: String,
    after: &'static str,
}

/// Lists the text that may come before and after a secret, for each of its spellings.
fn surroundings(secret: &Match) -> Vec<(String, &'static str)> {
    // Distinctive secrets get all of these too, so that the longer wins where one secret begins with another.
    let mut surroundings = Vec::new();
    for separator in SEPARATORS {
        surroundings.push((format!("{}{separator}", secret.name), ""));
    }
    // As in `user:password@host`.
    surroundings.push((":".into(), "@"));
    if !secret.lead.is_empty() {
        surroundings.push((secret.lead.clone(), ""));
    }
    if is_distinctive(&secret.value) {
        surroundings.push((String::new(), ""));
    }
    surroundings
}

/// A searcher for known secrets.
/// A distinctive secret counts anywhere. A weak one counts only where the text around it says that it is the secret.
pub struct Spellings {
    searcher: AhoCorasick,
    /// The spellings, in the order of the searcher's patterns.
    spellings: Vec<Spelling>,
}

impl Spellings {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a Match>) -> Result<Self> {
        let mut spellings = Vec::new();
        let mut patterns = Vec::new();
        for (index, secret) in secrets.into_iter().enumerate() {
            for (before, after) in surroundings(secret) {
                patterns.push(format!("{before}{}{after}", secret.value));
                spellings.push(Spelling {
                    secret: index,
                    before,
                    after,
                });
            }
        }
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(patterns)
            .with_context(|| "the image's secrets cannot be masked")?;
        Ok(Self {
            searcher,
            spellings,
        })
    }

    /// Returns the index of each secret that is found in a text.
    pub fn found_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = usize> {
        self.searcher
            .find_iter(text)
            .map(|found| self.spellings[found.pattern()].secret)
    }

    /// Returns the text with each secret replaced. The text around a secret stays.
    pub fn replaced(&self, text: &str, replacement: &str) -> String {
        let mut result = String::new();
        self.searcher
            .replace_all_with(text, &mut result, |found, _, result| {
                let spelling = &self.spellings[found.pattern()];
                result.extend([&spelling.before, replacement, spelling.after]);
                true
            });
        result
    }
}
