//! What a site's admins decide about findings.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobMatcher};
use jiff::civil::Date;

use crate::error::{Doing, Result};
use crate::finding::Severity;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Nothing turns the rule off.
    pub severities: BTreeMap<String, Option<Severity>>,
    pub denied_env: Globs,
    /// `NAME`, or `NAME=value` where the value is required too.
    pub required_env: Vec<String>,
    pub build_only_env: Globs,
    pub waivers: Vec<Waiver>,
}

#[derive(Clone, Debug)]
pub struct Waiver {
    pub rule: String,
    /// Empty lists match everything.
    pub images: Globs,
    pub subjects: Globs,
    pub reason: String,
    /// The last day on which it holds.
    pub expires: Date,
}

impl Waiver {
    pub fn covers(&self, rule: &str, input: &str, subject: &str) -> bool {
        let file_name = input.trim_end_matches('/').rsplit('/').next().unwrap_or(input);
        self.rule == rule
            && (self.images.is_empty() || self.images.matches(input) || self.images.matches(file_name))
            && (self.subjects.is_empty() || self.subjects.matches(subject))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Globs(Vec<GlobMatcher>);

impl Globs {
    pub fn parse<T: AsRef<str>>(patterns: impl IntoIterator<Item = T>) -> Result<Self> {
        let compile = |pattern: T| {
            GlobBuilder::new(pattern.as_ref())
                .build()
                .map(|glob| glob.compile_matcher())
                .doing(|| "a pattern is not valid")
        };
        patterns.into_iter().map(compile).collect::<Result<_>>().map(Self)
    }

    /// A name such as `A[0]` also matches itself.
    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|glob| glob.is_match(text) || glob.glob().glob() == text)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
