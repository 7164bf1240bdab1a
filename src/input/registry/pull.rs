//! The steps of a pull: find a server that answers, choose a manifest, and fetch the config and the layers.

use super::client::Client;
use super::endpoint::Endpoint;
use super::fetcher::BlobFetcher;
use super::mirrors;
use super::reference::ImageReference;
use crate::common::blob::Blob;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::progress::Progress;
use crate::common::resources::Resources;
use crate::common::{limits, process_limits, text};
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::{Descriptor, Manifest};
use crate::http::cache::Cache;
use crate::http::settings::Settings;
use crate::input::oci;
use crate::input::select::{Candidate, ImageChoice, choose};
use crate::input::source::{Form, LayeredImage, Opened, Source};

/// The digest that a reference has now.
pub fn resolve(reference: &str, settings: &Settings, resources: &Resources) -> Result<Digest> {
    let reference = ImageReference::parse(reference)?;
    if let Some(digest) = reference.digest() {
        return Digest::parse(digest);
    }
    let (_, digest) =
        ask_first_that_answers(&reference, settings, &resources.progress, |client| {
            client.manifest_digest(reference.tag())
        })?;
    Ok(digest)
}

/// Fetches an image's manifest and config, and begins to fetch its layers if they are wanted.
pub fn open(
    reference: &str,
    selection: &ImageChoice,
    settings: &Settings,
    resources: &Resources,
    wants_layers: bool,
) -> Result<Opened> {
    let reference = ImageReference::parse(reference)?;
    let (client, top) =
        ask_first_that_answers(&reference, settings, &resources.progress, |client| {
            top_manifest(client, &reference)
        })?;
    let (digest, manifest) = image_manifest(&client, top, selection)?;
    if sif_layer(&manifest).is_some() {
        bail!("it is a SIF, and not a Docker image; write oras:// in place of docker://");
    }
    if let Some(kind) = manifest.artifact() {
        bail!("it is an artifact of type {kind}, not a container image");
    }
    let Some(config_descriptor) = manifest.config else {
        bail!("its manifest has no config")
    };
    let layer_descriptors = manifest.layers.unwrap_or_default();
    oci::ensure_readable(&layer_descriptors)?;

    let fetcher = BlobFetcher {
        client,
        cache: Cache::locate(settings, resources),
        progress: resources.progress.clone(),
        keeps_blobs_open: process_limits::can_hold_open(layer_descriptors.len()),
    };
    let config = fetch_config(&fetcher, &config_descriptor)?;
    ensure_platform(&config, selection)?;
    let (layers, quirks) = if wants_layers {
        let blobs = fetcher.fetch_layers(&layer_descriptors)?;
        let (layers, quirks) = oci::layers_of(&config, &layer_descriptors, blobs)?;
        (Some(layers), quirks)
    } else {
        (None, Vec::new())
    };

    // Without the tag, because older runtimes refuse a reference that has both.
    let from = format!("{}@{digest}", reference.name());
    let image = LayeredImage {
        form: Form::Registry,
        name: Some(format!("{}:{}", reference.name(), reference.tag())),
        digest: Some(digest),
        layers,
        is_default_choice: true,
    };
    let mut opened = Opened::new(Source::Layered(image), config);
    opened.quirks = quirks;
    opened.from = Some(from);
    Ok(opened)
}

/// Fetches the SIF that `apptainer push` has stored under a reference.
pub fn fetch_sif(
    reference: &str,
    selection: &ImageChoice,
    settings: &Settings,
    resources: &Resources,
) -> Result<Blob> {
    let reference = ImageReference::parse(reference)?;
    let (client, top) =
        ask_first_that_answers(&reference, settings, &resources.progress, |client| {
            top_manifest(client, &reference)
        })?;
    let (_, manifest) = image_manifest(&client, top, selection)?;
    let Some(layer) = sif_layer(&manifest) else {
        bail!("it holds no SIF; for a Docker image, write docker:// in place of oras://")
    };
    let fetcher = BlobFetcher {
        client,
        cache: Cache::locate(settings, resources),
        progress: resources.progress.clone(),
        keeps_blobs_open: true,
    };
    resources
        .progress
        .begin_stage("downloading", layer.size.unwrap_or(0));
    fetcher
        .fetch(layer)?
        .ok_or_else(|| Error::new("the registry does not have its SIF"))
}

