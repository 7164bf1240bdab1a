//! Patterns for names, as users type them on the command line and in a profile.

use globset::{GlobBuilder, GlobMatcher};

use super::error::{Result, ResultExt};

/// Any number of patterns, of which one must match.
#[derive(Clone, Debug, Default)]
pub struct Globs(Vec<GlobMatcher>);

impl Globs {
    pub fn parse<T: AsRef<str>>(patterns: impl IntoIterator<Item = T>) -> Result<Self> {
        let compile = |pattern: T| {
            GlobBuilder::new(pattern.as_ref())
                .build()
                .map(|glob| glob.compile_matcher())
                .with_context(|| "a pattern is not valid")
        };
        patterns
            .into_iter()
            .map(compile)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// A name such as `A[0]` also matches itself.
    pub fn matches(&self, text: &str) -> bool {
        self.0
            .iter()
            .any(|glob| glob.is_match(text) || glob.glob().glob() == text)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
