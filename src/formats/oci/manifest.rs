//! Manifests and indexes, read as leniently as the Go tools that write them.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::digest::Digest;
use super::platform::Platform;
use crate::common::error::{Result, ResultExt, bail};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: Option<String>,
    pub artifact_type: Option<String>,
    pub digest: String,
    pub size: Option<u64>,
    pub platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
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

    /// The full name first, where there is one.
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

    /// An attestation, signature or other attachment, which is never the image to use.
    pub fn is_attachment(&self) -> bool {
        let is_cosign_tag = |name: &String| {
            name.contains("sha256-")
                && [".sig", ".att", ".sbom"]
                    .iter()
                    .any(|end| name.ends_with(end))
        };
        self.platform
            .as_ref()
            .is_some_and(|platform| platform.os == "unknown")
            || self.annotation("vnd.docker.reference.type") == Some("attestation-manifest")
            || self
                .artifact_type
                .as_deref()
                .is_some_and(|kind| !is_image_config(kind))
            || self.names().iter().any(is_cosign_tag)
    }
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

    /// Where several entries are for one platform, the specification says to take the first.
    pub fn first_for_each_platform(&self) -> Vec<&Descriptor> {
        let mut seen = HashSet::new();
        let is_first = |child: &&Descriptor| {
            child
                .platform
                .as_ref()
                .is_none_or(|platform| seen.insert((platform.to_string(), child.names())))
        };
        self.manifests
            .iter()
            .flatten()
            .filter(|child| !child.is_attachment())
            .filter(is_first)
            .collect()
    }

    /// The type of what this describes, where that is not a container image.
    pub fn artifact(&self) -> Option<&str> {
        let config_type = self
            .config
            .as_ref()
            .and_then(|config| config.media_type.as_deref());
        let layer_types = self
            .layers
            .iter()
            .flatten()
            .filter_map(|layer| layer.media_type.as_deref());
        let mut payloads = layer_types.filter(|kind| kind.ends_with("+json"));
        [self.artifact_type.as_deref(), config_type]
            .into_iter()
            .flatten()
            .find(|kind| !is_image_config(kind))
            .or_else(|| payloads.next())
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

pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = std::str::from_utf8(bytes).with_context(|| "it is not UTF-8 text")?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| "its JSON is not valid")
}
