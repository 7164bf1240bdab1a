//! What `inspect` shows: labels, the recipe, and the scripts, both inside the image and as objects beside it.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::common::blob::Blob;
use crate::formats::block_index;
use crate::formats::sif::{self, Relations, SifObject};
use crate::image::Image;
use crate::image::launcher::paths::{APPS, FOLDER, RECIPE, STOCK_SCRIPTS};
use crate::image::rootfs::tree::Rootfs;

/// The attributes that are the text of a file, and that file's name.
const TEXT_ATTRIBUTES: [(&str, &str); 5] = [
    ("runscript", "runscript"),
    ("startscript", "startscript"),
    ("test", "test"),
    ("helpfile", "runscript.help"),
    ("deffile", "Singularity"),
];

/// Makes every object of the SIF but the root partition.
/// An input SIF's other objects, such as an SBOM, are carried over.
pub fn objects(image: &Image) -> Vec<SifObject> {
    let mut objects = vec![
        definition(image),
        text_object(
            sif::JSON,
            sif::INSPECT_METADATA,
            inspect_metadata(&image.rootfs),
        ),
        text_object(sif::JSON, sif::OCI_CONFIG, oci_config(image)),
    ];
    for object in image.source.sif_objects() {
        if is_carried_over(object) {
            objects.push(object.clone());
        } else if object.kind == sif::JSON
            && let Some(successor) = objects.iter_mut().find(|new| new.name == object.name)
        {
            successor.relations = object.relations;
        }
    }
    objects
}

/// Whether an input SIF's object is copied.
/// A signature would no longer hold, and the definition, metadata, config and block index are made afresh.
fn is_carried_over(object: &SifObject) -> bool {
    !matches!(object.kind, sif::DEFINITION | sif::SIGNATURE)
        && !matches!(
            object.name.as_str(),
            sif::INSPECT_METADATA | sif::OCI_CONFIG | block_index::OBJECT_NAME
        )
}

fn text_object(kind: u32, name: &str, text: String) -> SifObject {
    SifObject {
        kind,
        name: name.into(),
        extra: Vec::new(),
        relations: Relations::default(),
        data: Blob::of_bytes(text.into_bytes()),
    }
}

/// Returns the original SIF's own definition file, or else the one inside the image.
fn definition(image: &Image) -> SifObject {
    let originals = image.source.sif_objects();
    if let Some(original) = originals
        .iter()
        .find(|object| object.kind == sif::DEFINITION)
    {
        return original.clone();
    }
    let recipe = image.rootfs.text(RECIPE).unwrap_or_default();
    text_object(sif::DEFINITION, "", recipe.into())
}

/// Serialises the config's inner section, with the variables that a process gets as its Env.
fn oci_config(image: &Image) -> String {
    let mut env = Vec::new();
    for (name, value) in image.env.variables() {
        env.push(format!("{name}={value}"));
    }
    let mut config = image.config.clone();
    config.set_list("Env", &env);
    let section = config.runtime_section();
    if section.is_object() {
        section.to_string()
    } else {
        "{}".into()
    }
}

fn inspect_metadata(rootfs: &Rootfs) -> String {
    let mut attributes = attributes_in(rootfs, Path::new(FOLDER));
    let mut apps = Map::new();
    for app in rootfs.names_in(APPS) {
        let folder = Path::new(APPS).join(&*app).join("scif");
        apps.insert(app.into(), attributes_in(rootfs, &folder).into());
    }
    if !apps.is_empty() {
        attributes.insert("apps".into(), apps.into());
    }
    json!({"data": {"attributes": attributes}, "type": "container"}).to_string()
}

/// Collects the scripts and labels in `folder`, which is that of the container or of one SCIF app.
fn attributes_in(rootfs: &Rootfs, folder: &Path) -> Map<String, Value> {
    let mut attributes = Map::new();
    for (key, file_name) in TEXT_ATTRIBUTES {
        if let Some(text) = rootfs.text(folder.join(file_name)) {
            attributes.insert(key.into(), text.trim_end().into());
        }
    }
    let scripts = env_scripts_in(rootfs, &folder.join("env"));
    attributes.insert("environment".into(), scripts.into());
    if let Some(text) = rootfs.text(folder.join("labels.json"))
        && let Ok(labels) = serde_json::from_str(&text)
    {
        attributes.insert("labels".into(), labels);
    }
    attributes
}

/// Returns the text of each env script by its path, without the runtimes' own.
fn env_scripts_in(rootfs: &Rootfs, folder: &Path) -> Map<String, Value> {
    let mut scripts = Map::new();
    for name in rootfs.names_in(folder) {
        if STOCK_SCRIPTS.contains(&&*name) {
            continue;
        }
        let path = folder.join(&*name);
        if let Some(text) = rootfs.text(&path) {
            scripts.insert(path.to_string_lossy().into(), text.trim_end().into());
        }
    }
    scripts
}
