//! The documents of an OCI layout, and the one that makes it a Docker archive as well.

use oci_spec::distribution::Reference;
use oci_spec::image::MediaType;
use serde_json::{Value, json};

use super::layers::{LayerBlob, readable_layers};
use super::members::{Member, Members};
use super::repair_layer;
use crate::common::blob::Blob;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::formats::compression::Compression;
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::platform::Platform;
use crate::image::Image;

const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";
const FULL_NAME_ANNOTATION: &str = "io.containerd.image.name";

/// A repaired image as the blobs that are stored, from which the documents of either format follow.
pub struct Layout<'a> {
    name: Option<&'a str>,
    config: Descriptor,
    layers: Vec<Descriptor>,
}

/// A blob, with what another document says to refer to it.
struct Descriptor {
    media_type: MediaType,
    digest: Digest,
    blob: Blob,
}

impl Descriptor {
    fn of_document(media_type: MediaType, bytes: &[u8]) -> Self {
        Self {
            media_type,
            digest: Digest::of(bytes),
            blob: Blob::of_bytes(bytes),
        }
    }

    fn of_layer(layer: LayerBlob) -> Self {
        let media_type = match layer.verified.compression {
            Compression::Gzip => MediaType::ImageLayerGzip,
            Compression::Zstd => MediaType::ImageLayerZstd,
            _ => MediaType::ImageLayer,
        };
        Self {
            media_type,
            digest: layer.verified.digest,
            blob: layer.blob,
        }
    }

    fn path(&self) -> String {
        self.digest.layout_path()
    }

    fn json(&self) -> Value {
        json!({
            "mediaType": self.media_type,
            "digest": self.digest.to_string(),
            "size": self.blob.size,
        })
    }

    fn member(&self) -> Member {
        Member {
            blob: self.blob.clone(),
            digest: Some(self.digest.clone()),
        }
    }
}

impl<'a> Layout<'a> {
    /// Collects the image's own layers, and adds one more on top if repairs changed any file.
    pub fn new(image: &'a Image, keeps_zstd: bool, resources: &Resources) -> Result<Self> {
        let mut config = image.config.clone();
        let mut layers = readable_layers(image, keeps_zstd, resources)?;
        if let Some(repairs) = repair_layer::write(image, resources)? {
            layers.push(LayerBlob::uncompressed(repairs)?);
            config.record_layer("sifready fix");
        }
        complete_platform(&mut config, image);
        let diff_ids: Vec<Digest> = layers
            .iter()
            .map(|layer| layer.verified.diff_id.clone())
            .collect();
        config.set_diff_ids(&diff_ids);
        Ok(Self {
            name: image.source.name(),
            config: Descriptor::of_document(MediaType::ImageConfig, &config.bytes()),
            layers: layers.into_iter().map(Descriptor::of_layer).collect(),
        })
    }

    pub fn oci_members(&self) -> Members {
        let manifest = self.manifest();
        let mut members = Members::new();
        for descriptor in self.layers.iter().chain([&self.config, &manifest]) {
            members.insert(descriptor.path(), descriptor.member());
        }
        let version = json!({"imageLayoutVersion": "1.0.0"});
        members.insert("oci-layout".into(), json_member(&version));
        members.insert("index.json".into(), json_member(&self.index(&manifest)));
        members
    }

    /// Returns the files of the OCI layout, and Docker's `manifest.json` for the same blobs.
    pub fn docker_archive_members(&self) -> Members {
        let tags = self.reference().map(|reference| [reference.whole()]);
        let layer_paths: Vec<String> = self.layers.iter().map(Descriptor::path).collect();
        let manifest = json!([{
            "Config": self.config.path(),
            "RepoTags": tags,
            "Layers": layer_paths,
        }]);
        let mut members = self.oci_members();
        members.insert("manifest.json".into(), json_member(&manifest));
        members
    }

    fn manifest(&self) -> Descriptor {
        let layers: Vec<Value> = self.layers.iter().map(Descriptor::json).collect();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MediaType::ImageManifest,
            "config": self.config.json(),
            "layers": layers,
        });
        Descriptor::of_document(MediaType::ImageManifest, manifest.to_string().as_bytes())
    }

    fn index(&self, manifest: &Descriptor) -> Value {
        let mut entry = manifest.json();
        if let Some(annotations) = self.name_annotations() {
            entry["annotations"] = annotations;
        }
        json!({
            "schemaVersion": 2,
            "mediaType": MediaType::ImageIndex,
            "manifests": [entry],
        })
    }

    /// Makes the annotations that name the image as Docker 25 does: the tag alone, with the full name beside it.
    fn name_annotations(&self) -> Option<Value> {
        if let Some(reference) = self.reference() {
            return Some(json!({
                FULL_NAME_ANNOTATION: reference.whole(),
                TAG_ANNOTATION: reference.tag(),
            }));
        }
        let tag = self.name.filter(|name| !name.contains(['@', ':']))?;
        Some(json!({TAG_ANNOTATION: tag}))
    }

    /// Parses the image's name as a repository with a tag.
    /// Returns `None` for a bare word, which is only a tag, and for a name with a digest, which is the old manifest's.
    fn reference(&self) -> Option<Reference> {
        let name = self.name.filter(|name| name.contains([':', '/']))?;
        let reference: Reference = name.parse().ok()?;
        reference.digest().is_none().then_some(reference)
    }
}

/// Fills in a missing platform. A config must state one, and that of a flat tar has none.
fn complete_platform(config: &mut Config, image: &Image) {
    let stated = config.platform();
    if !stated.os.is_empty() && !stated.architecture.is_empty() {
        return;
    }
    let architecture = match image.architecture() {
        Some(known) => known.oci,
        None if stated.architecture.is_empty() => "amd64",
        None => &stated.architecture,
    };
    config.set_platform(&Platform::linux(architecture));
}

fn json_member(document: &Value) -> Member {
    Member {
        blob: Blob::of_bytes(document.to_string().into_bytes()),
        digest: None,
    }
}
