//! Opens an image through indexes and manifests, which name their blobs by digest.

use super::budget::DocumentBudget;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::{Descriptor, Manifest};
use crate::input::oci;
use crate::input::select::{Candidate, ImageChoice, choose};
use crate::input::source::{Form, LayeredImage, Opened, Quirk, Source};
use crate::input::store::Store;

/// The depth of a manifest that no further index stands above.
const TOP_LEVEL: usize = 1;

/// Walks the indexes of an OCI layout or skopeo's `dir:` for images whose manifest and config are really there.
pub struct Layout<'a> {
    store: Store<'a>,
    /// Whether to skip an image whose config does not match its digest.
    /// Docker loads an archive whose config was edited by hand, and manifest.json then leads to it.
    pub skips_edited_configs: bool,
    images: Vec<Candidate<FoundImage>>,
    /// The first thing that was looked for in vain, to explain why there is no image.
    first_missing: Option<String>,
    /// The type of something that is not an image, for the same purpose.
    artifact_type: Option<String>,
    visited_manifests: usize,
    budget: DocumentBudget,
}

/// An image whose manifest and config have been read. Its layers may still be missing.
struct FoundImage {
    manifest_digest: Digest,
    config: Config,
    layers: Vec<Descriptor>,
    is_in_nested_index: bool,
}

impl<'a> Layout<'a> {
    pub fn new(store: Store<'a>) -> Self {
        Self {
            store,
            skips_edited_configs: false,
            images: Vec::new(),
            first_missing: None,
            artifact_type: None,
            visited_manifests: 0,
            budget: DocumentBudget::default(),
        }
    }

    /// Finds the images under a layout's `index.json`. Returns how many entries it has.
    pub fn read_index_json(&mut self, bytes: &[u8]) -> Result<usize> {
        let index = Manifest::parse(bytes).with_context(|| "index.json")?;
        let descriptors = index.manifests.unwrap_or_default();
        for descriptor in &descriptors {
            self.follow(descriptor, &descriptor.names(), TOP_LEVEL)?;
        }
        Ok(descriptors.len())
    }

    /// Finds the images under the `manifest.json` of skopeo's `dir:`, which no descriptor points to.
    pub fn read_manifest_json(&mut self, bytes: &[u8]) -> Result<()> {
        self.read_manifest(bytes, &Descriptor::default(), &[], TOP_LEVEL)
            .with_context(|| "manifest.json")
    }

    pub fn image_count(&self) -> usize {
        self.images.len()
    }

    /// Reads the manifest or index that a descriptor points to, unless it is an attachment or is missing.
    /// `names` are those of the outermost descriptor that has any.
    fn follow(&mut self, descriptor: &Descriptor, names: &[String], depth: usize) -> Result<()> {
        self.visited_manifests += 1;
        if depth > limits::INDEX_DEPTH || self.visited_manifests > limits::MANIFESTS {
            bail!(
                "its indexes exceed the limit of {} levels or {} manifests",
                limits::INDEX_DEPTH,
                limits::MANIFESTS
            );
        }
        if descriptor.is_attachment() || !may_be_manifest(descriptor) {
            if self.artifact_type.is_none() {
                self.artifact_type = descriptor
                    .artifact_type
                    .clone()
                    .or(descriptor.media_type.clone());
            }
            return Ok(());
        }
        match self.document(descriptor)? {
            Some(bytes) => self.read_manifest(&bytes, descriptor, names, depth),
            None => Ok(()),
        }
    }

    /// Follows the entries of an index, or records the image of a manifest.
    fn read_manifest(
        &mut self,
        bytes: &[u8],
        descriptor: &Descriptor,
        names: &[String],
        depth: usize,
    ) -> Result<()> {
        let manifest = Manifest::parse(bytes)?;
        if let Some(artifact_type) = manifest.artifact() {
            self.artifact_type = Some(artifact_type.to_owned());
            return Ok(());
        }
        for child in manifest.first_for_each_platform() {
            if names.is_empty() {
                self.follow(child, &child.names(), depth + 1)?;
            } else {
                self.follow(child, names, depth + 1)?;
            }
        }

        let Some(config_descriptor) = manifest.config else {
            return Ok(());
        };
        let Some(config) = self.read_config(&config_descriptor)? else {
            return Ok(());
        };
        let layers = manifest.layers.unwrap_or_default();
        // Early Docker 25 wrote manifests with no layers; manifest.json then has them.
        if layers.is_empty() && !config.diff_ids()?.is_empty() {
            self.note_missing("the list of layers");
            return Ok(());
        }
        let platform = match &descriptor.platform {
            Some(platform) => platform.clone().normalised(),
            None => config.platform(),
        };
        self.images.push(Candidate {
            names: names.to_vec(),
            platform,
            id: config_descriptor.digest,
            item: FoundImage {
                manifest_digest: Digest::of(bytes),
                config,
                layers,
                is_in_nested_index: depth > TOP_LEVEL,
            },
        });
        Ok(())
    }

