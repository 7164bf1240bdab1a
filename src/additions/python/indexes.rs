//! Where packages are looked for, and how one is chosen among several indexes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::place::path_in;
use crate::common::error::{Result, bail};
use crate::http::settings::Settings;

/// uv's name for pip's way: the best version of all indexes.
const BEST_MATCH: &str = "unsafe-best-match";

/// One package index.
#[derive(Clone, PartialEq)]
pub struct PackageIndex {
    /// uv looks for the login of a named index in variables.
    pub name: Option<String>,
    pub url: String,
    /// It is one list of files, as for `--find-links`.
    pub is_flat: bool,
    /// It serves only the packages that a project ties to it.
    pub is_explicit: bool,
}

/// The options that hold for all requirements of one install.
#[derive(Clone, Default, PartialEq)]
pub struct ResolveOptions {
    /// `None` for PyPI.
    pub default_index: Option<PackageIndex>,
    /// pip's further indexes. The best version among them and the default one wins.
    pub extra_indexes: Vec<PackageIndex>,
    /// uv's further indexes. The first one that has a package wins.
    pub preferred_indexes: Vec<PackageIndex>,
    /// URLs, and absolute paths on this machine.
    pub find_links: Vec<String>,
    /// The folders that this machine's settings name. A wheel in them may be built for this machine alone.
    pub host_wheelhouses: Vec<PathBuf>,
    pub trusted_hosts: Vec<String>,
    pub ca_files: Vec<PathBuf>,
    pub proxy: Option<String>,
    pub no_index: bool,
    pub no_dependencies: bool,
    /// A source is built with the image's own packages, such as its PyTorch.
    pub no_build_isolation: bool,
    /// The packages that are built from source although they have a wheel.
    pub no_binary: BTreeSet<String>,
    pub requires_hashes: bool,
    /// Further settings, as `uv.toml` spells them.
    pub uv_settings: toml::Table,
}

impl PackageIndex {
    pub fn at(url: &str) -> Self {
        Self {
            name: None,
            url: url.to_owned(),
            is_flat: false,
            is_explicit: false,
        }
    }

    /// Its entry in `uv.toml`.
    pub fn table(&self, is_default: bool) -> toml::Value {
        let mut table = toml::Table::new();
        table.insert("url".into(), self.url.as_str().into());
        table.insert("default".into(), is_default.into());
        if let Some(name) = &self.name {
            table.insert("name".into(), name.as_str().into());
        }
        if self.is_flat {
            table.insert("format".into(), "flat".into());
        }
        if self.is_explicit {
            table.insert("explicit".into(), true.into());
        }
        table.into()
    }
}

impl ResolveOptions {
    /// Every index that is named, in the order in which uv is to ask them.
    pub fn indexes(&self) -> impl Iterator<Item = &PackageIndex> {
        // Where two have the same version, pip takes the one that was named last.
        let further = self
            .preferred_indexes
            .iter()
            .chain(self.extra_indexes.iter().rev());
        further.chain(&self.default_index)
    }

    /// The URLs of the indexes and of the pages of links.
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.indexes()
            .map(|index| index.url.as_str())
            .chain(self.find_links.iter().map(String::as_str))
    }

    /// Adds a `find-links` from this machine's settings. A relative path starts at `folder`.
    pub fn add_configured_links(&mut self, location: &str, folder: &Path) -> Result<()> {
        match path_in(location)
            .map(|path| std::path::absolute(folder.join(path)))
            .transpose()?
        {
            None => self.find_links.push(location.to_owned()),
            Some(path) if path.is_dir() => self.host_wheelhouses.push(path),
            Some(path) if path.is_file() => self.find_links.push(path.display().to_string()),
            // pip passes over a folder that is not there, and uv would not.
            Some(_) => {}
        }
        Ok(())
    }

    /// The network settings for these indexes: the job's own, with the certificates and proxy that pip is told of.
    pub fn network(&self, of_the_job: &Settings) -> Settings {
        let mut network = of_the_job.clone();
        network.ca_files.extend_from_slice(&self.ca_files);
        network
            .unverified_hosts
            .extend_from_slice(&self.trusted_hosts);
        if let Some(proxy) = &self.proxy {
            for name in ["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"] {
                network.environment.insert(name.into(), proxy.clone());
            }
        }
        network
    }

    /// The `uv.toml` that makes uv choose as these options say. `folders` are further folders of wheels.
    pub fn uv_configuration(&self, folders: &[PathBuf]) -> Result<String> {
        let mut table = self.uv_settings.clone();
        if !self.extra_indexes.is_empty() && !table.contains_key("index-strategy") {
            self.ensure_one_strategy()?;
            table.insert("index-strategy".into(), BEST_MATCH.into());
        }

        let is_default = |index: &PackageIndex| {
            self.default_index
                .as_ref()
                .is_some_and(|default| std::ptr::eq(default, index))
        };
        let indexes: Vec<toml::Value> = self
            .indexes()
            .map(|index| index.table(is_default(index)))
            .collect();
        let mut links = self.find_links.clone();
        links.extend(folders.iter().map(|folder| folder.display().to_string()));
        if self.no_index {
            table.insert("no-index".into(), true.into());
        } else {
            table.insert("index".into(), indexes.into());
        }
        table.insert("find-links".into(), links.into());
        table.insert(
            "allow-insecure-host".into(),
            self.trusted_hosts.clone().into(),
        );
        Ok(table.to_string())
    }

    /// One resolution cannot both prefer an index, as uv does, and take the best of all, as pip does.
    fn ensure_one_strategy(&self) -> Result<()> {
        if let (Some(preferred), Some(extra)) = (
            self.preferred_indexes
                .iter()
                .find(|index| !index.is_explicit),
            self.extra_indexes.first(),
        ) && !self.no_index
        {
            bail!(
                "uv's settings prefer the index {}, and pip would also search {} for a better version. \
                 Name the main index with --pip='--index-url URL', or choose with UV_INDEX_STRATEGY",
                preferred.url,
                extra.url
            );
        }
        Ok(())
    }
}
