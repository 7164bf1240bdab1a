//! Chooses one image where an input holds several.

use std::collections::BTreeSet;

use crate::common::error::{Result, bail};
use crate::common::text::list;
use crate::formats::oci::platform::Platform;

#[derive(Clone, Default)]
pub struct Selection {
    pub image: Option<String>,
    pub platform: Option<Platform>,
    /// Preferred, but an image without it is still opened, so that a rule can say what is wrong.
    pub site_platform: Option<Platform>,
}

pub struct Candidate<T> {
    pub names: Vec<String>,
    pub platform: Platform,
    /// The digest of its config or manifest: the same image may be listed under several names.
    pub id: String,
    pub item: T,
}

/// `docker.io/library/debian` and `debian:latest` are one name.
fn short_name(name: &str) -> &str {
    name.trim_start_matches("docker.io/")
        .trim_start_matches("library/")
        .trim_start_matches("localhost/")
        .trim_end_matches(":latest")
}

impl<T> Candidate<T> {
    fn answers_to(&self, wanted: &str, position: usize) -> bool {
        let is_id = wanted.len() >= 6
            && self
                .id
                .trim_start_matches("sha256:")
                .starts_with(wanted.trim_start_matches("sha256:"));
        let has_name = |name: &String| {
            short_name(name) == short_name(wanted)
                || name
                    .strip_suffix(wanted)
                    .is_some_and(|rest| rest.ends_with(':'))
        };
        is_id || wanted == format!("@{position}") || self.names.iter().any(has_name)
    }
}

fn describe<'a, T: 'a>(candidates: impl IntoIterator<Item = &'a (usize, Candidate<T>)>) -> String {
    let name = |(position, candidate): &(usize, Candidate<T>)| {
        candidate
            .names
            .first()
            .cloned()
            .unwrap_or(format!("@{position}"))
    };
    list(
        candidates.into_iter().map(name).collect::<BTreeSet<_>>(),
        20,
    )
}

pub fn choose<T>(candidates: Vec<Candidate<T>>, selection: &Selection) -> Result<Candidate<T>> {
    let mut left: Vec<(usize, Candidate<T>)> = candidates.into_iter().enumerate().collect();
    if let Some(wanted) = &selection.image {
        let all = describe(&left);
        left.retain(|(position, candidate)| candidate.answers_to(wanted, *position));
        if left.is_empty() {
            bail!("it holds no image named {wanted}, only {all}");
        }
    }
    // Platforms of one image share its names, and names of one image share its ids.
    let ids_named = |names: &Vec<String>| {
        left.iter()
            .filter(|(_, other)| other.names == *names)
            .map(|(_, other)| &other.id)
            .collect::<BTreeSet<_>>()
    };
    if left
        .iter()
        .any(|(_, candidate)| ids_named(&candidate.names) != ids_named(&left[0].1.names))
    {
        bail!(
            "it holds several images: {}; choose one with --image",
            describe(&left)
        );
    }
    let platforms: BTreeSet<String> = left
        .iter()
        .map(|(_, candidate)| candidate.platform.to_string())
        .collect();
    let is_present = |wanted: &&Platform| {
        left.iter()
            .any(|(_, candidate)| candidate.platform.suits(wanted))
    };
    let preferred = selection
        .platform
        .as_ref()
        .or(selection.site_platform.as_ref().filter(is_present))
        .cloned();
    if let Some(wanted) = preferred.or((platforms.len() > 1).then(|| Platform::linux("amd64"))) {
        left.retain(|(_, candidate)| candidate.platform.suits(&wanted));
        if left.is_empty() {
            bail!(
                "it has no image for {wanted}, only for {}; choose with --platform",
                list(platforms, 20)
            );
        }
        if left
            .iter()
            .any(|(_, candidate)| candidate.platform == wanted)
        {
            left.retain(|(_, candidate)| candidate.platform == wanted);
        }
    }
    if left
        .iter()
        .any(|(_, candidate)| candidate.id != left[0].1.id)
    {
        let all = list(
            left.iter()
                .map(|(position, candidate)| format!("@{position} ({})", candidate.platform)),
            20,
        );
        bail!("it holds several images: {all}; choose one with --image or --platform");
    }
    match left.into_iter().next() {
        Some((_, chosen)) => Ok(chosen),
        None => bail!("it holds no image"),
    }
}
