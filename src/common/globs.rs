//! Patterns for names, as users type them on the command line and in a profile.

use globset::{Glob, GlobMatcher};

use super::error::{Result, ResultExt};

/// Any number of patterns, of which one must match.
#[derive(Clone, Debug, Default)]
pub struct Globs(Vec<GlobMatcher>);

impl Globs {
    pub fn parse<T: AsRef<str>>(patterns: impl IntoIterator<Item = T>) -> Result<Self> {
        let mut matchers = Vec::new();
        for pattern in patterns {
            let glob = Glob::new(pattern.as_ref()).with_context(|| "a pattern is not valid")?;
            matchers.push(glob.compile_matcher());
        }
        Ok(Self(matchers))
    }

    /// Whether any pattern matches the text. A pattern such as `A[0]` also matches its own literal text.
    pub fn matches(&self, text: &str) -> bool {
        self.0
            .iter()
            .any(|matcher| matcher.is_match(text) || matcher.glob().glob() == text)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
