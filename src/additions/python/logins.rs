//! The logins that downloads from package indexes need.

use url::Url;

use super::indexes::PackageIndex;
use super::request::PipRequest;
use crate::analysis::secrets::logins_in_url;
use crate::http::login::{basic_authorization, login_in, netrc_login};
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
            .or_else(|| netrc_login(url, self.settings))
    }

    /// The `Authorization` header for a download. A login goes only to the scheme, host and port that it is for.
    pub fn authorization(&self, url: &Url) -> Option<String> {
        Some(basic_authorization(&self.login_for(url)?))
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
}
