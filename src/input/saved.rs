//! Images on disk: `docker save`, the OCI layout and skopeo's `dir:`, packed in a tar or not.

use std::path::Path;

use super::layer::{Dialect, Layer, Storage};
use super::oci;
use super::select::{Candidate, Selection, choose};
use super::source::{Form, LayeredImage, Opened, Quirk, Source};
use super::store::Store;
use crate::common::blob::Blob;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::{limits, text};
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::{Descriptor, Manifest, SavedImage, parse_json};

/// Nothing where the store has no manifest of any kind.
pub fn open(store: &Store, selection: &Selection) -> Result<Option<Opened>> {
    let is_tar = matches!(store, Store::Tar { .. });
    let manifest = store.document("manifest.json")?;
    let saved: Option<Vec<SavedImage>> = match &manifest {
        Some(bytes) if !bytes.trim_ascii_start().starts_with(b"{") => {
            Some(parse_json(bytes).with_context(|| "manifest.json")?)
        }
        _ => None,
    };
    let mut search = Search {
        store,
        found: Vec::new(),
        absent: Vec::new(),
        artifact: None,
        visited: 0,
        bytes: 0,
        has_manifest_json: saved.is_some(),
    };
    let mut index_entries = None;
    let mut top_level = 0;
    let mut form = if is_tar {
        Form::OciArchive
    } else {
        Form::OciLayout
    };
    if let Some(index) = store.document("index.json")? {
        let descriptors = Manifest::parse(&index)
            .with_context(|| "index.json")?
            .manifests
            .unwrap_or_default();
        top_level = descriptors.len();
        index_entries = Some(top_level);
        descriptors
            .iter()
            .try_for_each(|descriptor| search.follow(descriptor, &descriptor.names(), 1))?;
    } else if let Some(bytes) = manifest.as_ref().filter(|_| saved.is_none()) {
        form = Form::SkopeoDir;
        search
            .read(bytes, &Descriptor::default(), &[], 1)
            .with_context(|| "manifest.json")?;
    } else if saved.is_none() {
        return Ok(None);
    }
    let mut opened = match saved {
        // Docker 25 can write an index that lists fewer images than manifest.json does, or none.
        Some(saved) if saved.len() > search.found.len() => {
            top_level = saved.len();
            open_docker_save(store, saved, selection)?
        }
        // Most runtimes read such an archive through manifest.json, which lists one platform.
        Some(saved) if is_tar => {
            top_level = saved.len();
            let mut opened = search.open(Form::DockerArchive, selection)?;
            opened.quirks.retain(|quirk| {
                !matches!(
                    quirk,
                    Quirk::LayerCompression(_) | Quirk::WrongMediaType { .. } | Quirk::NestedIndex
                )
            });
            let id = opened.config.original_digest().hex;
            if let Source::Layered(image) = &mut opened.source {
                image.is_default_choice = saved.iter().any(|listed| listed.config.contains(&id));
            }
            opened
        }
        _ => search.open(form, selection)?,
    };
    if top_level > 1 {
        opened.quirks.push(Quirk::SeveralImages(top_level));
    } else if opened.source.form() == Form::DockerArchive
        && let Some(entries) = index_entries.filter(|&entries| entries != 1)
    {
        opened.quirks.push(Quirk::IndexEntries(entries));
    }
    if let Store::Tar {
        members,
        has_dot_entry,
        has_dot_prefix,
        root,
        ..
    } = store
    {
        let is_oci = opened.source.form() == Form::OciArchive;
        if root.parent().is_some()
            || if is_oci {
                *has_dot_entry
            } else {
                *has_dot_prefix
            }
        {
            opened.quirks.push(Quirk::DotEntry);
        }
        if is_oci && !members.contains_key(&root.join("blobs/sha256")) {
            opened.quirks.push(Quirk::NoFolderEntries);
        }
    }
    Ok(Some(opened))
}

struct Found {
    digest: Digest,
    config: Config,
    layers: Vec<Descriptor>,
    is_in_nested_index: bool,
}

/// Walks the indexes for images whose manifest and config are really there.
struct Search<'a> {
    store: &'a Store,
    found: Vec<Candidate<Found>>,
    absent: Vec<String>,
    artifact: Option<String>,
    visited: usize,
    bytes: u64,
    has_manifest_json: bool,
}

