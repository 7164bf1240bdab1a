//! Makes layers from a manifest and its blobs, for every form of input that has manifests.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::layer::{Dialect, Layer, Storage, sniff_compression};
use super::source::Quirk;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::compression::Compression;
use crate::formats::oci::config::Config;
use crate::formats::oci::manifest::Descriptor;

/// Decodes the bytes that a descriptor carries in its `data` field. Returns `None` if it has none.
pub fn inline_data(descriptor: &Descriptor) -> Result<Option<Blob>> {
    let data = descriptor.data.as_deref().unwrap_or_default();
    if data.is_empty() {
        return Ok(None);
    }
    let bytes = BASE64_STANDARD
        .decode(data)
        .with_context(|| "inline data is not base64")?;
    Ok(Some(Blob::of_bytes(bytes)))
}

/// Reads a whole manifest or config, and checks it against its descriptor's digest.
pub fn verified_document(descriptor: &Descriptor, blob: &Blob) -> Result<Vec<u8>> {
    let context = || &descriptor.digest;
    let bytes = blob.document().with_context(context)?;
    let digest = descriptor.digest().with_context(context)?;
    digest.verify(&bytes).with_context(context)?;
    Ok(bytes)
}

pub fn ensure_layer_count(layers: usize) -> Result<()> {
    if layers > limits::LAYERS {
        bail!("it has more layers than the limit of {}", limits::LAYERS);
    }
    Ok(())
}

/// Refuses, before anything large is fetched, the layers that cannot be read.
pub fn ensure_readable(descriptors: &[Descriptor]) -> Result<()> {
    ensure_layer_count(descriptors.len())?;
    for descriptor in descriptors {
        let media_type = descriptor.media_type.as_deref().unwrap_or_default();
        if media_type.ends_with("+encrypted") {
            bail!(
                "its layers are encrypted; decrypt them first with `skopeo copy --decryption-key`"
            );
        }
        if media_type.contains("squashfs") || media_type.contains(".sif.") {
            bail!(
                "its layers are of type {media_type}, which is not supported; pull it as a SIF file and check that"
            );
        }
    }
    Ok(())
}

/// Makes an image's layers from their descriptors, and notes the quirks of their compression.
/// `blobs` holds each layer's bytes; a `None` there is an error.
pub fn layers_of(
    config: &Config,
    descriptors: &[Descriptor],
    blobs: Vec<Option<Blob>>,
) -> Result<(Vec<Layer>, Vec<Quirk>)> {
    let mut layers = Vec::new();
    let mut quirks = Vec::new();
    for (index, (descriptor, blob)) in descriptors.iter().zip(blobs).enumerate() {
        let blob = whole_blob(index, descriptor, blob)?;
        let layer = Layer {
            content: Storage::Tar(blob.clone()),
            digest: Some(descriptor.digest()?),
            diff_id: None,
            is_diff_id_known: false,
            media_type: descriptor.media_type.clone(),
            dialect: dialect_of(descriptor),
        };
        // The first bytes of a download may be a long way off. The scan will tell its compression.
        if !layer.is_downloaded() {
            add_compression_quirks(&mut quirks, index, &layer, sniff_compression(&blob)?);
        }
        layers.push(layer);
    }
    set_diff_ids(&mut layers, config)?;
    Ok((layers, quirks))
}

/// Notes a compression that is unusual, or is not the one that the manifest states.
pub fn add_compression_quirks(
    quirks: &mut Vec<Quirk>,
    index: usize,
    layer: &Layer,
    found: Compression,
) {
    if let Some(stated) = &layer.media_type
        && !describes(stated, found)
    {
        quirks.push(Quirk::WrongMediaType {
            layer: index,
            stated: stated.clone(),
            found,
        });
    }
    let is_usual = matches!(found, Compression::None | Compression::Gzip);
    if !is_usual && !quirks.contains(&Quirk::LayerCompression(found)) {
        quirks.push(Quirk::LayerCompression(found));
    }
}

/// Returns the layer's blob. Fails unless it is there and has the stated size.
fn whole_blob(index: usize, descriptor: &Descriptor, blob: Option<Blob>) -> Result<Blob> {
    let name = format!("layer {} ({})", index + 1, descriptor.digest);
    let Some(blob) = blob else {
        if let Some([url, ..]) = descriptor.urls.as_deref() {
            bail!("{name} is a foreign layer, kept outside the image at {url}");
        }
        bail!("{name} is missing; pull the image again for this platform, then save it");
    };
    if let Some(size) = descriptor.size
        && size != blob.size
    {
        bail!(
            "{name} is truncated or corrupt: it has {} bytes, not {size}",
            blob.size
        );
    }
    Ok(blob)
}

fn dialect_of(descriptor: &Descriptor) -> Dialect {
    let mut annotations = descriptor.annotations.iter().flatten();
    if annotations.any(|(key, _)| key.ends_with("stargz/toc.digest")) {
        Dialect::Estargz
    } else {
        Dialect::Oci
    }
}

/// Whether a media type is right for a layer with this compression.
fn describes(media_type: &str, found: Compression) -> bool {
    if media_type.is_empty() {
        return true;
    }
    // Docker's one layer type says gzip whatever the layer holds.
    if media_type.contains("vnd.docker") && found == Compression::None {
        return true;
    }
    let stated = if media_type.ends_with("gzip") {
        Compression::Gzip
    } else if media_type.ends_with("zstd") {
        Compression::Zstd
    } else {
        Compression::None
    };
    stated == found
}

/// Gives each layer the diff id that the config lists for it. A config may list none.
pub fn set_diff_ids(layers: &mut [Layer], config: &Config) -> Result<()> {
    let ids = config.diff_ids()?;
    if !ids.is_empty() && ids.len() != layers.len() {
        bail!(
            "its config lists {} layers and its manifest {}",
            ids.len(),
            layers.len()
        );
    }
    for (layer, id) in layers.iter_mut().zip(ids) {
        layer.diff_id = Some(id);
    }
    Ok(())
}
