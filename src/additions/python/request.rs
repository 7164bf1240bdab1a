//! What one `pip install` asks for.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fmt, mem};

use pep508_rs::Requirement;

use super::indexes::ResolveOptions;
use super::place::path_in;
use crate::analysis::secrets::without_url_logins;
use crate::common::error::{Result, bail};
use crate::formats::oci::digest::Digest;
use crate::formats::pip::pylock::{Lock, file_name_in};
use crate::formats::pip::requirement::{
    SOURCE_ENDINGS, fragment_value, parse_pep508, url_of, without_query,
};

/// Everything that one run of uv is given.
#[derive(Clone, Default)]
pub struct PipRequest {
    pub wanted: Vec<Wanted>,
    /// The projects whose wheels must be built first.
    pub sources: Vec<WantedSource>,
    pub constraints: Vec<Wanted>,
    /// The installed packages that may change, to a release with a wheel, where a requirement needs that.
    pub movable: BTreeSet<String>,
    pub options: ResolveOptions,
    pub locks: Vec<LockFile>,
    /// The files and folders on this machine that the user named for it.
    pub paths: Vec<PathBuf>,
    /// The folders of the projects among them.
    pub project_folders: Vec<PathBuf>,
    /// The lines in which a `${VARIABLE}` was replaced, as they then read.
    pub expanded_lines: Vec<String>,
}

/// A requirement or constraint that the user wrote. A package that is required so may change.
#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub requirement: Requirement,
    /// As uv is given it.
    pub text: String,
    /// The wheel must have one of these, if there are any.
    pub digests: Vec<Digest>,
    pub renewal: Renewal,
}

/// A project that the user named by its folder, repository or source release.
#[derive(Clone)]
pub struct WantedSource {
    pub source: ProjectSource,
    /// Its package's name, where the requirement gives that.
    pub name: Option<String>,
    /// With their brackets, or empty.
    pub extras: String,
    pub marker: Option<String>,
    /// It is installed only if another package requires it, as an entry of `tool.uv.sources` is.
    pub is_only_a_source: bool,
    pub is_editable: bool,
}

/// Where a project's source is.
#[derive(Clone, PartialEq)]
pub enum ProjectSource {
    Folder(PathBuf),
    Git {
        url: String,
        revision: Option<String>,
        subdirectory: Option<String>,
    },
    /// A source release, by its URL. A local one has a `file:` URL.
    Archive {
        url: String,
        digest: Option<Digest>,
        subdirectory: Option<String>,
    },
}

impl ProjectSource {
    /// Reads a URL as pip spells it, such as `git+https://host/repo@v1#subdirectory=python`.
    pub fn of_url(location: &str) -> Result<Self> {
        let subdirectory = fragment_value(location, "subdirectory").map(String::from);
        let address = location.split('#').next().unwrap_or(location);
        if let Some(url) = address.strip_prefix("git+") {
            // An `@` before the path belongs to a login.
            let path_start = url
                .find("://")
                .and_then(|scheme| Some(scheme + 3 + url[scheme + 3..].find('/')?))
                .unwrap_or(0);
            let (url, revision) = match url.rfind('@').filter(|at| *at > path_start) {
                Some(at) => (&url[..at], Some(url[at + 1..].to_owned())),
                None => (url, None),
            };
            return Ok(Self::Git {
                url: url.into(),
                revision,
                subdirectory,
            });
        }
        if let Some(folder) = path_in(address).filter(|path| path.is_dir()) {
            return Ok(Self::Folder(
                subdirectory.map_or(folder.clone(), |below| folder.join(below)),
            ));
        }
        if !SOURCE_ENDINGS
            .iter()
            .any(|ending| without_query(address).ends_with(ending))
        {
            bail!(
                "`{location}` is not a wheel, a source release or a project's folder; write a Git repository as git+URL"
            );
        }
        let digest = fragment_value(location, "sha256")
            .map(|hex| Digest::parse(&format!("sha256:{hex}")))
            .transpose()?;
        Ok(Self::Archive {
            url: address.into(),
            digest,
            subdirectory,
        })
    }

    /// Its URL. `None` for a folder.
    pub fn url(&self) -> Option<&str> {
        match self {
            Self::Folder(_) => None,
            Self::Git { url, .. } | Self::Archive { url, .. } => Some(url),
        }
    }
}

/// What a message calls it.
impl fmt::Display for ProjectSource {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(formatter),
            Self::Git { url, .. } => formatter.write_str(&without_url_logins(url)),
            Self::Archive { url, .. } => formatter.write_str(&file_name_in(url)),
        }
    }
}

/// What becomes of an installed version that satisfies a requirement.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Renewal {
    /// It stays, unless another requirement needs it to change.
    #[default]
    Keep,
    /// It stays only if it is the newest.
    Upgrade,
    Reinstall,
}

/// A `pylock.toml` that was given as a requirements file.
#[derive(Clone)]
pub struct LockFile {
    pub path: PathBuf,
    pub lock: Lock,
}

impl PipRequest {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty() && self.sources.is_empty() && self.locks.is_empty()
    }

    /// Whether one resolution of both comes to what one after the other would. It finds a solution more often.
    pub fn can_join(&self, later: &Self) -> bool {
        let is_named_twice = later.wanted.iter().any(|wanted| self.names(wanted.name()));
        self.options == later.options
            && self.constraints == later.constraints
            && later.movable.is_empty()
            && later.locks.is_empty()
            && later.sources.is_empty()
            && !is_named_twice
    }

    pub fn names(&self, name: &str) -> bool {
        self.wanted.iter().any(|wanted| wanted.name() == name)
    }

    /// The URLs of its indexes, and of the files that it names.
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.options
            .urls()
            .chain(
                self.wanted
                    .iter()
                    .filter_map(|wanted| url_of(&wanted.requirement)),
            )
            .chain(self.sources.iter().filter_map(|wanted| wanted.source.url()))
    }

    /// Moves its locks into a request of their own.
    pub fn take_locks(&mut self) -> Self {
        Self {
            locks: mem::take(&mut self.locks),
            options: self.options.clone(),
            ..Self::default()
        }
    }
}

impl Wanted {
    /// A requirement that no hash comes with.
    pub fn parse(text: String) -> Result<Self> {
        Ok(Self {
            requirement: parse_pep508(&text)?,
            text,
            digests: Vec::new(),
            renewal: Renewal::Keep,
        })
    }

    /// The package's normalised name.
    pub fn name(&self) -> &str {
        self.requirement.name.as_ref()
    }
}
