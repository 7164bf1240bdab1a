//! Reads uv's own settings on this machine. uv is then given a file of sifready's making, and finds no other.

use std::path::{Path, PathBuf};

use super::indexes::{PackageIndex, ResolveOptions};
use super::place::path_in;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::pip::arguments::is_on;
use crate::http::settings::Settings;

/// The variables that this module reads, and that uv must not apply a second time.
pub const READ_VARIABLES: [&str; 12] = [
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_INDEX_STRATEGY",
    "UV_CONSTRAINT",
    "UV_INSECURE_HOST",
    "UV_CONFIG_FILE",
    "UV_NO_CONFIG",
    "UV_PYTHON",
    "UV_REQUIRE_HASHES",
];
/// They say how to reach and search indexes, and count from any file.
const ABOUT_INDEXES: [&str; 14] = [
    "index-strategy",
    "keyring-provider",
    "native-tls",
    "system-certs",
    "offline",
    "http-proxy",
    "https-proxy",
    "no-proxy",
    "cache-dir",
    "no-cache",
    "python-downloads",
    "python-preference",
    "exclude-newer",
    "exclude-newer-package",
];
/// They say what to choose. Those of the working folder are for the project there, and do not count.
const ABOUT_THE_CHOICE: [&str; 4] = [
    "resolution",
    "prerelease",
    "torch-backend",
    "constraint-dependencies",
];

/// One file's settings, or only those of its `[pip]` table.
struct SettingsFile {
    folder: PathBuf,
    table: toml::Table,
    is_of_a_project: bool,
}

/// Adds uv's settings to options that hold pip's. Returns the constraints files that they name.
pub fn add_to(options: &mut ResolveOptions, settings: &Settings) -> Result<Vec<PathBuf>> {
    // The `[pip]` table of any file counts for more than the general settings of all.
    let general = files(settings)?;
    let mut tables: Vec<SettingsFile> = general.iter().filter_map(SettingsFile::for_pip).collect();
    tables.extend(general);
    add_indexes(options, &tables);
    // The most important one comes last, so that it replaces the others.
    for table in tables.iter().rev() {
        table.add_to(options)?;
    }

    let words = |name: &str| {
        settings
            .variable(&[name])
            .unwrap_or_default()
            .split_whitespace()
    };
    if words("UV_OVERRIDE").next().is_some() {
        bail!("UV_OVERRIDE could replace the image's own packages; unset it for this command");
    }
    let further = words("UV_INDEX").chain(words("UV_EXTRA_INDEX_URL"));
    options
        .preferred_indexes
        .splice(0..0, further.map(named_index));
    if let Some(index) = settings.variable(&["UV_DEFAULT_INDEX", "UV_INDEX_URL"]) {
        options.default_index = Some(named_index(index));
    }
    for location in settings
        .variable(&["UV_FIND_LINKS"])
        .into_iter()
        .flat_map(|list| list.split(','))
    {
        options.add_configured_links(location, Path::new(""))?;
    }
    if let Some(strategy) = words("UV_INDEX_STRATEGY").next() {
        options
            .uv_settings
            .insert("index-strategy".into(), strategy.into());
    }
    options
        .trusted_hosts
        .extend(words("UV_INSECURE_HOST").map(str::to_owned));
    options.requires_hashes |= words("UV_REQUIRE_HASHES").any(is_on);
    Ok(words("UV_CONSTRAINT").map(PathBuf::from).collect())
}

/// Adds the indexes in uv's order: by key, and then by the table's importance. The first default one counts.
fn add_indexes(options: &mut ResolveOptions, tables: &[SettingsFile]) {
    let mut defaults = Vec::new();
    for key in ["index", "extra-index-url"] {
        for table in tables {
            for entry in table.items(key) {
                let is_set =
                    |key: &str| entry.get(key).and_then(toml::Value::as_bool) == Some(true);
                // An explicit index serves only the packages that a project ties to it.
                let index = table.index(entry).filter(|_| !is_set("explicit"));
                if is_set("default") {
                    defaults.extend(index);
                } else {
                    options.preferred_indexes.extend(index);
                }
            }
        }
    }
    defaults.extend(
        tables
            .iter()
            .filter_map(|file| file.index(file.table.get("index-url")?)),
    );
    if let Some(first) = defaults.into_iter().next() {
        options.default_index = Some(first);
    }
}

/// Reads `NAME=URL`, or a URL alone.
fn named_index(text: &str) -> PackageIndex {
    match text.split_once('=').filter(|(name, _)| !name.contains('/')) {
        Some((name, url)) => PackageIndex {
            name: Some(name.into()),
            ..PackageIndex::at(url)
        },
        None => PackageIndex::at(text),
    }
}

