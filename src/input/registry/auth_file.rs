//! Reads a login from a file in the format of Docker's `config.json`, or from the credential helper that it names.

use std::path::Path;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde_json::{Value, json};

use super::endpoint::{Endpoint, is_docker_hub};
use crate::common::error::{Result, ResultExt};
use crate::common::progress::Progress;
use crate::common::text::read_text_file;

/// The name under which Docker and its helpers keep the login for Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

/// What proves to a registry who the user is.
pub enum LoginSecret {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth 2 refresh token.
    IdentityToken(String),
}

/// A secret and where it was found.
pub struct Login {
    pub secret: LoginSecret,
    /// Where the secret was found. Errors name this, never the secret.
    pub source: String,
}

/// Finds the endpoint's login in an auth file, or through the helper that the file names.
/// Returns `None` if there is no login. A helper that fails gives a warning and `None`.
pub fn find_login(file: &Path, endpoint: &Endpoint, progress: &Progress) -> Result<Option<Login>> {
    let source = file.display().to_string();
    let config: Value = serde_json::from_str(&read_text_file(file)?)
        .with_context(|| format!("{source} is not valid JSON"))?;
    let entry = most_specific(&config["auths"], endpoint).unwrap_or(&Value::Null);
    if let Some(user) = text_field(entry, "username")
        && let Some(password) = text_field(entry, "password")
    {
        let secret = LoginSecret::Password {
            user: user.into(),
            password: password.into(),
        };
        return Ok(Some(Login { secret, source }));
    }

    let server = if is_docker_hub(&endpoint.host) {
        DOCKER_HUB_KEY
    } else {
        &endpoint.host
    };
    let helper = helper_for(&config, entry, endpoint);
    let Ok(secret) = retrieve(server, entry, helper) else {
        // A helper's output is left out: it could hold the secret.
        let what = match helper {
            Some(helper) => format!("docker-credential-{helper}"),
            None => "the entry".into(),
        };
        progress.warn(&format!("{what} in {source} gave no login for {server}"));
        return Ok(None);
    };
    Ok(secret.map(|secret| Login { secret, source }))
}

/// Returns the text of a field, or `None` if it is absent or empty.
fn text_field<'a>(entry: &'a Value, name: &str) -> Option<&'a str> {
    entry[name].as_str().filter(|value| !value.is_empty())
}

/// Chooses the credential helper, or returns `None` to use the entry in `auths`.
/// A helper for this registry wins over that entry, and an entry with a secret wins over the general store.
fn helper_for<'a>(config: &'a Value, entry: &Value, endpoint: &Endpoint) -> Option<&'a str> {
    if let Some(helper) = most_specific(&config["credHelpers"], endpoint) {
        return helper.as_str();
    }
    if text_field(entry, "auth").is_some() || text_field(entry, "identitytoken").is_some() {
        return None;
    }
    config["credsStore"].as_str()
}

/// Runs the helper, or else decodes the entry. The library gets a config that holds only that choice.
fn retrieve(
    server: &str,
    entry: &Value,
    helper: Option<&str>,
) -> Result<Option<LoginSecret>, CredentialRetrievalError> {
    let config = match helper {
        Some(helper) => json!({"credHelpers": {server: helper}}),
        None => {
            let auth = text_field(entry, "auth");
            let token = text_field(entry, "identitytoken");
            json!({"auths": {server: {"auth": auth, "identitytoken": token}}})
        }
    };
    match docker_credential::get_credential_from_reader(config.to_string().as_bytes(), server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            if user.is_empty() && password.is_empty() {
                return Ok(None);
            }
            Ok(Some(LoginSecret::Password { user, password }))
        }
        Ok(DockerCredential::IdentityToken(token)) => Ok(Some(LoginSecret::IdentityToken(token))),
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(None),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. })
            if stdout.contains("credentials not found") =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Returns the value in `auths` or `credHelpers` whose key is the longest repository path above the endpoint.
fn most_specific<'a>(section: &'a Value, endpoint: &Endpoint) -> Option<&'a Value> {
    let wanted = normalise(&format!("{}/{}", endpoint.host, endpoint.repository));
    let mut best = None;
    let mut best_length = 0;
    for (key, value) in section.as_object()? {
        if is_oauth_token(key) {
            continue;
        }
        let key = normalise(key);
        if Path::new(&wanted).starts_with(&key) && key.len() >= best_length {
            best = Some(value);
            best_length = key.len();
        }
    }
    best
}

/// Normalises a key, so that `https://host/v1/` equals `host` and Docker Hub's three names are equal.
fn normalise(key: &str) -> String {
    let key = match key.split_once("://") {
        Some((_, rest)) => host_of(rest),
        None => key.trim_end_matches('/'),
    };
    let host = host_of(key);
    if is_docker_hub(host) {
        key.replacen(host, "docker.io", 1)
    } else {
        key.to_owned()
    }
}

fn host_of(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

/// Whether the key holds one of Docker's own OAuth tokens, which it keeps beside the login after a login in a browser.
fn is_oauth_token(key: &str) -> bool {
    key.ends_with("/v1/access-token") || key.ends_with("/v1/refresh-token")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::settings::Settings;
    use crate::input::registry::reference::ImageReference;

    fn password(config: Value, reference: &str) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        let endpoint = ImageReference::parse(reference)
            .unwrap()
            .origin(&Settings::default());
        let login = find_login(file.path(), &endpoint, &Progress::default()).unwrap()?;
        match login.secret {
            LoginSecret::Password { user, password } => Some(format!("{user}:{password}")),
            LoginSecret::IdentityToken(_) => None,
        }
    }

    #[test]
    fn the_most_specific_entry_wins() {
        let config = json!({"auths": {
            "hub.example": {"auth": "YTox"},
            "hub.example/team": {"auth": "Yjoy"},
            DOCKER_HUB_KEY: {"auth": "Yzoz"},
        }});
        assert_eq!(
            password(config.clone(), "hub.example/team/app").as_deref(),
            Some("b:2")
        );
        assert_eq!(
            password(config.clone(), "hub.example/teamwork/app").as_deref(),
            Some("a:1")
        );
        assert_eq!(password(config.clone(), "debian").as_deref(), Some("c:3"));
        assert_eq!(password(config, "hub.example.other/app"), None);
    }

    #[test]
    fn a_missing_helper_is_no_failure() {
        assert_eq!(
            password(json!({"credsStore": "not-installed"}), "hub.example/app"),
            None
        );
    }
}
