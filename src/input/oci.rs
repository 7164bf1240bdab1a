//! From a manifest and its blobs to layers, for every form that has manifests.

use base64::Engine;

use super::layer::{Dialect, Layer, Storage};
use super::source::Quirk;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::compression::Compression;
use crate::formats::oci::config::Config;
use crate::formats::oci::manifest::Descriptor;

pub fn inline_data(descriptor: &Descriptor) -> Result<Option<Blob>> {
    let decode = |data| {
        base64::engine::general_purpose::STANDARD
            .decode(data)
            .with_context(|| "inline data is not base64")
    };
    Ok(descriptor
        .data
        .as_ref()
        .filter(|data| !data.is_empty())
        .map(decode)
        .transpose()?
        .map(Blob::of_bytes))
}

pub fn verified_document(descriptor: &Descriptor, blob: &Blob) -> Result<Vec<u8>> {
    let read = || {
        let bytes = blob.document()?;
        descriptor.digest()?.verify(&bytes).map(|()| bytes)
    };
    read().with_context(|| &descriptor.digest)
}

/// Refuses, before anything large is fetched, the layers that cannot be read.
pub fn ensure_readable(descriptors: &[Descriptor]) -> Result<()> {
    if descriptors.len() > limits::LAYERS {
        bail!("it has more layers than the limit of {}", limits::LAYERS);
    }
    for kind in descriptors
        .iter()
        .filter_map(|descriptor| descriptor.media_type.as_deref())
    {
        if kind.ends_with("+encrypted") {
            bail!(
                "its layers are encrypted; decrypt them first with `skopeo copy --decryption-key`"
            );
        }
        if kind.contains("squashfs") || kind.contains(".sif.") {
            bail!(
                "its layers are of type {kind}, which is not supported; pull it as a SIF file and check that"
            );
        }
    }
    Ok(())
}

/// `blobs` holds each layer's bytes, or nothing where they are absent.
pub fn layers_of(
    config: &Config,
    descriptors: &[Descriptor],
    blobs: Vec<Option<Blob>>,
) -> Result<(Vec<Layer>, Vec<Quirk>)> {
    let (mut layers, mut quirks) = (Vec::new(), Vec::new());
    for (index, (descriptor, blob)) in descriptors.iter().zip(blobs).enumerate() {
        let name = format!("layer {} ({})", index + 1, descriptor.digest);
        let blob = match (blob, &descriptor.urls) {
            (Some(blob), _) => blob,
            (None, Some(urls)) if !urls.is_empty() => {
                bail!(
                    "{name} is a foreign layer, kept outside the image at {}",
                    urls[0]
                )
            }
            (None, _) => {
                bail!("{name} is missing; pull the image again for this platform, then save it")
            }
        };
        if let Some(size) = descriptor.size.filter(|&size| size != blob.size) {
            bail!(
                "{name} is truncated or corrupt: it has {} bytes, not {size}",
                blob.size
            );
        }
        let found = Compression::sniff(&blob.head(512)?);
        if let Some(stated) = descriptor
            .media_type
            .as_ref()
            .filter(|stated| !describes(stated, found))
        {
            quirks.push(Quirk::WrongMediaType {
                layer: index,
                stated: stated.clone(),
                found,
            });
        }
        if !matches!(found, Compression::None | Compression::Gzip)
            && !quirks.contains(&Quirk::LayerCompression(found))
        {
            quirks.push(Quirk::LayerCompression(found));
        }
        let is_estargz = descriptor
            .annotations
            .iter()
            .flatten()
            .any(|(key, _)| key.ends_with("stargz/toc.digest"));
        let dialect = if is_estargz {
            Dialect::Estargz
        } else {
            Dialect::Oci
        };
        layers.push(Layer {
            content: Storage::Tar(blob),
            digest: Some(descriptor.digest()?),
            diff_id: None,
            dialect,
        });
    }
    Ok((with_diff_ids(config, layers)?, quirks))
}

fn describes(media_type: &str, found: Compression) -> bool {
    let stated = [Compression::Gzip, Compression::Zstd]
        .into_iter()
        .find(|kind| media_type.ends_with(kind.name()));
    // Docker's one layer type says gzip whatever the layer holds.
    media_type.is_empty()
        || stated.unwrap_or(Compression::None) == found
        || (media_type.contains("vnd.docker") && found == Compression::None)
}

pub fn with_diff_ids(config: &Config, mut layers: Vec<Layer>) -> Result<Vec<Layer>> {
    let ids = config.diff_ids()?;
    if !ids.is_empty() && ids.len() != layers.len() {
        bail!(
            "its config lists {} layers and its manifest {}",
            ids.len(),
            layers.len()
        );
    }
    layers
        .iter_mut()
        .zip(ids)
        .for_each(|(layer, id)| layer.diff_id = Some(id));
    Ok(layers)
}
