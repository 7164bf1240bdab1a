//! Finds a registry login where Apptainer, Docker and podman keep theirs.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

use super::auth_file::{self, Login, LoginSecret};
use super::endpoint::Endpoint;
use crate::common::error::Result;
use crate::common::progress::Progress;
use crate::common::table::table;
use crate::http::settings::Settings;

#[derive(Deserialize)]
struct LocationList {
    file: Vec<CredentialStore>,
}

/// Where one tool keeps its auth file. `src/data/auth_files.toml` explains the fields.
#[derive(Deserialize)]
struct CredentialStore {
    variable: String,
    under_variable: Option<String>,
    under_home: Option<String>,
}

static USUAL_LOCATIONS: LazyLock<Vec<CredentialStore>> =
    table!("auth_files.toml", |list: LocationList| list.file);

impl CredentialStore {
    /// Returns the path of the tool's auth file: from its variable if that is set, or else under HOME.
    fn path(&self, settings: &Settings) -> Option<PathBuf> {
        let Some(value) = settings.variable(&[&self.variable]) else {
            return settings.path_under("HOME", self.under_home.as_ref()?);
        };
        let mut path = PathBuf::from(value);
        if let Some(relative) = &self.under_variable {
            path.push(relative);
        }
        Some(path)
    }
}

/// Finds the first login for the endpoint: in the file that the user named, in variables, or in a tool's usual file.
pub fn find(
    endpoint: &Endpoint,
    settings: &Settings,
    progress: &Progress,
) -> Result<Option<Login>> {
    if let Some(file) = named_file(settings)
        && let Some(login) = auth_file::find_login(&file, endpoint, progress)?
    {
        return Ok(Some(login));
    }
    if let Some(login) = in_variables(settings) {
        return Ok(Some(login));
    }
    Ok(in_usual_files(endpoint, settings, progress))
}

/// Returns the auth file that the user named, by `--authfile` or by a variable.
fn named_file(settings: &Settings) -> Option<PathBuf> {
    let by_variable = settings.variable(&["APPTAINER_AUTH_FILE", "SINGULARITY_AUTH_FILE"]);
    settings.authfile.clone().or(by_variable.map(PathBuf::from))
}

/// Reads a login from `DOCKER_USERNAME` and `DOCKER_PASSWORD`. Those with a runtime's prefix come first.
fn in_variables(settings: &Settings) -> Option<Login> {
    for prefix in ["APPTAINER_", "SINGULARITY_", ""] {
        let user_variable = format!("{prefix}DOCKER_USERNAME");
        let password_variable = format!("{prefix}DOCKER_PASSWORD");
        if let Some(user) = settings.variable(&[&user_variable])
            && let Some(password) = settings.variable(&[&password_variable])
        {
            return Some(Login {
                secret: LoginSecret::Password {
                    user: user.into(),
                    password: password.into(),
                },
                source: user_variable,
            });
        }
    }
    None
}

/// Finds the first login in the tools' usual files.
/// A file that cannot be read gives only a warning, since the user did not name it.
fn in_usual_files(endpoint: &Endpoint, settings: &Settings, progress: &Progress) -> Option<Login> {
    let files = USUAL_LOCATIONS
        .iter()
        .filter_map(|location| location.path(settings));
    for file in files.filter(|file| file.exists()) {
        match auth_file::find_login(&file, endpoint, progress) {
            Ok(Some(login)) => return Some(login),
            Ok(None) => {}
            Err(error) => progress.warn(&format!("{error}; going on without it")),
        }
    }
    None
}
