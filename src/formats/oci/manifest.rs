//! Manifests and indexes, read as leniently as the Go tools that write them.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::digest::Digest;
use super::platform::Platform;
use crate::common::error::{Result, ResultExt, bail};

/// OCI's pointer to a manifest, config or layer. Any field may be missing or `null`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: Option<String>,
    pub artifact_type: Option<String>,
    pub digest: String,
    pub size: Option<u64>,
    pub platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
    /// The content itself, in Base64.
    pub data: Option<String>,
    pub urls: Option<Vec<String>>,
}

impl Descriptor {
    pub fn digest(&self) -> Result<Digest> {
        Digest::parse(&self.digest)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Returns the image's names from the annotations, with the full name first if there is one.
    pub fn names(&self) -> Vec<String> {
        let keys = [
            "io.containerd.image.name",
            "org.opencontainers.image.ref.name",
        ];
        keys.iter()
            .filter_map(|key| self.annotation(key))
            .map(str::to_owned)
            .collect()
    }

    /// Whether it points to an attestation, signature or other attachment, which is never the image to use.
    pub fn is_attachment(&self) -> bool {
        let platform = self.platform.as_ref();
        let artifact_type = self.artifact_type.as_deref();
        platform.is_some_and(|platform| platform.os == "unknown")
            || self.annotation("vnd.docker.reference.type") == Some("attestation-manifest")
            || artifact_type.is_some_and(|media_type| !is_image_config(media_type))
            || self.names().iter().any(|name| is_cosign_tag(name))
    }
}

/// Whether the name is a tag that cosign gives an attachment: the image's digest and a suffix.
fn is_cosign_tag(name: &str) -> bool {
    let suffixes = [".sig", ".att", ".sbom"];
    name.contains("sha256-") && suffixes.iter().any(|suffix| name.ends_with(suffix))
}

fn is_image_config(media_type: &str) -> bool {
    matches!(
        media_type,
        "" | "application/vnd.oci.image.config.v1+json"
            | "application/vnd.docker.container.image.v1+json"
            | "application/octet-stream"
    )
}

/// An index or an image manifest: `mediaType` is often absent, so the fields decide.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    schema_version: Option<u32>,
    artifact_type: Option<String>,
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let manifest: Self = parse_json(bytes)?;
        if manifest.schema_version == Some(1) {
            bail!(
                "it is a Docker schema 1 manifest, which is not supported; convert it with `skopeo copy --format oci`"
            );
        }
        if manifest.manifests.is_some() && manifest.config.is_some() {
            bail!("it is both an index and an image manifest");
        }
        Ok(manifest)
    }

    /// Lists the entries of an index, without attachments.
    /// Of several entries with one platform and name it keeps the first, as the specification says.
    pub fn first_for_each_platform(&self) -> Vec<&Descriptor> {
        let mut seen = HashSet::new();
        let mut chosen = Vec::new();
        for child in self.manifests.iter().flatten() {
            if child.is_attachment() {
                continue;
            }
            let is_first = match &child.platform {
                Some(platform) => seen.insert((platform.to_string(), child.names())),
                None => true,
            };
            if is_first {
                chosen.push(child);
            }
        }
        chosen
    }

    /// Returns the media type of an artifact, or `None` if the manifest describes a container image.
    pub fn artifact(&self) -> Option<&str> {
        if let Some(artifact_type) = &self.artifact_type
            && !is_image_config(artifact_type)
        {
            return Some(artifact_type);
        }
        if let Some(config) = &self.config
            && let Some(config_type) = &config.media_type
            && !is_image_config(config_type)
        {
            return Some(config_type);
        }
        let layers = self.layers.iter().flatten();
        layers
            .filter_map(|layer| layer.media_type.as_deref())
            .find(|media_type| media_type.ends_with("+json"))
    }
}

/// One image in the `manifest.json` of `docker save`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SavedImage {
    pub config: String,
    pub repo_tags: Option<Vec<String>>,
    pub layers: Option<Vec<String>>,
}

/// Parses JSON that may begin with a byte order mark.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = std::str::from_utf8(bytes).with_context(|| "it is not UTF-8 text")?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| "its JSON is not valid")
}
