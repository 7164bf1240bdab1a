//! Finds and replaces known secrets, in one pass over a text however many there are.

use aho_corasick::{AhoCorasick, MatchKind};

use super::recognise::Match;
use crate::common::error::{Result, ResultExt};

const SEPARATORS: [&str; 7] = ["=", ":", " ", "=\"", "='", " \"", " '"];

/// One way in which a secret stands in a text.
struct Spelling {
    secret: usize,
    before: String,
    after: &'static str,
}

/// A distinctive secret counts anywhere. A weak one counts only where the text around it says that it is the secret.
pub struct Spellings {
    searcher: AhoCorasick,
    spellings: Vec<Spelling>,
}

impl Spellings {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a Match>) -> Result<Self> {
        let mut spellings = Vec::new();
        let mut texts = Vec::new();
        for (index, secret) in secrets.into_iter().enumerate() {
            // Distinctive secrets get these too, so that the longer wins where one secret begins with another.
            let mut surroundings = SEPARATORS
                .map(|separator| (format!("{}{separator}", secret.name), ""))
                .to_vec();
            surroundings.push((":".into(), "@"));
            if !secret.lead.is_empty() {
                surroundings.push((secret.lead.clone(), ""));
            }
            if secret.is_distinctive() {
                surroundings.push((String::new(), ""));
            }
            for (before, after) in surroundings {
                texts.push(format!("{before}{}{after}", secret.value));
                spellings.push(Spelling {
                    secret: index,
                    before,
                    after,
                });
            }
        }
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA))
            .build(texts)
            .with_context(|| "the image's secrets cannot be masked")?;
        Ok(Self {
            searcher,
            spellings,
        })
    }

    /// The indexes of the secrets in a text.
    pub fn found_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = usize> {
        self.searcher
            .find_iter(text)
            .map(|found| self.spellings[found.pattern()].secret)
    }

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
