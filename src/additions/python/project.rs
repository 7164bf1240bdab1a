//! What a `pyproject.toml` says about a project, as far as that shows without building it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::Glob;
use toml::{Table, Value};
use walkdir::WalkDir;

use super::indexes::PackageIndex;
use super::place::file_url;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::text::{read_text_file, suggestion};
use crate::formats::pip::requirement::{normalise_name, parse_pep508};

pub const PROJECT_FILE: &str = "pyproject.toml";

/// The parts of a `pyproject.toml` that decide what is installed.
pub struct Project {
    folder: PathBuf,
    document: Table,
}

/// An entry of `tool.uv.sources`, which says where one requirement is to come from.
pub struct DeclaredSource {
    /// Normalised.
    pub name: String,
    /// The entry counts only where this holds.
    pub marker: Option<String>,
    pub place: DeclaredPlace,
}

pub enum DeclaredPlace {
    /// A repository, a folder or a file, as pip spells its URL.
    Url(String),
    Index(PackageIndex),
}

impl Project {
    /// Reads the text of the file that is in this folder.
    pub fn parse(folder: &Path, text: &str) -> Result<Self> {
        let document = text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            Error::new(format!(
                "it is not valid TOML: line {line}: {}",
                error.message()
            ))
        })?;
        Ok(Self {
            folder: folder.into(),
            document,
        })
    }

    /// Reads the file in this folder. `None` where there is none.
    pub fn in_folder(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(PROJECT_FILE);
        if !file.is_file() {
            return Ok(None);
        }
        Self::parse(folder, &read_text_file(&file)?)
            .map(Some)
            .with_context(|| file.display())
    }

    /// The value below these keys, one table within another.
    fn get(&self, keys: &[&str]) -> Option<&Value> {
        let (first, rest) = keys.split_first()?;
        rest.iter()
            .try_fold(self.document.get(*first)?, |value, key| value.get(key))
    }

    /// Whether it has this normalised name.
    fn is_named(&self, name: &str) -> bool {
        self.get(&["project", "name"])
            .and_then(Value::as_str)
            .is_some_and(|own| normalise_name(own) == name)
    }

    /// Whether `uv sync` would install the project itself, and not only what it requires.
    pub fn is_a_package(&self) -> bool {
        let can_be_built =
            self.document.contains_key("build-system") || self.folder.join("setup.py").is_file();
        self.get(&["tool", "uv", "package"])
            .and_then(Value::as_bool)
            .unwrap_or(can_be_built)
    }

    /// What it requires, with these extras and with those of its own that they name.
    pub fn requirements(&self, extras: &[&str]) -> Result<Vec<String>> {
        if self.get(&["project"]).is_none() {
            bail!("it has no [project] table, and so lists no requirements");
        }
        let mut requirements = texts(self.get(&["project", "dependencies"]), "dependencies")?;
        let mut waiting: Vec<String> = extras.iter().map(|extra| normalise_name(extra)).collect();
        let mut seen = BTreeSet::new();
        while let Some(extra) = waiting.pop() {
            if !seen.insert(extra.clone()) {
                continue;
            }
            for line in self.requirements_of_extra(&extra)? {
                match parse_pep508(&line)
                    .ok()
                    .filter(|own| self.is_named(own.name.as_ref()))
                {
                    Some(own) => waiting.extend(own.extras.iter().map(ToString::to_string)),
                    None => requirements.push(line),
                }
            }
        }
        Ok(requirements)
    }

    fn requirements_of_extra(&self, extra: &str) -> Result<Vec<String>> {
        let all = || {
            self.get(&["project", "optional-dependencies"])
                .and_then(Value::as_table)
                .into_iter()
                .flatten()
        };
        match all().find(|(name, _)| normalise_name(name) == extra) {
            Some((name, list)) => texts(Some(list), name),
            None => bail!(
                "it has no extra `{extra}`{}",
                suggestion(extra, all().map(|(name, _)| name.as_str()))
            ),
        }
    }

    /// The indexes under `tool.uv.index`.
    pub fn indexes(&self) -> Vec<PackageIndex> {
        let index = |entry: &Value| {
            Some(PackageIndex {
                name: text_in(entry, "name").map(String::from),
                url: text_in(entry, "url")?.to_owned(),
                is_flat: text_in(entry, "format") == Some("flat"),
                is_explicit: entry.get("explicit").and_then(Value::as_bool) == Some(true),
            })
        };
        items(self.get(&["tool", "uv", "index"]))
            .iter()
            .filter_map(index)
            .collect()
    }

    /// The entries of `tool.uv.sources` that count for an install with these extras.
    pub fn sources(&self, extras: &[&str]) -> Result<Vec<DeclaredSource>> {
        let is_asked_for = |extra: &str| {
            extras
                .iter()
                .any(|own| normalise_name(own) == normalise_name(extra))
        };
        let counts = |entry: &&Value| {
            entry.get("group").is_none() && text_in(entry, "extra").is_none_or(is_asked_for)
        };
        let mut sources = Vec::new();
        for (name, entries) in self
            .get(&["tool", "uv", "sources"])
            .and_then(Value::as_table)
            .into_iter()
            .flatten()
        {
            let name = normalise_name(name);
            for entry in items(Some(entries)).iter().filter(counts) {
                sources.push(DeclaredSource {
                    place: self
                        .place_of(&name, entry)
                        .with_context(|| format!("the source of {name}"))?,
                    marker: text_in(entry, "marker").map(String::from),
                    name: name.clone(),
                });
            }
        }
        Ok(sources)
    }

    /// Reads one entry of `tool.uv.sources`.
    fn place_of(&self, name: &str, entry: &Value) -> Result<DeclaredPlace> {
        let text = |key: &str| text_in(entry, key);
        let fragment = text("subdirectory")
            .map(|below| format!("#subdirectory={below}"))
            .unwrap_or_default();
        let url = if let Some(url) = text("git") {
            let revision = text("rev").or(text("tag")).or(text("branch"));
            let revision = revision
                .map(|revision| format!("@{revision}"))
                .unwrap_or_default();
            format!("git+{}{revision}{fragment}", url.trim_start_matches("git+"))
        } else if let Some(path) = text("path") {
            file_url(&self.folder.join(path))?
        } else if let Some(url) = text("url") {
            format!("{url}{fragment}")
        } else if let Some(index) = text("index") {
            return self.index_named(index).map(DeclaredPlace::Index);
        } else if entry.get("workspace").is_some() {
            file_url(&self.folder_of_member(name)?)?
        } else {
            bail!("it names no `git`, `path`, `url`, `index` or `workspace`")
        };
        Ok(DeclaredPlace::Url(url))
    }

    fn index_named(&self, name: &str) -> Result<PackageIndex> {
        let root = self.workspace()?;
        let mut indexes = self
            .indexes()
            .into_iter()
            .chain(root.iter().flat_map(Self::indexes));
        match indexes.find(|index| index.name.as_deref() == Some(name)) {
            Some(index) => Ok(index),
            None => bail!("no [[tool.uv.index]] has the name `{name}`"),
        }
    }

    /// The root of the uv workspace that it is part of, which may be itself.
    fn workspace(&self) -> Result<Option<Self>> {
        for folder in self.folder.ancestors() {
            let root = Self::in_folder(folder)?
                .filter(|root| root.get(&["tool", "uv", "workspace"]).is_some());
            if root.is_some() {
                return Ok(root);
            }
        }
        Ok(None)
    }

    /// The folder of the project in its workspace that has this name.
    fn folder_of_member(&self, name: &str) -> Result<PathBuf> {
        let Some(root) = self.workspace()? else {
            bail!("no folder above has a [tool.uv.workspace]")
        };
        let mut folders = vec![root.folder.clone()];
        for pattern in texts(root.get(&["tool", "uv", "workspace", "members"]), "members")? {
            folders.extend(folders_matching(
                &root.folder,
                pattern.trim_start_matches("./").trim_end_matches('/'),
            )?);
        }
        for folder in folders {
            if Self::in_folder(&folder)?.is_some_and(|member| member.is_named(name)) {
                return Ok(folder);
            }
        }
        bail!(
            "no member of the workspace in {} has that name",
            root.folder.display()
        )
    }
}

