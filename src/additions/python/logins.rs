//! The logins that downloads from package indexes need.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;

use super::indexes::PackageIndex;
use super::request::PipRequest;
use crate::analysis::secrets::logins_in_url;
use crate::common::text::read_text_file;
use crate::http::settings::Settings;

/// Looks for a login where uv does: in an index's URL, in variables and in `.netrc`.
pub struct Logins<'a> {
    settings: &'a Settings,
    /// Every URL that the user wrote. Its login serves for others on that server.
    indexes: Vec<PackageIndex>,
}

impl<'a> Logins<'a> {
    pub fn new(settings: &'a Settings, request: &PipRequest) -> Self {
        let mut indexes: Vec<PackageIndex> = request.options.indexes().cloned().collect();
        indexes.extend(request.urls().map(PackageIndex::at));
        Self { settings, indexes }
    }

    /// The passwords and tokens of those URLs, as they are typed and as they are sent.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        for url in self
            .indexes
            .iter()
            .filter_map(|index| Url::parse(&index.url).ok())
        {
            let login = self.login_for(&url);
            let password = login
                .as_ref()
                .and_then(|login| login.split_once(':'))
                .map(|(_, password)| password);
            secrets.extend(
                password
                    .filter(|password| !password.is_empty())
                    .map(str::to_owned),
            );
            secrets.extend(logins_in_url(&url));
        }
        secrets.sort();
        secrets.dedup();
        secrets
    }

    fn login_for(&self, url: &Url) -> Option<String> {
        login_in(url)
            .or_else(|| self.login_of_index(url))
            .or_else(|| self.netrc_login(url))
    }

    /// The `Authorization` header for a download. A login goes only to the scheme, host and port that it is for.
    pub fn authorization(&self, url: &Url) -> Option<String> {
        Some(format!("Basic {}", STANDARD.encode(self.login_for(url)?)))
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
