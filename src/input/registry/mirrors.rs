//! The mirrors that `registries.conf` lists for an image. They are asked before its own registry.

use std::path::PathBuf;

use serde::Deserialize;

use super::endpoint::{Endpoint, is_docker_hub};
use crate::common::error::{Result, ResultExt};
use crate::common::text::read_text_file;
use crate::http::settings::{Settings, files_with_extension};

/// The parts of containers-registries.conf(5) that Apptainer uses.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistriesConf {
    registry: Vec<Registry>,
}

/// A `[[registry]]` table, which is for the images whose names start with its prefix.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Registry {
    /// Where it is empty, the location is the prefix.
    prefix: String,
    location: String,
    mirror: Vec<Mirror>,
}

/// A `[[registry.mirror]]` table.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Mirror {
    /// What replaces the prefix in an image's name.
    location: String,
    insecure: bool,
}

/// Returns the endpoints of each mirror for an image, in order. An insecure mirror has two: with TLS, and without.
pub fn find(origin: &Endpoint, settings: &Settings) -> Result<Vec<Vec<Endpoint>>> {
    let mut registries = Vec::new();
    for file in conf_files(settings) {
        let parsed: RegistriesConf = toml::from_str(&read_text_file(&file)?)
            .map_err(|error| error.message().to_owned())
            .with_context(|| file.display())?;
        registries.extend(parsed.registry);
    }
    Ok(in_registries(origin, &registries))
}

/// Lists the configuration files and their drop-ins.
/// The user's `registries.conf` replaces the system's. Later files override earlier ones.
fn conf_files(settings: &Settings) -> Vec<PathBuf> {
    let system = PathBuf::from("/etc/containers");
    let folders = match settings.path_under("HOME", ".config/containers") {
        Some(own) if own.join("registries.conf").exists() => vec![own],
        Some(own) => vec![system, own],
        None => vec![system],
    };
    let mut files = vec![folders[0].join("registries.conf")];
    for folder in &folders {
        let mut drop_ins = files_with_extension(&folder.join("registries.conf.d"), "conf");
        drop_ins.sort();
        files.extend(drop_ins);
    }
    files.retain(|file| file.is_file());
    files
}

/// Returns the mirrors of the `[[registry]]` table that best matches the image's name.
fn in_registries(origin: &Endpoint, registries: &[Registry]) -> Vec<Vec<Endpoint>> {
    // The longest prefix wins, which leaves the least over. Of equal ones, the last wins.
    let best = registries
        .iter()
        .rev()
        .filter_map(|registry| Some((registry, registry.strip_prefix_from(origin)?)))
        .min_by_key(|(_, rest)| rest.len());
    let Some((registry, rest)) = best else {
        return Vec::new();
    };
    registry
        .mirror
        .iter()
        .filter_map(|mirror| mirror.endpoints(&rest))
        .collect()
}

impl Registry {
    /// Returns what follows this entry's prefix in the image's name, or `None` if the entry is for other images.
    fn strip_prefix_from(&self, origin: &Endpoint) -> Option<String> {
        let prefix = if self.prefix.is_empty() {
            &self.location
        } else {
            &self.prefix
        };
        let host_length = prefix.find('/').unwrap_or(prefix.len());
        let (host, path) = prefix.split_at(host_length);
        if !matches_host(host, &origin.host) {
            return None;
        }
        let whole_path = format!("/{}", origin.repository);
        let rest = whole_path.strip_prefix(path.trim_end_matches('/'))?;
        let ends_at_a_slash = rest.is_empty() || rest.starts_with('/');
        ends_at_a_slash.then(|| rest.to_owned())
    }
}

/// Whether a host matches `pattern`, which is a host or `*.DOMAIN`.
fn matches_host(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(domain) => host.ends_with(domain),
        None => pattern == host || (is_docker_hub(pattern) && is_docker_hub(host)),
    }
}

impl Mirror {
    /// Makes the mirror's endpoints for an image.
    /// `rest` is what followed the prefix in the image's name. Returns `None` if the result names no repository.
    fn endpoints(&self, rest: &str) -> Option<Vec<Endpoint>> {
        let name = format!("{}{rest}", self.location.trim_end_matches('/'));
        let (host, repository) = name.split_once('/')?;
        let secure = Endpoint {
            host: host.into(),
            repository: repository.into(),
            is_plain_http: false,
        };
        let mut endpoints = vec![secure.clone()];
        if self.insecure {
            endpoints.push(Endpoint {
                is_plain_http: true,
                ..secure
            });
        }
        Some(endpoints)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::registry::reference::ImageReference;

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
            let origin = ImageReference::parse(name)
                .unwrap()
                .origin(&Settings::default());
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