/// The layer that is a whole SIF. Old releases of Singularity misspelt the start of its type.
fn sif_layer(manifest: &Manifest) -> Option<&Descriptor> {
    manifest.layers.iter().flatten().find(|layer| {
        layer
            .media_type
            .as_ref()
            .is_some_and(|kind| kind.contains("/vnd.sylabs.sif.layer."))
    })
}

/// Asks each mirror and then the registry itself, and returns the one that answered.
fn ask_first_that_answers<T>(
    reference: &ImageReference,
    settings: &Settings,
    progress: &Progress,
    ask: impl Fn(&Client) -> Result<T>,
) -> Result<(Client, T)> {
    let ask_at = |endpoint: Endpoint| {
        let client = Client::new(endpoint, settings, progress)?;
        let answer = ask(&client)?;
        Ok((client, answer))
    };
    let origin = reference.origin(settings);
    let mirrors = mirrors::find(&origin, settings).unwrap_or_else(|error| {
        progress.warn(&format!("{error}; going on without mirrors"));
        Vec::new()
    });
    for endpoints in mirrors {
        let mut causes = Vec::new();
        for endpoint in endpoints {
            let url = endpoint.url();
            match ask_at(endpoint) {
                Ok(answered) => return Ok(answered),
                Err(error) => causes.push(format!("{url}: {error}")),
            }
        }
        progress.warn(&format!(
            "going on without the mirror {}",
            causes.join("; ")
        ));
    }
    ask_at(origin)
}

/// The manifest or index that the reference names. A digest wins over a tag.
fn top_manifest(client: &Client, reference: &ImageReference) -> Result<Vec<u8>> {
    let Some(digest) = reference.digest() else {
        return client.manifest(reference.tag());
    };
    let bytes = client.manifest(digest)?;
    Digest::parse(digest)?
        .verify(&bytes)
        .with_context(|| "its manifest")?;
    Ok(bytes)
}

/// Descends through indexes, fetching only the manifest of the chosen platform.
fn image_manifest(
    client: &Client,
    mut bytes: Vec<u8>,
    selection: &ImageChoice,
) -> Result<(Digest, Manifest)> {
    for _ in 0..limits::INDEX_DEPTH {
        let manifest = Manifest::parse(&bytes).with_context(|| "its manifest")?;
        if manifest.manifests.is_none() {
            return Ok((Digest::of(&bytes), manifest));
        }
        let digest = choose_from_index(&manifest, selection)?;
        bytes = client.manifest(&digest.to_string())?;
        digest.verify(&bytes).with_context(|| "its manifest")?;
    }
    bail!(
        "its indexes exceed the limit of {} levels",
        limits::INDEX_DEPTH
    )
}

/// By platform alone, since the reference has named the image.
fn choose_from_index(index: &Manifest, selection: &ImageChoice) -> Result<Digest> {
    let mut candidates = Vec::new();
    for child in index
        .first_for_each_platform()
        .into_iter()
        .take(limits::MANIFESTS)
    {
        candidates.push(Candidate {
            names: Vec::new(),
            platform: child.platform.clone().unwrap_or_default().normalised(),
            id: child.digest.clone(),
            item: child,
        });
    }
    let selection = ImageChoice {
        image: None,
        ..selection.clone()
    };
    choose(candidates, &selection)?.item.digest()
}

/// Refuses an image for another platform before its layers are fetched.
fn ensure_platform(config: &Config, selection: &ImageChoice) -> Result<()> {
    let platform = config.platform();
    platform.ensure_linux()?;
    if let Some(wanted) = &selection.platform
        && !platform.suits(wanted)
    {
        bail!("it has no image for {wanted}, only for {platform}");
    }
    Ok(())
}

fn fetch_config(fetcher: &BlobFetcher, descriptor: &Descriptor) -> Result<Config> {
    if descriptor
        .size
        .is_some_and(|size| size > limits::JSON_BYTES)
    {
        bail!(
            "its config is larger than the limit of {}",
            text::size(limits::JSON_BYTES)
        );
    }
    let Some(blob) = fetcher.fetch(descriptor)? else {
        bail!("the registry does not have its config")
    };
    let bytes = oci::verified_document(descriptor, &blob)?;
    Config::parse(bytes).with_context(|| "its config")
}