/// Whether pip could install this folder.
pub fn holds_a_project(folder: &Path) -> bool {
    [PROJECT_FILE, "setup.py"]
        .iter()
        .any(|name| folder.join(name).is_file())
}

/// The paths below a folder that match a pattern such as `packages/*`.
fn folders_matching(root: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let matcher = Glob::new(pattern)
        .with_context(|| "members")?
        .compile_matcher();
    let depth = if pattern.contains("**") {
        usize::MAX
    } else {
        pattern.split('/').count()
    };
    let found = WalkDir::new(root)
        .max_depth(depth)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    let matches = |path: &PathBuf| {
        path.strip_prefix(root)
            .is_ok_and(|below| matcher.is_match(below))
    };
    Ok(found
        .map(walkdir::DirEntry::into_path)
        .filter(matches)
        .collect())
}

fn text_in<'a>(table: &'a Value, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str()
}

/// The items of a list. A single value is a list of one.
fn items(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(items)) => items,
        Some(single) => std::slice::from_ref(single),
        None => &[],
    }
}

/// The texts in the list that stands under this key.
fn texts(list: Option<&Value>, key: &str) -> Result<Vec<String>> {
    let texts = items(list)
        .iter()
        .map(|item| item.as_str().map(String::from));
    texts
        .collect::<Option<_>>()
        .ok_or_else(|| Error::new(format!("`{key}` must be a list of quoted texts")))
}

/// The names in `[a,b]`.
pub fn extras_in(brackets: &str) -> Vec<&str> {
    brackets
        .split(['[', ']', ',', ' '])
        .filter(|name| !name.is_empty())
        .collect()
}
