//! What `inspect` shows: labels, the recipe, and the scripts, both inside the image and as objects beside it.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::blob::Blob;
use crate::error::Result;
use crate::image::digest::digest_of_stream;
use crate::launcher::{APPS, FOLDER, LABELS, RECIPE, STOCK_SCRIPTS};
use crate::report::Change;
use crate::rootfs::Rootfs;
use crate::source::sif::{self, Object};
use crate::subject::Subject;
use crate::text::printable;

const SOURCE_LABEL: &str = "org.sifready.source-digest";
const REPAIRS_LABEL: &str = "org.sifready.repairs";

/// Everything but the partition. A SIF's other objects, such as an SBOM, are carried over.
pub fn objects(subject: &mut Subject, changes: &[Change]) -> Result<Vec<Object>> {
    let labels = Value::Object(labels(subject, changes)?);
    subject.rootfs.put_file(LABELS, 0o644, format!("{labels:#}\n"))?;
    let source = &subject.source;
    if !source.form.is_built() || !subject.rootfs.exists(RECIPE) {
        // Not the path that was typed: the bytes depend on the image alone.
        let name =
            source.name.clone().or(source.digest.as_ref().map(ToString::to_string)).unwrap_or_else(|| "unnamed".into());
        subject.rootfs.put_file(
            RECIPE,
            0o644,
            format!("Bootstrap: {}\nFrom: {}\n", source.form.bootstrap().unwrap_or("scratch"), printable(&name)),
        )?;
    }
    let mut attributes = attributes(&subject.rootfs, Path::new(FOLDER));
    let apps = subject.rootfs.names_in(APPS).map(|app| (app.to_string(), attributes_of_app(&subject.rootfs, &app)));
    attributes
        .extend(Some(Map::from_iter(apps)).filter(|apps| !apps.is_empty()).map(|apps| ("apps".into(), apps.into())));
    let mut config = source.config.clone();
    config.set_list(
        "Env",
        &subject.env.variables().iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
    );
    let object = |kind, name: &str, text: String| Object {
        kind,
        name: name.into(),
        extra: Vec::new(),
        data: Blob::of_bytes(text.into_bytes()),
    };
    let own_recipe = source.sif_objects.iter().find(|object| object.kind == sif::DEFINITION).cloned();
    let regenerated = [
        own_recipe
            .unwrap_or_else(|| object(sif::DEFINITION, "", subject.rootfs.text(RECIPE).unwrap_or_default().into())),
        object(
            sif::JSON,
            sif::INSPECT_METADATA,
            json!({"data": {"attributes": attributes}, "type": "container"}).to_string(),
        ),
        object(
            sif::JSON,
            sif::OCI_CONFIG,
            Some(config.runtime_section()).filter(|section| section.is_object()).map_or("{}".into(), Value::to_string),
        ),
    ];
    let is_carried = |object: &&Object| {
        !matches!(object.kind, sif::DEFINITION | sif::SIGNATURE)
            && ![sif::INSPECT_METADATA, sif::OCI_CONFIG].contains(&object.name.as_str())
    };
    Ok(regenerated.into_iter().chain(source.sif_objects.iter().filter(is_carried).cloned()).collect())
}

/// Repairs are recorded by rule, never by value, since a value may be what had to go.
fn labels(subject: &Subject, changes: &[Change]) -> Result<Map<String, Value>> {
    let (mut labels, source) = (subject.labels(), &subject.source);
    let earlier = labels.get(REPAIRS_LABEL).and_then(Value::as_str).unwrap_or_default().to_owned();
    let made = changes.iter().map(|change| change.rule.as_deref().unwrap_or("requested-env-edit"));
    let repairs: BTreeSet<&str> =
        earlier.split(", ").filter(|rule| !matches!(*rule, "" | "none")).chain(made).collect();
    let of_file = source.file.as_ref().map(|file| digest_of_stream(file.reader(), None)).transpose()?;
    let digest = source.digest.clone().or(of_file).or(subject.verified.first().map(|layer| layer.digest.clone()));
    labels.insert("org.sifready.version".into(), env!("CARGO_PKG_VERSION").into());
    // A SIF that is fixed again still comes from the same image.
    if let Some(digest) = digest.filter(|_| !source.form.is_built() || !labels.contains_key(SOURCE_LABEL)) {
        labels.insert(SOURCE_LABEL.into(), digest.to_string().into());
    }
    labels.insert(
        REPAIRS_LABEL.into(),
        if repairs.is_empty() { "none".into() } else { Vec::from_iter(repairs).join(", ").into() },
    );
    Ok(labels)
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
    let mut attributes: Map<String, Value> =
        files.into_iter().filter_map(|(key, file)| Some((key.into(), text(&folder.join(file))?))).collect();
    let scripts = rootfs
        .names_in(folder.join("env"))
        .filter(|name| !STOCK_SCRIPTS.contains(&&**name))
        .map(|name| folder.join("env").join(&*name));
    attributes.insert(
        "environment".into(),
        Map::from_iter(scripts.filter_map(|path| Some((path.to_string_lossy().into(), text(&path)?)))).into(),
    );
    attributes.extend(
        rootfs
            .text(folder.join("labels.json"))
            .and_then(|labels| serde_json::from_str(&labels).ok())
            .map(|labels| ("labels".into(), labels)),
    );
    attributes
}
