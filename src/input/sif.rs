//! Opens a SIF: its root file system, its config and its other objects.

use serde_json::{Value, json};

use super::layer::{Layer, Storage};
use super::source::{BuiltImage, Opened, Source};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::oci::config::Config;
use crate::formats::oci::manifest::parse_json;
use crate::formats::oci::platform::Architecture;
use crate::formats::sif::{self, SifObject};

pub fn open(blob: &Blob) -> Result<Opened> {
    let mut objects = sif::objects(blob)?;
    if objects
        .iter()
        .any(|object| object.kind == sif::OCI_ROOT_INDEX)
    {
        bail!(
            "it is an OCI-SIF, which is not supported; check the OCI image that it was made from"
        );
    }
    let Some(root_index) = objects.iter().position(SifObject::is_root_file_system) else {
        bail!("this SIF has no root file system")
    };
    let root = objects.remove(root_index);
    ensure_squashfs(&root)?;

    let architecture = root
        .partition()
        .and_then(|partition| Architecture::of_sif(&partition.arch))
        .map_or("", |known| known.oci);
    let config = Config::synthetic(architecture, runtime_section(&objects)?);
    let image = BuiltImage {
        layers: vec![Layer::literal(Storage::SquashFs(root.data))],
        root_relations: root.relations,
        file: Some(blob.clone()),
        digest: None,
        objects,
    };
    Ok(Opened::new(Source::Built(image), config))
}

fn ensure_squashfs(root: &SifObject) -> Result<()> {
    match root.partition().map(|partition| partition.fs_type.get()) {
        Some(sif::FS_SQUASHFS) => Ok(()),
        Some(sif::FS_EXT3) => bail!(
            "its root file system is ext3, which is not supported; convert it with `apptainer build new.sif old.sif`"
        ),
        Some(sif::FS_ENCRYPTED_SQUASHFS | sif::FS_GOCRYPTFS_SQUASHFS) => {
            bail!("it is encrypted; check the image that it was built from")
        }
        _ => bail!("its root file system is not a SquashFS"),
    }
}

/// Reads the inner `config` object of the image that the SIF was built from, which is all that a SIF keeps of a config.
/// Returns an empty object if it is absent.
fn runtime_section(objects: &[SifObject]) -> Result<Value> {
    let Some(object) = objects.iter().find(|object| object.name == sif::OCI_CONFIG) else {
        return Ok(json!({}));
    };
    let bytes = object.data.document().with_context(|| sif::OCI_CONFIG)?;
    parse_json(&bytes).with_context(|| sif::OCI_CONFIG)
}
