//! `pylock.toml`, the lock file of PEP 751, as far as an installer of wheels needs it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pep508_rs::MarkerEnvironment;
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::requirement::{normalise_name, parse_pep508, without_query};
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::oci::digest::Digest;

const LOCK_VERSION: &str = "1.0";
const OUR_NAME: &str = "sifready";

/// The exact files that an install consists of.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Lock {
    lock_version: String,
    #[serde(default)]
    created_by: String,
    pub requires_python: Option<String>,
    /// Markers, of which one must hold if there are any.
    #[serde(default, skip_serializing)]
    pub environments: Vec<String>,
    /// The dependency groups that are installed when none is asked for.
    #[serde(default, skip_serializing)]
    default_groups: Vec<String>,
    #[serde(default)]
    pub packages: Vec<LockedPackage>,
    pub tool: Option<ToolTables>,
}

/// One version of a package, with its wheels for any number of platforms.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LockedPackage {
    pub name: String,
    pub version: Option<String>,
    /// Where it is false, the package is not installed.
    pub marker: Option<String>,
    pub requires_python: Option<String>,
    /// The index that it was found in.
    pub index: Option<String>,
    /// A file that was named by its path or URL.
    pub archive: Option<LockedFile>,
    /// Its source release.
    pub sdist: Option<LockedFile>,
    pub vcs: Option<LockedRepository>,
    pub directory: Option<LockedFolder>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wheels: Vec<LockedFile>,
}

/// One commit of a Git repository.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LockedRepository {
    #[serde(rename = "type")]
    pub kind: String,
    pub url: String,
    pub commit_id: String,
    pub subdirectory: Option<String>,
}

/// A project's folder.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LockedFolder {
    /// A relative one starts at the lock's folder.
    pub path: String,
    /// What its files hashed to. Only sifready writes this, as a record.
    pub content_hash: Option<String>,
}

/// The tables that single tools add to a lock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ToolTables {
    #[serde(default)]
    pub sifready: OwnTable,
}

/// What a lock of sifready's holds beyond PEP 751.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnTable {
    /// The URLs of a conda environment's packages, as an explicit lock lists them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conda: Vec<String>,
    /// The variables that the environment's file sets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conda_variables: BTreeMap<String, String>,
    /// What `--mend` had the image's own package manager install.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub system_packages: Vec<String>,
}

/// Where one file is, and what it must hash to.
#[derive(Clone, Serialize, Deserialize)]
pub struct LockedFile {
    /// When its index got it. uv says this, and sifready does not write it.
    #[serde(rename = "upload-time", default, skip_serializing)]
    pub upload_time: Option<toml::Value>,
    pub name: Option<String>,
    pub url: Option<String>,
    /// A relative one starts at the lock's folder.
    pub path: Option<String>,
    #[serde(default)]
    pub hashes: BTreeMap<String, String>,
}

impl Lock {
    pub fn new(packages: Vec<LockedPackage>) -> Self {
        Self {
            lock_version: LOCK_VERSION.into(),
            created_by: OUR_NAME.into(),
            requires_python: None,
            environments: Vec::new(),
            default_groups: Vec::new(),
            packages,
            tool: None,
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let lock: Self = match toml::from_str(text) {
            Ok(lock) => lock,
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                let line = text
                    .bytes()
                    .take(offset)
                    .filter(|&byte| byte == b'\n')
                    .count()
                    + 1;
                bail!("it is not a pylock.toml: line {line}: {}", error.message())
            }
        };
        if !lock.lock_version.starts_with("1.") {
            bail!(
                "its lock-version is {}, and only 1.x is known",
                lock.lock_version
            );
        }
        Ok(lock)
    }

    /// Evaluates one of its markers for an install of the default groups and no extra.
    pub fn holds(&self, marker: &str, environment: &MarkerEnvironment) -> Result<bool> {
        static MEMBERSHIP: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"['"]([^'"]*)['"]\s*(not\s+)?in\s+(extras|dependency_groups)\b"#)
                .expect("valid")
        });
        // The parser knows only PEP 508, so each test of these two sets becomes one that has the same result.
        let plain = MEMBERSHIP.replace_all(marker, |found: &Captures| {
            let is_that_group = |group: &String| normalise_name(group) == normalise_name(&found[1]);
            let is_member =
                &found[3] == "dependency_groups" && self.default_groups.iter().any(is_that_group);
            if is_member == found.get(2).is_none() {
                "os_name == 'posix'"
            } else {
                "os_name != 'posix'"
            }
        });
        Ok(parse_pep508(&format!("package ; {plain}"))?.evaluate_markers(environment, &[]))
    }

    /// Such a lock lists only what was added, and no package that the image had already.
    pub fn is_ours(&self) -> bool {
        self.created_by == OUR_NAME
    }

    pub fn text(&self) -> Result<String> {
        toml::to_string(self).with_context(|| "cannot write the lock")
    }
}

impl LockedPackage {
    /// Its wheels, and its archive if that is one.
    pub fn wheel_files(&self) -> Vec<&LockedFile> {
        let files = self.wheels.iter().chain(&self.archive);
        files
            .filter(|file| file.file_name().ends_with(".whl"))
            .collect()
    }
}

impl LockedFile {
    pub fn file_name(&self) -> String {
        if let Some(name) = &self.name {
            return name.clone();
        }
        match (&self.path, &self.url) {
            (Some(path), _) => path.rsplit('/').next().unwrap_or_default().to_owned(),
            (None, Some(url)) => file_name_in(url),
            (None, None) => String::new(),
        }
    }

    /// `None` where it has no hash that can be checked.
    pub fn digest(&self) -> Result<Option<Digest>> {
        for algorithm in ["sha256", "sha512"] {
            if let Some(hex) = self.hashes.get(algorithm) {
                return Digest::parse(&format!("{algorithm}:{}", hex.to_lowercase())).map(Some);
            }
        }
        Ok(None)
    }
}

/// The last part of a URL's path, decoded.
pub fn file_name_in(url: &str) -> String {
    let encoded = without_query(url).rsplit('/').next().unwrap_or_default();
    percent_decode_str(encoded).decode_utf8_lossy().into_owned()
}
