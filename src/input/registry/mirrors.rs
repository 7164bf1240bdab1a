//! The places that an image is asked for: the mirrors in `registries.conf`, then its own registry.

use std::path::{Path, PathBuf};

use oci_spec::distribution::Reference;
use serde::Deserialize;

use super::settings::Settings;
use crate::common::error::{Result, ResultExt};
use crate::common::text::read_text_file;

/// One repository on one server.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub host: String,
    pub repository: String,
    pub is_plain_http: bool,
}

/// The parts of containers-registries.conf(5) that Apptainer uses.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistriesConf {
    registry: Vec<Registry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Registry {
    prefix: String,
    location: String,
    mirror: Vec<Mirror>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mirror {
    location: String,
    insecure: bool,
}

impl Endpoint {
    pub fn of(reference: &Reference, settings: &Settings) -> Self {
        Self {
            host: reference.registry().into(),
            repository: reference.repository().into(),
            is_plain_http: settings.no_https,
        }
    }

    pub fn url(&self) -> String {
        let scheme = if self.is_plain_http { "http" } else { "https" };
        let host = if is_docker_hub(&self.host) {
            "registry-1.docker.io"
        } else {
            &self.host
        };
        format!("{scheme}://{host}/v2/{}", self.repository)
    }
}

/// Each mirror's endpoints, in order. An insecure mirror has two: with TLS, and without.
pub fn of(origin: &Endpoint, settings: &Settings) -> Result<Vec<Vec<Endpoint>>> {
    let mut registries = Vec::new();
    for file in files(settings) {
        let parsed: RegistriesConf = toml::from_str(&read_text_file(&file)?)
            .map_err(|error| error.message().to_owned())
            .with_context(|| file.display())?;
        registries.extend(parsed.registry);
    }
    Ok(in_registries(origin, &registries))
}

/// The user's file replaces the system's. Later files override earlier ones.
fn files(settings: &Settings) -> Vec<PathBuf> {
    let system = PathBuf::from("/etc/containers");
    let own = settings
        .variable(&["HOME"])
        .map(|home| Path::new(home).join(".config/containers"));
    let folders = match own {
        Some(own) if own.join("registries.conf").exists() => vec![own],
        Some(own) => vec![system, own],
        None => vec![system],
    };
    let mut files = vec![folders[0].join("registries.conf")];
    for folder in &folders {
        let entries = folder
            .join("registries.conf.d")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let mut drop_ins: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        drop_ins.retain(|file| file.extension().is_some_and(|end| end == "conf"));
        drop_ins.sort();
        files.extend(drop_ins);
    }
    files.retain(|file| file.is_file());
    files
}

fn in_registries(origin: &Endpoint, registries: &[Registry]) -> Vec<Vec<Endpoint>> {
    // The longest prefix wins, which leaves the least over.
    let matching = registries
        .iter()
        .filter_map(|registry| Some((registry, registry.rest_of(origin)?)));
    let Some((registry, rest)) = matching.rev().min_by_key(|(_, rest)| rest.len()) else {
        return Vec::new();
    };
    let mut mirrors = Vec::new();
    for mirror in &registry.mirror {
        let name = format!("{}{rest}", mirror.location.trim_end_matches('/'));
        let Some((host, repository)) = name.split_once('/') else {
            continue;
        };
        let secure = Endpoint {
            host: host.into(),
            repository: repository.into(),
            is_plain_http: false,
        };
        let mut endpoints = vec![secure.clone()];
        if mirror.insecure {
            endpoints.push(Endpoint {
                is_plain_http: true,
                ..secure
            });
        }
        mirrors.push(endpoints);
    }
    mirrors
}

impl Registry {
    /// What follows this entry's prefix in the image's name. Nothing where the entry is for other images.
    fn rest_of(&self, origin: &Endpoint) -> Option<String> {
        let prefix = if self.prefix.is_empty() {
            &self.location
        } else {
            &self.prefix
        };
        let (host, path) = prefix.split_at(prefix.find('/').unwrap_or(prefix.len()));
        let is_same_host = match host.strip_prefix('*') {
            Some(domain) => origin.host.ends_with(domain),
            None => host == origin.host || (is_docker_hub(host) && is_docker_hub(&origin.host)),
        };
        let whole_path = format!("/{}", origin.repository);
        let rest = whole_path.strip_prefix(path.trim_end_matches('/'))?;
        (is_same_host && (rest.is_empty() || rest.starts_with('/'))).then(|| rest.to_owned())
    }
}

pub fn is_docker_hub(host: &str) -> bool {
    matches!(
        host,
        "docker.io" | "index.docker.io" | "registry-1.docker.io"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_chooses_the_mirrors() {
        let conf = r#"
            unqualified-search-registries = ["docker.io"]
            [[registry]]
            location = "docker.io"
            mirror = [{ location = "cache.example/hub", insecure = true }]
            [[registry]]
            prefix = "docker.io/rocm"
            mirror = [{ location = "amd.example/images" }]
        "#;
        let registries = toml::from_str::<RegistriesConf>(conf).unwrap().registry;
        let urls = |name: &str| -> Vec<String> {
            let origin = Endpoint::of(&name.parse().unwrap(), &Settings::default());
            in_registries(&origin, &registries)
                .concat()
                .iter()
                .map(Endpoint::url)
                .collect()
        };
        assert_eq!(
            urls("debian"),
            [
                "https://cache.example/v2/hub/library/debian",
                "http://cache.example/v2/hub/library/debian"
            ]
        );
        assert_eq!(urls("rocm/jax"), ["https://amd.example/v2/images/jax"]);
        assert_eq!(
            urls("rocmx/jax")[0],
            "https://cache.example/v2/hub/rocmx/jax"
        );
        assert!(urls("hub.example/rocm/jax").is_empty());
    }
}