    /// Reads and parses an image's config. Returns `None` if it is missing, or was edited and is to be skipped.
    fn read_config(&mut self, descriptor: &Descriptor) -> Result<Option<Config>> {
        if self.skips_edited_configs
            && let Some(blob) = find_blob(self.store, descriptor)?
            && oci::verified_document(descriptor, &blob).is_err()
        {
            return Ok(None);
        }
        let Some(bytes) = self.document(descriptor)? else {
            return Ok(None);
        };
        Config::parse(bytes).with_context(|| "its config").map(Some)
    }

    /// Reads and verifies a manifest or config. If the blob is missing, it records that and returns `None`.
    fn document(&mut self, descriptor: &Descriptor) -> Result<Option<Vec<u8>>> {
        let Some(blob) = find_blob(self.store, descriptor)? else {
            self.note_missing(&descriptor.digest);
            return Ok(None);
        };
        self.budget.charge(blob.size)?;
        oci::verified_document(descriptor, &blob).map(Some)
    }

    fn note_missing(&mut self, what: &str) {
        self.first_missing.get_or_insert_with(|| what.into());
    }

    /// Chooses among the images that were found, and opens that one's layers.
    pub fn open(self, form: Form, selection: &ImageChoice) -> Result<Opened> {
        let store = self.store;
        let candidates = self.into_candidates(selection)?;
        let is_only_image = candidates.len() == 1;
        let chosen = choose(candidates, selection)?;
        let found = chosen.item;

        oci::ensure_readable(&found.layers)?;
        let mut blobs = Vec::new();
        for layer in &found.layers {
            blobs.push(find_blob(store, layer)?);
        }
        let (layers, quirks) = oci::layers_of(&found.config, &found.layers, blobs)?;

        // Of several platforms, a runtime takes that of its own machine.
        // Only amd64, the usual one, is assumed to match.
        let is_default_choice = is_only_image || chosen.platform.architecture == "amd64";
        let image = LayeredImage {
            form,
            name: chosen.names.into_iter().next(),
            digest: Some(found.manifest_digest),
            layers: Some(layers),
            is_default_choice,
        };
        let mut opened = Opened::new(Source::Layered(image), found.config);
        opened.quirks = quirks;
        if found.is_in_nested_index {
            opened.quirks.push(Quirk::NestedIndex);
        }
        Ok(opened)
    }

    /// Returns the images to choose from. If there are none and the reason is known, it fails with that reason.
    fn into_candidates(self, selection: &ImageChoice) -> Result<Vec<Candidate<FoundImage>>> {
        let mut images = self.images;
        if images.is_empty() {
            if let Some(missing) = self.first_missing {
                bail!("it is incomplete or truncated: {missing} is missing");
            }
            if let Some(artifact_type) = self.artifact_type {
                bail!("it holds an artifact of type {artifact_type}, not a container image");
            }
        }
        // The containerd store saves the manifests of platforms whose layers it never pulled.
        let is_whole =
            |image: &Candidate<FoundImage>| has_all_blobs(self.store, &image.item.layers);
        let has_user_chosen = selection.platform.is_some() || selection.image.is_some();
        if !has_user_chosen && images.iter().any(is_whole) {
            images.retain(is_whole);
        }
        Ok(images)
    }
}

/// Whether the media type is that of a manifest or index, or says nothing.
fn may_be_manifest(descriptor: &Descriptor) -> bool {
    let media_type = descriptor.media_type.as_deref().unwrap_or_default();
    media_type.is_empty() || media_type.contains("manifest") || media_type.contains("index")
}

/// Looks where an OCI layout keeps a blob, then where skopeo's `dir:` does, then in the descriptor itself.
fn find_blob(store: Store, descriptor: &Descriptor) -> Result<Option<Blob>> {
    let digest = descriptor.digest()?;
    let names = [
        digest.layout_path(),
        format!("{}.manifest.json", digest.hex),
        digest.hex,
    ];
    for name in names {
        if let Some(blob) = store.get(&name)? {
            return Ok(Some(blob));
        }
    }
    oci::inline_data(descriptor)
}

fn has_all_blobs(store: Store, descriptors: &[Descriptor]) -> bool {
    descriptors
        .iter()
        .all(|descriptor| matches!(find_blob(store, descriptor), Ok(Some(_))))
}
