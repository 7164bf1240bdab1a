//! Pulls an image from a registry into the cache. The only code that uses the network.

pub mod cache;
mod challenge;
mod client;
mod credentials;
mod mirrors;
mod proxy;
mod retry;
pub mod settings;
mod tls;
mod transport;

use oci_spec::distribution::Reference;

use super::oci;
use super::select::{Candidate, Selection, choose};
use super::source::{Form, LayeredImage, Opened, Source};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::{Event, Resources, in_parallel};
use crate::common::{limits, process_limits, text};
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::{Descriptor, Manifest};
use cache::Cache;
use client::Client;
use mirrors::Endpoint;
use settings::Settings;

const PARALLEL_DOWNLOADS: usize = 4;

fn parse_reference(text: &str) -> Result<Reference> {
    text.parse().with_context(|| {
        format!("`{text}` is not an image reference such as docker://rocm/jax:latest")
    })
}

/// The digest that a reference has now.
pub fn resolve(text: &str, settings: &Settings, resources: &Resources) -> Result<Digest> {
    let reference = parse_reference(text)?;
    if let Some(digest) = reference.digest() {
        return Digest::parse(digest);
    }
    let tag = reference.tag().unwrap_or("latest");
    let (_, digest) = ask_first_that_answers(&reference, settings, resources, |client| {
        client.manifest_digest(tag)
    })?;
    Ok(digest)
}

/// Asks each mirror and then the registry itself, and returns the one that answered.
fn ask_first_that_answers<'a, T>(
    reference: &Reference,
    settings: &'a Settings,
    resources: &'a Resources,
    ask: impl Fn(&Client) -> Result<T>,
) -> Result<(Client<'a>, T)> {
    let warn = |message: String| resources.progress.tell(Event::Warning(&message));
    let ask_at = |endpoint: Endpoint| {
        let client = Client::new(endpoint, settings, &resources.progress)?;
        let answer = ask(&client)?;
        Ok((client, answer))
    };
    let origin = Endpoint::of(reference, settings);
    let mirrors = mirrors::of(&origin, settings).unwrap_or_else(|error| {
        warn(format!("{error}; going on without mirrors"));
        Vec::new()
    });
    for endpoints in mirrors {
        let mut causes = Vec::new();
        for endpoint in endpoints {
            let url = endpoint.url();
            match ask_at(endpoint) {
                Err(error) => causes.push(format!("{url}: {error}")),
                answered => return answered,
            }
        }
        warn(format!("going on without the mirror {}", causes.join("; ")));
    }
    ask_at(origin)
}

fn top_manifest(client: &Client, reference: &Reference) -> Result<Vec<u8>> {
    let bytes = client.manifest(reference.digest().or(reference.tag()).unwrap_or("latest"))?;
    if let Some(digest) = reference.digest() {
        Digest::parse(digest)?
            .verify(&bytes)
            .with_context(|| "its manifest")?;
    }
    Ok(bytes)
}

pub fn open(
    text: &str,
    selection: &Selection,
    settings: &Settings,
    resources: &Resources,
    wants_layers: bool,
) -> Result<Opened> {
    let reference = parse_reference(text)?;
    let (client, top) = ask_first_that_answers(&reference, settings, resources, |client| {
        top_manifest(client, &reference)
    })?;
    let selection = Selection {
        image: None,
        ..selection.clone()
    };
    let (digest, manifest) = image_manifest(&client, top, &selection)?;
    let Some(config) = &manifest.config else {
        bail!("its manifest has no config")
    };
    let layers = manifest.layers.as_deref().unwrap_or_default();
    oci::ensure_readable(layers)?;
    if config.size.is_some_and(|size| size > limits::JSON_BYTES) {
        bail!(
            "its config is larger than the limit of {}",
            text::size(limits::JSON_BYTES)
        );
    }
    let cache = Cache::locate(settings, resources);
    let fetch = |descriptor: &Descriptor| -> Result<Option<Blob>> {
        if let Some(blob) = oci::inline_data(descriptor)? {
            return Ok(Some(blob));
        }
        let digest = descriptor.digest()?;
        let blob = cache.fetch(
            &digest,
            |file| client.download(descriptor, file),
            &resources.progress,
        )?;
        // An open blob outlives `cache clean`, but there may be more layers than descriptors.
        if process_limits::can_hold_open(layers.len()) {
            return Ok(blob);
        }
        Ok(Blob::closed(&cache.path_of(&digest)).ok().or(blob))
    };
    let Some(raw) = fetch(config)? else {
        bail!("the registry does not have its config")
    };
    let config =
        Config::parse(oci::verified_document(config, &raw)?).with_context(|| "its config")?;
    config.platform().ensure_linux()?;
    if let Some(wanted) = selection
        .platform
        .filter(|wanted| !config.platform().suits(wanted))
    {
        bail!(
            "it has no image for {wanted}, only for {}",
            config.platform()
        );
    }
    let (layers, quirks) = if wants_layers {
        let bytes = layers
            .iter()
            .filter_map(|layer| layer.size)
            .fold(0, u64::saturating_add);
        resources.progress.tell(Event::Stage {
            name: "downloading",
            bytes,
        });
        let blobs = in_parallel(
            layers,
            PARALLEL_DOWNLOADS.min(process_limits::most_jobs()),
            fetch,
        )?;
        let (layers, quirks) = oci::layers_of(&config, layers, blobs)?;
        (Some(layers), quirks)
    } else {
        (None, Vec::new())
    };
    // Without the tag, because older runtimes refuse a reference that has both.
    let untagged = text.split('@').next().unwrap_or(text);
    let repository = untagged
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(untagged, |(name, _)| name);
    let name = format!("{repository}:{}", reference.tag().unwrap_or("latest"));
    let from = Some(format!("{repository}@{digest}"));
    let image = LayeredImage {
        form: Form::Registry,
        name: Some(name),
        digest: Some(digest),
        layers,
        is_default_choice: true,
    };
    Ok(Opened {
        quirks,
        from,
        ..Opened::new(Source::Layered(image), config)
    })
}

/// Descends through indexes, fetching only the manifest of the chosen platform.
fn image_manifest(
    client: &Client,
    mut bytes: Vec<u8>,
    selection: &Selection,
) -> Result<(Digest, Manifest)> {
    for _ in 0..limits::INDEX_DEPTH {
        let manifest = Manifest::parse(&bytes).with_context(|| "its manifest")?;
        if let Some(kind) = manifest.artifact() {
            bail!("it is an artifact of type {kind}, not a container image");
        }
        if manifest.manifests.is_none() {
            return Ok((Digest::of(&bytes), manifest));
        }
        let images = manifest
            .first_for_each_platform()
            .into_iter()
            .take(limits::MANIFESTS)
            .map(|child| {
                let platform = child.platform.clone().unwrap_or_default().normalised();
                Candidate {
                    names: Vec::new(),
                    platform,
                    id: child.digest.clone(),
                    item: child,
                }
            });
        let digest = choose(images.collect(), selection)?.item.digest()?;
        bytes = client.manifest(&digest.to_string())?;
        digest.verify(&bytes).with_context(|| "its manifest")?;
    }
    bail!(
        "its indexes exceed the limit of {} levels",
        limits::INDEX_DEPTH
    )
}
