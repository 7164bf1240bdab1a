//! What `inspect` shows: labels, the recipe, and the scripts, both inside the image and as objects beside it.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::common::blob::Blob;
use crate::formats::sif::{self, SifObject};
use crate::image::Image;
use crate::image::launcher::paths::{APPS, FOLDER, RECIPE, STOCK_SCRIPTS};
use crate::image::rootfs::tree::Rootfs;

/// Everything but the partition. A SIF's other objects, such as an SBOM, are carried over.
pub fn objects(image: &Image) -> Vec<SifObject> {
    let source = &image.source;
    let mut attributes = attributes(&image.rootfs, Path::new(FOLDER));
    let apps = image
        .rootfs
        .names_in(APPS)
        .map(|app| (app.to_string(), attributes_of_app(&image.rootfs, &app)));
    attributes.extend(
        Some(Map::from_iter(apps))
            .filter(|apps| !apps.is_empty())
            .map(|apps| ("apps".into(), apps.into())),
    );
    let mut config = image.config.clone();
    config.set_list(
        "Env",
        &image
            .env
            .variables()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>(),
    );
    let object = |kind, name: &str, text: String| SifObject {
        kind,
        name: name.into(),
        extra: Vec::new(),
        data: Blob::of_bytes(text.into_bytes()),
    };
    let own_recipe = source
        .sif_objects()
        .iter()
        .find(|object| object.kind == sif::DEFINITION)
        .cloned();
    let regenerated = [
        own_recipe.unwrap_or_else(|| {
            object(
                sif::DEFINITION,
                "",
                image.rootfs.text(RECIPE).unwrap_or_default().into(),
            )
        }),
        object(
            sif::JSON,
            sif::INSPECT_METADATA,
            json!({"data": {"attributes": attributes}, "type": "container"}).to_string(),
        ),
        object(
            sif::JSON,
            sif::OCI_CONFIG,
            Some(config.runtime_section())
                .filter(|section| section.is_object())
                .map_or("{}".into(), Value::to_string),
        ),
    ];
    let is_carried = |object: &&SifObject| {
        !matches!(object.kind, sif::DEFINITION | sif::SIGNATURE)
            && ![sif::INSPECT_METADATA, sif::OCI_CONFIG].contains(&object.name.as_str())
    };
    regenerated
        .into_iter()
        .chain(source.sif_objects().iter().filter(is_carried).cloned())
        .collect()
}

fn attributes_of_app(rootfs: &Rootfs, app: &str) -> Value {
    attributes(rootfs, &Path::new(APPS).join(app).join("scif")).into()
}

fn attributes(rootfs: &Rootfs, folder: &Path) -> Map<String, Value> {
    let text = |path: &Path| rootfs.text(path).map(|text| Value::from(text.trim_end()));
    let files = [
        ("runscript", "runscript"),
        ("startscript", "startscript"),
        ("test", "test"),
        ("helpfile", "runscript.help"),
        ("deffile", "Singularity"),
    ];
    let mut attributes: Map<String, Value> = files
        .into_iter()
        .filter_map(|(key, file)| Some((key.into(), text(&folder.join(file))?)))
        .collect();
    let scripts = rootfs
        .names_in(folder.join("env"))
        .filter(|name| !STOCK_SCRIPTS.contains(&&**name))
        .map(|name| folder.join("env").join(&*name));
    attributes.insert(
        "environment".into(),
        Map::from_iter(
            scripts.filter_map(|path| Some((path.to_string_lossy().into(), text(&path)?))),
        )
        .into(),
    );
    attributes.extend(
        rootfs
            .text(folder.join("labels.json"))
            .and_then(|labels| serde_json::from_str(&labels).ok())
            .map(|labels| ("labels".into(), labels)),
    );
    attributes
}