impl Search<'_> {
    fn blob(&self, descriptor: &Descriptor) -> Result<Option<Blob>> {
        let digest = descriptor.digest()?;
        for name in [
            digest.layout_path(),
            format!("{}.manifest.json", digest.hex),
            digest.hex,
        ] {
            if let Some(blob) = self.store.get(&name)? {
                return Ok(Some(blob));
            }
        }
        oci::inline_data(descriptor)
    }

    fn document(&mut self, descriptor: &Descriptor) -> Result<Option<Vec<u8>>> {
        let blob = self.blob(descriptor)?;
        charge(&mut self.bytes, blob.as_ref().map_or(0, |blob| blob.size))?;
        self.absent
            .extend(blob.is_none().then(|| descriptor.digest.clone()));
        blob.map(|blob| oci::verified_document(descriptor, &blob))
            .transpose()
    }

    fn follow(&mut self, descriptor: &Descriptor, names: &[String], depth: usize) -> Result<()> {
        self.visited += 1;
        if depth > limits::INDEX_DEPTH || self.visited > limits::MANIFESTS {
            bail!(
                "its indexes exceed the limit of {} levels or {} manifests",
                limits::INDEX_DEPTH,
                limits::MANIFESTS
            );
        }
        let is_document = descriptor.media_type.as_deref().is_none_or(|kind| {
            ["manifest", "index"].iter().any(|word| kind.contains(word)) || kind.is_empty()
        });
        if descriptor.is_attachment() || !is_document {
            self.artifact = self
                .artifact
                .take()
                .or(descriptor.artifact_type.clone())
                .or(descriptor.media_type.clone());
            return Ok(());
        }
        match self.document(descriptor)? {
            Some(bytes) => self.read(&bytes, descriptor, names, depth),
            None => Ok(()),
        }
    }

    fn read(
        &mut self,
        bytes: &[u8],
        descriptor: &Descriptor,
        names: &[String],
        depth: usize,
    ) -> Result<()> {
        let manifest = Manifest::parse(bytes)?;
        if let Some(kind) = manifest.artifact() {
            self.artifact = Some(kind.to_owned());
            return Ok(());
        }
        for child in manifest.first_for_each_platform() {
            self.follow(
                child,
                &if names.is_empty() {
                    child.names()
                } else {
                    names.to_vec()
                },
                depth + 1,
            )?;
        }
        let Some(config) = &manifest.config else {
            return Ok(());
        };
        // Docker loads an archive whose config was edited by hand, and manifest.json then leads to it.
        if self.has_manifest_json
            && let Some(blob) = self.blob(config)?
            && oci::verified_document(config, &blob).is_err()
        {
            return Ok(());
        }
        let Some(raw) = self.document(config)? else {
            return Ok(());
        };
        let (id, config) = (
            config.digest.clone(),
            Config::parse(raw).with_context(|| "its config")?,
        );
        let layers = manifest.layers.unwrap_or_default();
        // Early Docker 25 wrote manifests with no layers; manifest.json then has them.
        if layers.is_empty() && !config.diff_ids()?.is_empty() {
            self.absent.push("the list of layers".into());
            return Ok(());
        }
        let platform = descriptor
            .platform
            .clone()
            .map_or(config.platform(), |platform| platform.normalised());
        self.found.push(Candidate {
            names: names.to_vec(),
            platform,
            id,
            item: Found {
                digest: Digest::of(bytes),
                config,
                layers,
                is_in_nested_index: depth > 1,
            },
        });
        Ok(())
    }

    fn open(mut self, form: Form, selection: &Selection) -> Result<Opened> {
        match (self.found.is_empty(), self.absent.first(), &self.artifact) {
            (true, Some(absent), _) => bail!("it is incomplete or truncated: {absent} is missing"),
            (true, _, Some(kind)) => {
                bail!("it holds an artifact of type {kind}, not a container image")
            }
            _ => {}
        }
        let mut candidates = std::mem::take(&mut self.found);
        // The containerd store saves the manifests of platforms whose layers it never pulled.
        let is_whole = |candidate: &Candidate<Found>| {
            candidate
                .item
                .layers
                .iter()
                .all(|layer| matches!(self.blob(layer), Ok(Some(_))))
        };
        if selection.platform.is_none()
            && selection.image.is_none()
            && candidates.iter().any(is_whole)
        {
            candidates.retain(is_whole);
        }
        let is_only_one = candidates.len() == 1;
        let Candidate {
            names,
            platform,
            item:
                Found {
                    digest,
                    config,
                    layers,
                    is_in_nested_index,
                },
            ..
        } = choose(candidates, selection)?;
        oci::ensure_readable(&layers)?;
        let blobs = layers
            .iter()
            .map(|layer| self.blob(layer))
            .collect::<Result<_>>()?;
        // Of several platforms a runtime takes its own machine's, which is only known to be right for the usual one.
        let is_default_choice = is_only_one || platform.architecture == "amd64";
        let (layers, mut quirks) = oci::layers_of(&config, &layers, blobs)?;
        if is_in_nested_index {
            quirks.push(Quirk::NestedIndex);
        }
        let image = LayeredImage {
            form,
            name: names.into_iter().next(),
            digest: Some(digest),
            layers: Some(layers),
            is_default_choice,
        };
        Ok(Opened {
            quirks,
            ..Opened::new(Source::Layered(image), config)
        })
    }
}

