//! Opens a SIF: its root file system, its config and its other objects.

use serde_json::{Value, json};

use super::layer::{Layer, Storage};
use super::source::{BuiltImage, Opened, Source};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::oci::config::Config;
use crate::formats::oci::manifest::parse_json;
use crate::formats::oci::platform::ARCHITECTURES;
use crate::formats::sif::{OCI_CONFIG, OCI_ROOT_INDEX, objects};

pub fn open(blob: &Blob) -> Result<Opened> {
    let mut objects = objects(blob)?;
    if objects.iter().any(|object| object.kind == OCI_ROOT_INDEX) {
        bail!(
            "it is an OCI-SIF, which is not supported; check the OCI image that it was made from"
        );
    }
    let Some(primary) = objects
        .iter()
        .position(|object| matches!(object.partition(), Some((_, 2))))
    else {
        bail!("this SIF has no root file system")
    };
    let partition = objects.remove(primary);
    match partition.partition() {
        Some((1, _)) => {}
        Some((2, _)) => bail!(
            "its root file system is ext3, which is not supported; convert it with `apptainer build new.sif old.sif`"
        ),
        Some((5 | 6, _)) => bail!("it is encrypted; check the image that it was built from"),
        _ => bail!("its root file system is not a SquashFS"),
    }
    let architecture = ARCHITECTURES
        .iter()
        .find(|known| partition.extra[8..].starts_with(known.sif_code.as_bytes()));
    let section: Value = match objects.iter().find(|object| object.name == OCI_CONFIG) {
        Some(object) => object
            .data
            .document()
            .and_then(|bytes| parse_json(&bytes))
            .with_context(|| OCI_CONFIG)?,
        None => json!({}),
    };
    let config = Config::synthetic(architecture.map_or("", |known| known.oci), section);
    let root = Layer::literal(Storage::SquashFs(partition.data));
    Ok(Opened::new(
        Source::Built(BuiltImage {
            root,
            sif: Some(blob.clone()),
            objects,
        }),
        config,
    ))
}
