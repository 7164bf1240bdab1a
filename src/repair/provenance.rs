//! Records in a SIF where it came from and what was done to it.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::common::error::Result;
use crate::common::text::printable;
use crate::formats::oci::digest::digest_of_stream;
use crate::image::Image;
use crate::image::launcher::paths::{LABELS, RECIPE};
use crate::input::source::{BuiltImage, Source};
use crate::model::report::Change;

const SOURCE_LABEL: &str = "org.sifready.source-digest";
const REPAIRS_LABEL: &str = "org.sifready.repairs";

pub fn record(image: &mut Image, changes: &[Change]) -> Result<()> {
    let labels = Value::Object(labels(image, changes)?);
    image
        .rootfs
        .put_file(LABELS, 0o644, format!("{labels:#}\n"))?;
    let source = &image.source;
    if !source.is_built() || !image.rootfs.exists(RECIPE) {
        // Not the path that was typed: the bytes depend on the image alone.
        let name = source
            .name()
            .map(str::to_owned)
            .or(source.digest().map(ToString::to_string))
            .unwrap_or_else(|| "unnamed".into());
        image.rootfs.put_file(
            RECIPE,
            0o644,
            format!(
                "Bootstrap: {}\nFrom: {}\n",
                source.form().bootstrap().unwrap_or("scratch"),
                printable(&name)
            ),
        )?;
    }

    Ok(())
}

/// Repairs are recorded by rule, never by value, since a value may be what had to go.
fn labels(image: &Image, changes: &[Change]) -> Result<Map<String, Value>> {
    let (mut labels, source) = (image.labels(), &image.source);
    let earlier = labels
        .get(REPAIRS_LABEL)
        .and_then(Value::as_str)
        .unwrap_or_default()
        .to_owned();
    let made = changes
        .iter()
        .map(|change| change.rule.as_deref().unwrap_or("requested-env-edit"));
    let repairs: BTreeSet<&str> = earlier
        .split(", ")
        .filter(|rule| !matches!(*rule, "" | "none"))
        .chain(made)
        .collect();
    let of_file = match source {
        Source::Built(BuiltImage {
            sif: Some(file), ..
        }) => Some(digest_of_stream(file.reader(), None)?),
        _ => None,
    };
    let digest = source
        .digest()
        .cloned()
        .or(of_file)
        .or(image.verified.first().map(|layer| layer.digest.clone()));
    labels.insert(
        "org.sifready.version".into(),
        env!("CARGO_PKG_VERSION").into(),
    );
    // A SIF that is fixed again still comes from the same image.
    if let Some(digest) =
        digest.filter(|_| !source.is_built() || !labels.contains_key(SOURCE_LABEL))
    {
        labels.insert(SOURCE_LABEL.into(), digest.to_string().into());
    }
    labels.insert(
        REPAIRS_LABEL.into(),
        if repairs.is_empty() {
            "none".into()
        } else {
            Vec::from_iter(repairs).join(", ").into()
        },
    );
    Ok(labels)
}
