//! Chooses one image where an input holds several.

use std::collections::{BTreeMap, BTreeSet};

use crate::common::error::{Result, bail};
use crate::common::text::list;
use crate::formats::oci::platform::Platform;

/// Anything shorter is not taken for the start of an id.
const SHORTEST_ID: usize = 6;
/// How many images or platforms a message names.
const MOST_LISTED: usize = 20;

/// What the user and the site say about which image is meant.
#[derive(Clone, Default)]
pub struct ImageChoice {
    /// A name, a tag, the start of an id, or `@POSITION`.
    pub image: Option<String>,
    pub platform: Option<Platform>,
    /// The site's platform is preferred. An image for another is still opened, so that a rule can say what is wrong.
    pub site_platform: Option<Platform>,
}

/// One image of an input, described alike for every form of input.
pub struct Candidate<T> {
    pub names: Vec<String>,
    pub platform: Platform,
    /// The digest of its config or manifest: the same image may be listed under several names.
    pub id: String,
    /// What the caller needs to open it.
    pub item: T,
}

impl<T> Candidate<T> {
    fn has_id(&self, wanted: &str) -> bool {
        let own_hex = self.id.trim_start_matches("sha256:");
        let wanted_hex = wanted.trim_start_matches("sha256:");
        wanted.len() >= SHORTEST_ID && own_hex.starts_with(wanted_hex)
    }

    fn has_name_or_tag(&self, wanted: &str) -> bool {
        let tag = format!(":{wanted}");
        self.names
            .iter()
            .any(|name| short_name(name) == short_name(wanted) || name.ends_with(&tag))
    }
}

/// Removes the default parts of a name, so that `docker.io/library/debian` equals `debian:latest`.
fn short_name(name: &str) -> &str {
    name.trim_start_matches("docker.io/")
        .trim_start_matches("library/")
        .trim_start_matches("localhost/")
        .trim_end_matches(":latest")
}

/// Narrows by name and then by platform. Fails, naming the choices, unless exactly one image is left.
pub fn choose<T>(candidates: Vec<Candidate<T>>, selection: &ImageChoice) -> Result<Candidate<T>> {
    let mut shortlist = Shortlist {
        by_position: candidates.into_iter().enumerate().collect(),
    };
    if let Some(wanted) = &selection.image {
        shortlist.keep_named(wanted)?;
    }
    shortlist.ensure_names_are_of_one_image()?;
    if let Some(wanted) = shortlist.wanted_platform(selection) {
        shortlist.keep_platform(&wanted)?;
    }
    shortlist.into_only_image()
}

/// The candidates that are left. Each keeps its position in the input, by which the user can name it.
struct Shortlist<T> {
    by_position: BTreeMap<usize, Candidate<T>>,
}

impl<T> Shortlist<T> {
    fn candidates(&self) -> impl Iterator<Item = &Candidate<T>> {
        self.by_position.values()
    }

    fn platforms(&self) -> BTreeSet<String> {
        self.candidates()
            .map(|image| image.platform.to_string())
            .collect()
    }

    /// Lists the candidates for a message, each by its first name or else its position.
    fn list_names(&self) -> String {
        let mut names = BTreeSet::new();
        for (position, image) in &self.by_position {
            let name = image.names.first().cloned();
            names.insert(name.unwrap_or_else(|| format!("@{position}")));
        }
        list(names, MOST_LISTED)
    }

    /// Keeps the candidates that match a name, tag, id or position. Fails if none does.
    fn keep_named(&mut self, wanted: &str) -> Result<()> {
        let all = self.list_names();
        self.by_position.retain(|position, image| {
            image.has_id(wanted)
                || image.has_name_or_tag(wanted)
                || wanted == format!("@{position}")
        });
        if self.by_position.is_empty() {
            bail!("it holds no image named {wanted}, only {all}");
        }
        Ok(())
    }

    /// Fails if the candidates are different images.
    /// Platforms of one image share its names, and names of one image share its ids.
    fn ensure_names_are_of_one_image(&self) -> Result<()> {
        let mut ids_by_names: BTreeMap<&[String], BTreeSet<&str>> = BTreeMap::new();
        for image in self.candidates() {
            ids_by_names
                .entry(&image.names)
                .or_default()
                .insert(&image.id);
        }
        let distinct: BTreeSet<_> = ids_by_names.into_values().collect();
        if distinct.len() > 1 {
            bail!(
                "it holds several images: {}; choose one with --image",
                self.list_names()
            );
        }
        Ok(())
    }

    /// Returns the platform to narrow by: the user's, else the site's if a candidate suits it, else amd64 if there are
    /// several. Returns `None` if there is no reason to choose.
    fn wanted_platform(&self, selection: &ImageChoice) -> Option<Platform> {
        if let Some(asked) = &selection.platform {
            return Some(asked.clone());
        }
        if let Some(of_site) = &selection.site_platform
            && self.candidates().any(|image| image.platform.suits(of_site))
        {
            return Some(of_site.clone());
        }
        if self.platforms().len() > 1 {
            return Some(Platform::linux("amd64"));
        }
        None
    }

    /// Keeps the candidates for this platform, and fails if there are none.
    /// An exact match wins over a platform that merely suits.
    fn keep_platform(&mut self, wanted: &Platform) -> Result<()> {
        let all = list(self.platforms(), MOST_LISTED);
        self.by_position
            .retain(|_, image| image.platform.suits(wanted));
        if self.by_position.is_empty() {
            bail!("it has no image for {wanted}, only for {all}; choose with --platform");
        }
        if self.candidates().any(|image| image.platform == *wanted) {
            self.by_position
                .retain(|_, image| image.platform == *wanted);
        }
        Ok(())
    }

    fn into_only_image(self) -> Result<Candidate<T>> {
        let ids: BTreeSet<&String> = self.candidates().map(|image| &image.id).collect();
        if ids.len() > 1 {
            let choices = self
                .by_position
                .iter()
                .map(|(position, image)| format!("@{position} ({})", image.platform));
            let all = list(choices, MOST_LISTED);
            bail!("it holds several images: {all}; choose one with --image or --platform");
        }
        match self.by_position.into_values().next() {
            Some(chosen) => Ok(chosen),
            None => bail!("it holds no image"),
        }
    }
}
