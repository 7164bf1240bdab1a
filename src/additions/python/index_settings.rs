//! The user's own settings for package indexes. uv reads its own for the resolution; they are read here for the logins
//! that downloads need, and pip's are handed to uv where it has none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;

use super::request::ResolveOptions;
use crate::common::text::read_text_file;
use crate::input::registry::settings::Settings;

const UV_INDEX_VARIABLES: [&str; 5] = [
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
];

/// A place that packages may come from.
struct Index {
    /// uv looks for the login of a named index in variables.
    name: Option<String>,
    url: String,
}

/// What the variables and files of uv and pip say about indexes.
pub struct IndexSettings<'a> {
    settings: &'a Settings,
    /// Those of one install, completed with pip's.
    pub options: ResolveOptions,
    indexes: Vec<Index>,
}

impl<'a> IndexSettings<'a> {
    pub fn read(settings: &'a Settings, options: &ResolveOptions) -> Self {
        let mut indexes = uv_indexes(settings);
        let mut options = options.clone();
        if indexes.is_empty() {
            add_pip_settings(&mut options, &pip_settings(settings));
        }
        let own_urls = options
            .index_url
            .iter()
            .chain(&options.extra_index_urls)
            .chain(&options.find_links);
        let own = own_urls.map(|url| Index {
            name: None,
            url: url.clone(),
        });
        indexes.splice(0..0, own);
        Self {
            settings,
            options,
            indexes,
        }
    }

    /// A URL that the user wrote, whose login serves for others on that server.
    pub fn add_url(&mut self, url: &str) {
        self.indexes.push(Index {
            name: None,
            url: url.to_owned(),
        });
    }

    /// The `Authorization` header for a download. A login goes only to the scheme, host and port that it is for.
    pub fn authorization(&self, url: &Url) -> Option<String> {
        let login = login_in(url)
            .or_else(|| self.login_of_index(url))
            .or_else(|| self.netrc_login(url))?;
        Some(format!("Basic {}", STANDARD.encode(login)))
    }

    fn login_of_index(&self, url: &Url) -> Option<String> {
        self.indexes.iter().find_map(|index| {
            let index_url = Url::parse(&index.url).ok()?;
            if index_url.origin() != url.origin() {
                return None;
            }
            login_in(&index_url).or_else(|| self.login_in_variables(index.name.as_ref()?))
        })
    }

    fn login_in_variables(&self, index: &str) -> Option<String> {
        let name = index
            .to_uppercase()
            .replace(|next: char| !next.is_ascii_alphanumeric(), "_");
        let user = self
            .settings
            .variable(&[&format!("UV_INDEX_{name}_USERNAME")]);
        let password = self
            .settings
            .variable(&[&format!("UV_INDEX_{name}_PASSWORD")]);
        user.or(password)?;
        Some(format!(
            "{}:{}",
            user.unwrap_or_default(),
            password.unwrap_or_default()
        ))
    }

    fn netrc_login(&self, url: &Url) -> Option<String> {
        let named = self.settings.variable(&["NETRC"]).map(PathBuf::from);
        let path = named.or(self.settings.path_under("HOME", ".netrc"))?;
        let text = read_text_file(&path).ok()?;
        let words: Vec<&str> = text.split_whitespace().collect();
        let mut entries = words.split(|word| ["machine", "default"].contains(word));
        let entry = entries.find(|entry| entry.first().copied() == url.host_str())?;
        let value_of = |key: &str| {
            entry
                .windows(2)
                .find(|pair| pair[0] == key)
                .map(|pair| pair[1])
        };
        Some(format!(
            "{}:{}",
            value_of("login").unwrap_or_default(),
            value_of("password")?
        ))
    }
}

/// `USER:PASSWORD`.
fn login_in(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let encoded = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    Some(
        percent_decode_str(&encoded)
            .decode_utf8_lossy()
            .into_owned(),
    )
}

fn uv_indexes(settings: &Settings) -> Vec<Index> {
    let mut indexes = Vec::new();
    for variable in UV_INDEX_VARIABLES {
        let value = settings.variable(&[variable]).unwrap_or_default();
        for entry in value.split([' ', ',']).filter(|entry| !entry.is_empty()) {
            let named = entry
                .split_once('=')
                .filter(|(name, _)| !name.contains('/'));
            indexes.push(Index {
                name: named.map(|(name, _)| name.to_owned()),
                url: named.map_or(entry, |(_, url)| url).to_owned(),
            });
        }
    }
    for path in uv_files(settings) {
        let Some(document) = read_toml(&path) else {
            continue;
        };
        let table = if path.ends_with("pyproject.toml") {
            document.get("tool").and_then(|tool| tool.get("uv"))
        } else {
            Some(&document)
        };
        let pip_table = table.and_then(|table| table.get("pip"));
        for table in table.into_iter().chain(pip_table) {
            for key in ["index", "index-url", "extra-index-url", "find-links"] {
                add_indexes(table.get(key), &mut indexes);
            }
        }
    }
    indexes
}

