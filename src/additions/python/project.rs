//! What a `pyproject.toml` says about a project, as far as that shows without building it.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::place::file_url;
use crate::common::error::{Error, Result, bail};
use crate::formats::pip::requirement::normalise_name;

/// The parts of a `pyproject.toml` that decide what is installed.
pub struct Project {
    folder: PathBuf,
    document: Table,
}

impl Project {
    /// Reads the text of the file that is in this folder.
    pub fn parse(folder: &Path, text: &str) -> Result<Self> {
        let document = text.parse().map_err(|error: toml::de::Error| {
            Error::new(format!("it is not valid TOML: {}", error.message()))
        })?;
        Ok(Self {
            folder: folder.into(),
            document,
        })
    }

    fn get(&self, keys: &[&str]) -> Option<&Value> {
        let (first, rest) = keys.split_first()?;
        rest.iter()
            .try_fold(self.document.get(*first)?, |value, key| value.get(key))
    }

    /// Whether `uv sync` would install the project itself, and not only what it requires.
    pub fn is_a_package(&self) -> bool {
        let has_setup = self.folder.join("setup.py").is_file();
        self.get(&["tool", "uv", "package"])
            .and_then(Value::as_bool)
            .unwrap_or(self.document.contains_key("build-system") || has_setup)
    }

    /// What it requires, with these extras.
    pub fn requirements(&self, extras: &[&str]) -> Result<Vec<String>> {
        if self.get(&["project"]).is_none() {
            bail!("it has no [project] table, and so lists no requirements");
        }
        let mut lists = Vec::from_iter(self.get(&["project", "dependencies"]));
        for extra in extras {
            match self.get(&["project", "optional-dependencies", extra]) {
                Some(list) => lists.push(list),
                None => bail!("it has no extra `{extra}`"),
            }
        }
        Ok(lists
            .iter()
            .filter_map(|list| list.as_array())
            .flatten()
            .filter_map(Value::as_str)
            .map(String::from)
            .collect())
    }

    /// The requirements that `tool.uv.sources` takes from a repository, a folder or a URL: each name with its location.
    pub fn sources(&self) -> Result<Vec<(String, String)>> {
        let mut sources = Vec::new();
        for (name, entry) in self
            .get(&["tool", "uv", "sources"])
            .and_then(Value::as_table)
            .into_iter()
            .flatten()
        {
            let text = |key: &str| entry.get(key).and_then(Value::as_str);
            let fragment = text("subdirectory")
                .map(|below| format!("#subdirectory={below}"))
                .unwrap_or_default();
            let location = if let Some(url) = text("git") {
                let revision = text("rev")
                    .or(text("tag"))
                    .or(text("branch"))
                    .map(|revision| format!("@{revision}"))
                    .unwrap_or_default();
                format!("git+{}{revision}{fragment}", url.trim_start_matches("git+"))
            } else if let Some(path) = text("path") {
                file_url(&self.folder.join(path))?
            } else if let Some(url) = text("url") {
                format!("{url}{fragment}")
            } else if entry.get("workspace").is_some() {
                bail!(
                    "{name} is a member of a uv workspace; pass the workspace's uv.lock to --requirement"
                )
            } else {
                // It chooses an index, as for a build of PyTorch. The image's own build stays.
                continue;
            };
            sources.push((normalise_name(name), location));
        }
        Ok(sources)
    }
}

/// The names in `[a,b]`.
pub fn extras_in(brackets: &str) -> Vec<&str> {
    brackets
        .split(['[', ']', ',', ' '])
        .filter(|name| !name.is_empty())
        .collect()
}