/// Every image's documents are held until one is chosen.
fn charge(total: &mut u64, bytes: u64) -> Result<()> {
    *total += bytes.min(limits::JSON_BYTES);
    if *total > limits::ALL_JSON_BYTES {
        bail!(
            "its manifests and configs together exceed the limit of {}",
            text::size(limits::ALL_JSON_BYTES)
        );
    }
    Ok(())
}

fn open_docker_save(
    store: &Store,
    saved: Vec<SavedImage>,
    selection: &Selection,
) -> Result<Opened> {
    let images = saved.len();
    if images > limits::MANIFESTS {
        bail!(
            "it lists more images than the limit of {}",
            limits::MANIFESTS
        );
    }
    let member = |name: &str| {
        store
            .get(name)?
            .ok_or_else(|| Error::new(format!("it is incomplete or truncated: {name} is missing")))
    };
    let mut bytes = 0;
    let candidate = |image: SavedImage| {
        let raw = member(&image.config)?
            .document()
            .with_context(|| "its config")?;
        charge(&mut bytes, raw.len() as u64)?;
        let stem = image
            .config
            .rsplit(['/', ':'])
            .next()
            .unwrap_or_default()
            .trim_end_matches(".json");
        let is_edited =
            Digest::parse(&format!("sha256:{stem}")).is_ok_and(|named| named.verify(&raw).is_err());
        let config = Config::parse(raw).with_context(|| "its config")?;
        let (platform, id) = (config.platform(), config.original_digest().to_string());
        Ok(Candidate {
            names: image.repo_tags.unwrap_or_default(),
            platform,
            id,
            item: (config, image.layers.unwrap_or_default(), is_edited),
        })
    };
    let Candidate {
        names,
        item: (config, layer_names, is_edited),
        ..
    } = choose(
        saved.into_iter().map(candidate).collect::<Result<_>>()?,
        selection,
    )?;
    if layer_names.len() > limits::LAYERS {
        bail!("it has more layers than the limit of {}", limits::LAYERS);
    }
    let layer = |name: &String| {
        // Only under blobs/ is a member's name its digest.
        let digest = Path::new(name)
            .strip_prefix("blobs")
            .ok()
            .and_then(|rest| Digest::parse(&rest.to_str()?.replace('/', ":")).ok());
        Ok(Layer {
            content: Storage::Tar(member(name)?),
            digest,
            diff_id: None,
            dialect: Dialect::Oci,
        })
    };
    let form = if matches!(store, Store::Tar { .. }) {
        Form::DockerArchive
    } else {
        Form::ExtractedArchive
    };
    let layers = oci::with_diff_ids(
        &config,
        layer_names.iter().map(layer).collect::<Result<_>>()?,
    )?;
    let image = LayeredImage {
        form,
        name: names.into_iter().next(),
        digest: Some(config.original_digest()),
        layers: Some(layers),
        is_default_choice: true,
    };
    let quirks = Vec::from_iter(is_edited.then_some(Quirk::EditedConfig));
    Ok(Opened {
        quirks,
        ..Opened::new(Source::Layered(image), config)
    })
}