fn read_toml(path: &Path) -> Option<toml::Value> {
    toml::from_str(&read_text_file(path).ok()?).ok()
}

fn uv_files(settings: &Settings) -> Vec<PathBuf> {
    if let Some(file) = settings.variable(&["UV_CONFIG_FILE"]) {
        return vec![file.into()];
    }
    let mut files = Vec::new();
    for folder in std::path::absolute(".").unwrap_or_default().ancestors() {
        files.extend([folder.join("uv.toml"), folder.join("pyproject.toml")]);
    }
    files.extend(user_config(settings, "uv/uv.toml"));
    files.extend(["/etc/xdg/uv/uv.toml".into(), "/etc/uv/uv.toml".into()]);
    files
}

fn user_config(settings: &Settings, relative: &str) -> Option<PathBuf> {
    let in_home = settings.path_under("HOME", &format!(".config/{relative}"));
    settings.path_under("XDG_CONFIG_HOME", relative).or(in_home)
}

/// A setting is a URL, a table with a URL and a name, or a list of either.
fn add_indexes(setting: Option<&toml::Value>, indexes: &mut Vec<Index>) {
    let Some(setting) = setting else { return };
    let text_of = |key: &str| Some(setting.get(key)?.as_str()?.to_owned());
    if let Some(url) = setting
        .as_str()
        .map(str::to_owned)
        .or_else(|| text_of("url"))
    {
        let name = text_of("name");
        indexes.push(Index { name, url });
    }
    for item in setting.as_array().into_iter().flatten() {
        add_indexes(Some(item), indexes);
    }
}

/// pip's settings by name, such as `index-url`. Later files override earlier ones, and variables override all.
fn pip_settings(settings: &Settings) -> BTreeMap<String, String> {
    let mut files = vec![
        PathBuf::from("/etc/xdg/pip/pip.conf"),
        PathBuf::from("/etc/pip.conf"),
    ];
    files.extend(settings.path_under("HOME", ".pip/pip.conf"));
    files.extend(settings.path_under("HOME", "Library/Application Support/pip/pip.conf"));
    files.extend(user_config(settings, "pip/pip.conf"));
    files.extend(settings.variable(&["PIP_CONFIG_FILE"]).map(PathBuf::from));
    let mut values = BTreeMap::new();
    for file in files {
        values.extend(install_settings(&read_text_file(&file).unwrap_or_default()));
    }
    for (name, value) in &settings.environment {
        if let Some(key) = name.strip_prefix("PIP_") {
            values.insert(setting_name(key), value.clone());
        }
    }
    values
}

fn setting_name(key: &str) -> String {
    key.trim().to_lowercase().replace('_', "-")
}

/// The `[global]` and `[install]` sections of a `pip.conf`. An indented line continues a value.
fn install_settings(text: &str) -> Vec<(String, String)> {
    let mut values: Vec<(String, String)> = Vec::new();
    let mut applies = false;
    for line in text.lines() {
        let trimmed = line.trim();
        if trimmed.starts_with('[') {
            applies = ["[global]", "[install]"].contains(&trimmed);
        } else if !applies || trimmed.starts_with(['#', ';']) {
            continue;
        } else if line.starts_with([' ', '\t'])
            && let Some((_, value)) = values.last_mut()
        {
            *value += line;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            values.push((setting_name(key), value.to_owned()));
        }
    }
    values
}

fn add_pip_settings(options: &mut ResolveOptions, values: &BTreeMap<String, String>) {
    let words_of = |key: &str| {
        let value = values.get(key).map_or("", String::as_str);
        value.split_whitespace().map(str::to_owned)
    };
    if options.index_url.is_none() {
        options.index_url = words_of("index-url").next();
    }
    options.extra_index_urls.extend(words_of("extra-index-url"));
    options.trusted_hosts.extend(words_of("trusted-host"));
    // pip passes over a folder that is not there, and uv would not.
    let is_there = |location: &String| location.contains("://") || Path::new(location).exists();
    options
        .find_links
        .extend(words_of("find-links").filter(is_there));
    let is_on = |word: String| ["1", "true", "yes", "on"].contains(&word.to_lowercase().as_str());
    options.no_index |= words_of("no-index").any(is_on);
}
