//! Opens an image through the `manifest.json` of `docker save`, which names members and not digests.

use std::path::Path;

use super::budget::DocumentBudget;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::SavedImage;
use crate::input::layer::{Dialect, Layer, Storage};
use crate::input::oci;
use crate::input::select::{Candidate, ImageChoice, choose};
use crate::input::source::{Form, LayeredImage, Opened, Quirk, Source};
use crate::input::store::Store;

/// One image of `manifest.json`, with its config read.
struct ListedImage {
    config: Config,
    is_config_edited: bool,
    layer_members: Vec<String>,
}

/// Reads the config of each listed image, chooses one image, and opens its layers.
pub fn open(store: Store, images: Vec<SavedImage>, selection: &ImageChoice) -> Result<Opened> {
    if images.len() > limits::MANIFESTS {
        bail!(
            "it lists more images than the limit of {}",
            limits::MANIFESTS
        );
    }
    let mut budget = DocumentBudget::default();
    let mut candidates = Vec::new();
    for image in images {
        candidates.push(read_candidate(store, image, &mut budget)?);
    }
    let chosen = choose(candidates, selection)?;
    let listed = chosen.item;

    let layers = open_layers(store, &listed)?;
    let form = if store.is_tar() {
        Form::DockerArchive
    } else {
        Form::ExtractedArchive
    };
    let image = LayeredImage {
        form,
        name: chosen.names.into_iter().next(),
        digest: Some(listed.config.original_digest()),
        layers: Some(layers),
        is_default_choice: true,
    };
    let mut opened = Opened::new(Source::Layered(image), listed.config);
    if listed.is_config_edited {
        opened.quirks.push(Quirk::EditedConfig);
    }
    Ok(opened)
}

fn read_candidate(
    store: Store,
    image: SavedImage,
    budget: &mut DocumentBudget,
) -> Result<Candidate<ListedImage>> {
    let member = required_member(store, &image.config)?;
    let bytes = member.document().with_context(|| "its config")?;
    budget.charge(bytes.len() as u64)?;
    let named_digest = digest_in_config_name(&image.config);
    let is_config_edited = named_digest.is_some_and(|digest| digest.verify(&bytes).is_err());
    let config = Config::parse(bytes).with_context(|| "its config")?;
    Ok(Candidate {
        names: image.repo_tags.unwrap_or_default(),
        platform: config.platform(),
        id: config.original_digest().to_string(),
        item: ListedImage {
            config,
            is_config_edited,
            layer_members: image.layers.unwrap_or_default(),
        },
    })
}

fn open_layers(store: Store, image: &ListedImage) -> Result<Vec<Layer>> {
    oci::ensure_layer_count(image.layer_members.len())?;
    let mut layers = Vec::new();
    for name in &image.layer_members {
        layers.push(Layer {
            content: Storage::Tar(required_member(store, name)?),
            digest: digest_in_layer_name(name),
            diff_id: None,
            is_diff_id_known: false,
            media_type: None,
            dialect: Dialect::Oci,
        });
    }
    oci::set_diff_ids(&mut layers, &image.config)?;
    Ok(layers)
}

fn required_member(store: Store, name: &str) -> Result<Blob> {
    match store.get(name)? {
        Some(blob) => Ok(blob),
        None => bail!("it is incomplete or truncated: {name} is missing"),
    }
}

/// Extracts the digest from a config's name, which is `HEX.json`, `sha256:HEX` or `blobs/sha256/HEX`.
fn digest_in_config_name(name: &str) -> Option<Digest> {
    let last = name.rsplit(['/', ':']).next()?;
    let hex = last.trim_end_matches(".json");
    Digest::parse(&format!("sha256:{hex}")).ok()
}

/// Extracts the digest from a layer's name. Returns `None` outside `blobs/`, where the name is not the digest.
fn digest_in_layer_name(name: &str) -> Option<Digest> {
    let algorithm_and_hex = Path::new(name).strip_prefix("blobs").ok()?.to_str()?;
    Digest::parse(&algorithm_and_hex.replace('/', ":")).ok()
}
