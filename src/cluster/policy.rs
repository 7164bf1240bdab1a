//! What a site's admins decide about findings.

use std::collections::BTreeMap;

use jiff::civil::Date;

use crate::common::globs::Globs;
use crate::formats::oci::digest::Digest;
use crate::model::finding::Severity;

/// The `[policy]` table of a profile: what a site demands of images, and what it lets pass.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The severities that the site sets, by rule id. `None` turns the rule off.
    pub severities: BTreeMap<String, Option<Severity>>,
    pub denied_env: Globs,
    /// `NAME`, or `NAME=value` where the value is required too.
    pub required_env: Vec<String>,
    pub build_only_env: Globs,
    pub waivers: Vec<Waiver>,
    /// Each rule id that the policy names, with its line. Only the engine knows which ids exist.
    pub named_rules: Vec<(String, usize)>,
}

/// An exception that makes some findings of one rule notes, for a stated reason and a limited time.
#[derive(Clone, Debug)]
pub struct Waiver {
    pub rule: String,
    /// The images that it applies to. Here and in the next two fields, an empty list matches everything.
    pub images: Globs,
    pub digests: Vec<Digest>,
    pub subjects: Globs,
    pub reason: String,
    /// The last day on which it holds.
    pub expires: Date,
}

impl Waiver {
    /// Whether the waiver matches this finding. The expiry date is not checked here.
    pub fn covers(&self, rule: &str, input: &str, digest: Option<&Digest>, subject: &str) -> bool {
        self.rule == rule
            && self.covers_input(input)
            && self.covers_digest(digest)
            && self.covers_subject(subject)
    }

    fn covers_digest(&self, digest: Option<&Digest>) -> bool {
        self.digests.is_empty() || digest.is_some_and(|digest| self.digests.contains(digest))
    }

    /// Whether the waiver's patterns match the input as it was typed, or its file name.
    fn covers_input(&self, input: &str) -> bool {
        let path = input.trim_end_matches('/');
        let file_name = path.rsplit('/').next().unwrap_or(path);
        self.images.is_empty() || self.images.matches(input) || self.images.matches(file_name)
    }

    fn covers_subject(&self, subject: &str) -> bool {
        self.subjects.is_empty() || self.subjects.matches(subject)
    }
}
