//! Records in a SIF where it came from and what was done to it.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::common::error::Result;
use crate::common::text::printable;
use crate::formats::definition::Definition;
use crate::image::Image;
use crate::image::identity::{ADDED_LABEL_PREFIX, REPAIRS_LABEL, VERSION_LABEL};
use crate::image::launcher::paths::{LABELS, RECIPE};
use crate::input::source::Source;
use crate::model::addition::Addition;
use crate::model::report::Change;

const SOURCE_LABEL: &str = "org.sifready.source-digest";

/// The value of the repairs label where there were none.
const NO_REPAIRS: &str = "none";
/// Stands in for the rule of a change that the user asked for by name.
const REQUESTED_EDIT: &str = "requested-env-edit";
const SLIMMING: &str = "slim";

/// Writes the labels and the definition file that `apptainer inspect` shows.
pub fn record(image: &mut Image, changes: &Changes) -> Result<()> {
    let labels = Value::Object(labels(image, changes));
    image
        .rootfs
        .put_file(LABELS, 0o644, format!("{labels:#}\n"))?;

    let is_from_a_recipe = image.source.is_built() || image.definition.is_some();
    let has_own_recipe = is_from_a_recipe && image.rootfs.exists(RECIPE);
    if !has_own_recipe {
        image
            .rootfs
            .put_file(RECIPE, 0o644, recipe(&image.source))?;
    }
    Ok(())
}

fn recipe(source: &Source) -> String {
    let bootstrap = source.form().bootstrap().unwrap_or("scratch");
    // Not the path that was typed: the bytes depend on the image alone.
    let from = if let Some(name) = source.name() {
        printable(name)
    } else if let Some(digest) = source.digest() {
        digest.to_string()
    } else {
        "unnamed".into()
    };
    format!("Bootstrap: {bootstrap}\nFrom: {from}\n")
}

/// The image's labels with sifready's added.
fn labels(image: &Image, changes: &Changes) -> Map<String, Value> {
    let mut labels = image.labels();
    for (name, value) in image.definition.iter().flat_map(Definition::labels) {
        labels.insert(name.into(), value.into());
    }
    labels.insert(VERSION_LABEL.into(), env!("CARGO_PKG_VERSION").into());

    // A SIF that is fixed again still comes from the same image.
    let keeps_source = image.source.is_built() && labels.contains_key(SOURCE_LABEL);
    if !keeps_source && let Some(digest) = &image.identity.digest {
        labels.insert(SOURCE_LABEL.into(), digest.to_string().into());
    }

    let earlier = labels.get(REPAIRS_LABEL).and_then(Value::as_str);
    let repairs = list_repairs(earlier.unwrap_or_default(), &changes.causes());
    labels.insert(REPAIRS_LABEL.into(), repairs.into());

    for name in &image.removed_packages {
        labels.shift_remove(&format!("{ADDED_LABEL_PREFIX}{name}"));
    }
    for addition in &image.added {
        let (name, value) = label_of(addition);
        labels.insert(name, value.into());
    }
    labels
}

/// Without the path on this machine: the bytes depend on the content alone.
fn label_of(addition: &Addition) -> (String, String) {
    let digest = &addition.digest;
    match &addition.name {
        Some(name) => (
            format!("{ADDED_LABEL_PREFIX}{name}"),
            format!("{} {digest}", addition.source),
        ),
        None => (
            format!("{ADDED_LABEL_PREFIX}{}", addition.path),
            digest.clone(),
        ),
    }
}

/// Repairs are recorded by rule, never by value, since a value may be what had to go.
fn list_repairs(earlier: &str, causes: &[&str]) -> String {
    let mut rules: BTreeSet<&str> = earlier
        .split(", ")
        .filter(|rule| !rule.is_empty() && *rule != NO_REPAIRS)
        .collect();
    rules.extend(causes);
    if rules.is_empty() {
        return NO_REPAIRS.into();
    }
    Vec::from_iter(rules).join(", ")
}

/// What was done to an image, by who asked for it.
#[derive(Clone, Default)]
pub struct Changes {
    /// The edits of variables that the user named.
    pub requested: Vec<Change>,
    /// The packages that were changed so that they import.
    pub cures: Vec<Change>,
    pub slimmed: Vec<Change>,
    pub by_rules: Vec<Change>,
}

impl Changes {
    /// The words by which the label names what made them.
    fn causes(&self) -> Vec<&str> {
        let mut causes: Vec<&str> = self
            .by_rules
            .iter()
            .chain(&self.cures)
            .filter_map(|change| change.rule.as_deref())
            .collect();
        causes.extend((!self.requested.is_empty()).then_some(REQUESTED_EDIT));
        causes.extend((!self.slimmed.is_empty()).then_some(SLIMMING));
        causes
    }

    /// All of them, in the order in which they were made.
    pub fn into_list(self) -> Vec<Change> {
        [self.requested, self.cures, self.slimmed, self.by_rules].concat()
    }
}