/// The files that uv would read, the most important first.
fn files(settings: &Settings) -> Result<Vec<SettingsFile>> {
    if let Some(named) = settings.variable(&["UV_CONFIG_FILE"]) {
        return Ok(Vec::from_iter(SettingsFile::read(Path::new(named), false)?));
    }
    if settings.variable(&["UV_NO_CONFIG"]).is_some_and(is_on) {
        return Ok(Vec::new());
    }

    let mut found = Vec::new();
    let working_folder = std::path::absolute(".")?;
    for path in working_folder
        .ancestors()
        .flat_map(|folder| [folder.join("uv.toml"), folder.join("pyproject.toml")])
    {
        if path.is_file()
            && let Some(file) = SettingsFile::read(&path, true)?
        {
            found.push(file);
            break;
        }
    }
    let users = settings
        .path_under("XDG_CONFIG_HOME", "uv/uv.toml")
        .or(settings.path_under("HOME", ".config/uv/uv.toml"));
    let shared_folders = settings
        .variable(&["XDG_CONFIG_DIRS"])
        .unwrap_or("/etc/xdg")
        .split(':')
        .chain(["/etc"]);
    let systems = shared_folders
        .map(|folder| Path::new(folder).join("uv/uv.toml"))
        .find(|path| path.is_file());
    for path in users.iter().chain(&systems).filter(|path| path.is_file()) {
        found.extend(SettingsFile::read(path, false)?);
    }
    Ok(found)
}

impl SettingsFile {
    /// `None` for a `pyproject.toml` that has no settings for uv.
    fn read(path: &Path, is_of_a_project: bool) -> Result<Option<Self>> {
        let mut table: toml::Table = read_text_file(path)?
            .parse()
            .with_context(|| path.display())?;
        if path.ends_with("pyproject.toml") {
            let Some(own) = table
                .get("tool")
                .and_then(|tools| tools.get("uv")?.as_table())
            else {
                return Ok(None);
            };
            table = own.clone();
        }
        let folder = std::path::absolute(path.with_file_name("."))?;
        Ok(Some(Self {
            folder,
            table,
            is_of_a_project,
        }))
    }

    fn for_pip(&self) -> Option<Self> {
        Some(Self {
            folder: self.folder.clone(),
            table: self.table.get("pip")?.as_table()?.clone(),
            is_of_a_project: self.is_of_a_project,
        })
    }

    /// Adds all but its indexes.
    fn add_to(&self, options: &mut ResolveOptions) -> Result<()> {
        for location in self.items("find-links").filter_map(toml::Value::as_str) {
            options.add_configured_links(location, &self.folder)?;
        }
        let insecure_hosts = self
            .items("allow-insecure-host")
            .filter_map(toml::Value::as_str);
        options
            .trusted_hosts
            .extend(insecure_hosts.map(str::to_owned));
        options.no_index |= self.is_on("no-index");

        let mut passed_on = ABOUT_INDEXES.to_vec();
        if !self.is_of_a_project {
            passed_on.extend(ABOUT_THE_CHOICE);
            options.no_dependencies |= self.is_on("no-deps");
            options.requires_hashes |= self.is_on("require-hashes");
            if self.table.contains_key("override-dependencies") {
                bail!(
                    "uv's `override-dependencies` could replace the image's own packages; set UV_NO_CONFIG=1 for this command"
                );
            }
        }
        let kept = self
            .table
            .iter()
            .filter(|(key, _)| passed_on.contains(&key.as_str()));
        options
            .uv_settings
            .extend(kept.map(|(key, value)| (key.clone(), value.clone())));
        Ok(())
    }

    fn is_on(&self, key: &str) -> bool {
        self.table.get(key).and_then(toml::Value::as_bool) == Some(true)
    }

    fn items(&self, key: &str) -> impl Iterator<Item = &toml::Value> {
        self.table
            .get(key)
            .and_then(toml::Value::as_array)
            .into_iter()
            .flatten()
    }

    /// Reads a URL, or a table with a URL. A relative path starts at the file's folder.
    fn index(&self, entry: &toml::Value) -> Option<PackageIndex> {
        let text_of = |key: &str| entry.get(key)?.as_str();
        let location = entry.as_str().or(text_of("url"))?;
        Some(PackageIndex {
            name: text_of("name").map(str::to_owned),
            url: path_in(location).map_or(location.into(), |path| {
                self.folder.join(path).display().to_string()
            }),
            is_flat: text_of("format") == Some("flat"),
            is_explicit: false,
        })
    }
}
