//! What a site's admins decide about findings.

use std::collections::BTreeMap;

use jiff::civil::Date;

use crate::common::globs::Globs;
use crate::model::finding::Severity;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Nothing turns the rule off.
    pub severities: BTreeMap<String, Option<Severity>>,
    pub denied_env: Globs,
    /// `NAME`, or `NAME=value` where the value is required too.
    pub required_env: Vec<String>,
    pub build_only_env: Globs,
    pub waivers: Vec<Waiver>,
    /// Each rule id that it names, with its line. Only the engine knows which ids exist.
    pub named_rules: Vec<(String, usize)>,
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
        let file_name = input
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or(input);
        self.rule == rule
            && (self.images.is_empty()
                || self.images.matches(input)
                || self.images.matches(file_name))
            && (self.subjects.is_empty() || self.subjects.matches(subject))
    }
}
