//! Tells whether a `uv.lock` is older than its project's requirements.
//!
//! `uv sync` would lock again. sifready leaves a project's files alone, so it asks the user to.

use pep508_rs::Requirement;
use serde::Deserialize;

use crate::formats::pip::pylock::{Lock, LockedPackage};
use crate::formats::pip::requirement::{is_met_by, normalise_name, parse_pep508};

#[derive(Deserialize)]
struct UvLock {
    #[serde(default)]
    package: Vec<UvPackage>,
}

#[derive(Deserialize)]
struct UvPackage {
    #[serde(default)]
    metadata: Metadata,
}

/// What a project required when it was locked.
#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(default, rename = "requires-dist")]
    requirements: Vec<RecordedRequirement>,
}

#[derive(Deserialize)]
struct RecordedRequirement {
    name: String,
    #[serde(default)]
    specifier: String,
}

impl RecordedRequirement {
    /// Whether it has the same name and bounds.
    fn is(&self, requirement: &Requirement) -> bool {
        parse_pep508(&format!("{}{}", self.name, self.specifier)).is_ok_and(|own| {
            own.name == requirement.name && own.version_or_url == requirement.version_or_url
        })
    }
}

/// Returns the first requirement that came after the lock, and that none of the packages `exported` from it meets.
///
/// One that the lock has recorded may go unmet, because of a marker or an override.
pub fn first_unlocked<'a>(
    requirements: &'a [String],
    lock_text: &str,
    exported: &Lock,
) -> Option<&'a String> {
    let lock: UvLock = toml::from_str(lock_text).ok()?;
    let is_covered = |requirement: Requirement| {
        let mut recorded = lock
            .package
            .iter()
            .flat_map(|package| &package.metadata.requirements);
        let mut packages = exported.packages.iter();
        recorded.any(|record| record.is(&requirement))
            || packages.any(|package| meets(package, &requirement))
    };
    requirements
        .iter()
        .find(|line| !parse_pep508(line).map_or(true, is_covered))
}

/// Whether a locked package meets a requirement. uv applies no bounds to one that has a source of its own.
fn meets(package: &LockedPackage, requirement: &Requirement) -> bool {
    let has_own_source =
        package.vcs.is_some() || package.directory.is_some() || package.archive.is_some();
    let version = package.version.as_ref().and_then(|text| text.parse().ok());
    let is_in_bounds = version.is_none_or(|version| is_met_by(requirement, &version));
    normalise_name(&package.name) == requirement.name.as_ref() && (has_own_source || is_in_bounds)
}
