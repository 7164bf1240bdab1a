//! Finds a registry login where Apptainer, Docker and podman keep theirs.

use std::path::{Path, PathBuf};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde_json::{Value, json};

use super::mirrors::{Endpoint, is_docker_hub};
use super::settings::Settings;
use crate::common::error::{Result, ResultExt};
use crate::common::resources::{Event, Progress};
use crate::common::text::read_text_file;

const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

pub enum LoginSecret {
    /// `user:password`.
    Password(String),
    IdentityToken(String),
}

pub struct Login {
    pub secret: LoginSecret,
    /// Errors name this, never the secret.
    pub source: String,
}

pub fn find(
    endpoint: &Endpoint,
    settings: &Settings,
    progress: &Progress,
) -> Result<Option<Login>> {
    let named = settings
        .variable(&["APPTAINER_AUTH_FILE", "SINGULARITY_AUTH_FILE"])
        .map(PathBuf::from);
    if let Some(file) = settings.authfile.clone().or(named)
        && let Some(login) = in_file(&file, endpoint, progress)?
    {
        return Ok(Some(login));
    }
    for prefix in ["APPTAINER_", "SINGULARITY_", ""] {
        let variable = |name| settings.variable(&[&format!("{prefix}DOCKER_{name}")]);
        if let Some((user, password)) = variable("USERNAME").zip(variable("PASSWORD")) {
            return Ok(Some(Login {
                secret: LoginSecret::Password(format!("{user}:{password}")),
                source: format!("{prefix}DOCKER_USERNAME"),
            }));
        }
    }
    let under = |name, file| {
        settings
            .variable(&[name])
            .map(|folder| Path::new(folder).join(file))
    };
    let files = [
        settings
            .variable(&["REGISTRY_AUTH_FILE"])
            .map(PathBuf::from),
        under("APPTAINER_CONFIGDIR", "docker-config.json")
            .or(under("HOME", ".apptainer/docker-config.json")),
        under("SINGULARITY_CONFIGDIR", "docker-config.json")
            .or(under("HOME", ".singularity/docker-config.json")),
        under("DOCKER_CONFIG", "config.json").or(under("HOME", ".docker/config.json")),
        under("XDG_RUNTIME_DIR", "containers/auth.json"),
        under("XDG_CONFIG_HOME", "containers/auth.json")
            .or(under("HOME", ".config/containers/auth.json")),
    ];
    for file in files.iter().flatten().filter(|file| file.exists()) {
        match in_file(file, endpoint, progress) {
            Ok(None) => {}
            Ok(login) => return Ok(login),
            Err(error) => progress.tell(Event::Warning(&format!("{error}; going on without it"))),
        }
    }
    Ok(None)
}

/// `https://host/v1/` and `host` are one key, and so are Docker Hub's three names.
fn normalise(key: &str) -> String {
    let key = key
        .split_once("://")
        .map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest))
        .trim_end_matches('/');
    let host = key.split('/').next().unwrap_or(key);
    if is_docker_hub(host) {
        key.replacen(host, "docker.io", 1)
    } else {
        key.to_owned()
    }
}

/// After a login in a browser, Docker keeps its own OAuth tokens beside the login, under keys such as these.
fn is_oauth_token(key: &str) -> bool {
    key.ends_with("/v1/access-token") || key.ends_with("/v1/refresh-token")
}

fn in_file(file: &Path, endpoint: &Endpoint, progress: &Progress) -> Result<Option<Login>> {
    let config: Value = serde_json::from_str(&read_text_file(file)?)
        .with_context(|| format!("{} is not valid JSON", file.display()))?;
    let wanted = normalise(&format!("{}/{}", endpoint.host, endpoint.repository));
    // The most specific repository path wins.
    let best = |section: &str| {
        let entries = config[section].as_object().into_iter().flatten();
        let entries = entries
            .filter(|(key, _)| !is_oauth_token(key))
            .map(|(key, value)| (normalise(key), value));
        entries
            .filter(|(key, _)| Path::new(&wanted).starts_with(key))
            .max_by_key(|(key, _)| key.len())
            .map(|(_, value)| value)
    };
    let login = |secret| {
        Some(Login {
            secret,
            source: file.display().to_string(),
        })
    };
    let entry = best("auths").cloned().unwrap_or_default();
    let field = |name: &str| entry[name].as_str().filter(|value| !value.is_empty());
    if let Some((user, password)) = field("username").zip(field("password")) {
        return Ok(login(LoginSecret::Password(format!("{user}:{password}"))));
    }
    let server = if is_docker_hub(&endpoint.host) {
        DOCKER_HUB_KEY
    } else {
        &endpoint.host
    };
    let stored = json!({"auths": {server: {"auth": field("auth"), "identitytoken": field("identitytoken")}}});
    let has_stored = field("auth").or(field("identitytoken")).is_some();
    let helper = best("credHelpers")
        .or(config.get("credsStore").filter(|_| !has_stored))
        .and_then(Value::as_str);
    let narrowed = helper.map_or(stored, |helper| json!({"credHelpers": {server: helper}}));
    Ok(
        match docker_credential::get_credential_from_reader(narrowed.to_string().as_bytes(), server)
        {
            Ok(DockerCredential::UsernamePassword(user, password))
                if user.is_empty() && password.is_empty() =>
            {
                None
            }
            Err(CredentialRetrievalError::HelperFailure { stdout, .. })
                if stdout.contains("credentials not found") =>
            {
                None
            }
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                login(LoginSecret::Password(format!("{user}:{password}")))
            }
            Ok(DockerCredential::IdentityToken(token)) => login(LoginSecret::IdentityToken(token)),
            Err(CredentialRetrievalError::NoCredentialConfigured) => None,
            // A helper's output is left out: it could hold the secret.
            Err(_) => {
                let what = helper.map_or("the entry".into(), |helper| {
                    format!("docker-credential-{helper}")
                });
                progress.tell(Event::Warning(&format!(
                    "{what} in {} gave no login for {server}",
                    file.display()
                )));
                None
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn password(config: Value, reference: &str) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        let login = in_file(
            file.path(),
            &Endpoint::of(&reference.parse().unwrap(), &Settings::default()),
            &Progress::default(),
        )
        .unwrap()?;
        if let LoginSecret::Password(pair) = login.secret {
            Some(pair)
        } else {
            None
        }
    }

    #[test]
    fn the_most_specific_entry_wins() {
        let config = json!({"auths": {"hub.example": {"auth": "YTox"}, "hub.example/team": {"auth": "Yjoy"}, DOCKER_HUB_KEY: {"auth": "Yzoz"}}});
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
