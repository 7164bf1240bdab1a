//! What one `pip install` asks for, with the files that it names read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pep508_rs::Requirement;
use url::Url;

use super::place::Place;
use super::wheel_file::name_and_version;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::oci::digest::Digest;
use crate::formats::pip::arguments::Argument;
use crate::formats::pip::pylock::{Lock, file_name_in};
use crate::formats::pip::requirement::{TypedRequirement, parse_pep508};
use crate::formats::pip::requirements_file::{logical_lines, parse_line};

/// How many files may include one another. A loop ends here.
const MOST_NESTED_FILES: usize = 16;

/// Everything that one run of uv is given.
#[derive(Default)]
pub struct PipRequest {
    pub wanted: Vec<Wanted>,
    pub constraints: Vec<Requirement>,
    pub options: ResolveOptions,
    pub locks: Vec<LockFile>,
    /// The files and folders on this machine that it reads.
    pub paths: Vec<PathBuf>,
}

/// A package that the user named, and so allows to change.
pub struct Wanted {
    pub requirement: Requirement,
    /// As uv is given it.
    pub text: String,
    /// The wheel must have one of these, if there are any.
    pub digests: Vec<Digest>,
    pub renewal: Renewal,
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

/// The options that hold for all requirements of one install.
#[derive(Clone, Default, PartialEq)]
pub struct ResolveOptions {
    pub index_url: Option<String>,
    pub extra_index_urls: Vec<String>,
    /// URLs, and absolute paths on this machine.
    pub find_links: Vec<String>,
    pub trusted_hosts: Vec<String>,
    pub no_index: bool,
    pub pre_releases: bool,
    pub no_dependencies: bool,
}

/// A `pylock.toml` that was given as a requirements file.
pub struct LockFile {
    pub path: PathBuf,
    pub lock: Lock,
}

impl PipRequest {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty() && self.locks.is_empty()
    }

    /// Whether one resolution of both comes to what one after the other would. It finds a solution more often.
    pub fn can_join(&self, later: &Self) -> bool {
        let is_named_twice = later.wanted.iter().any(|wanted| self.names(wanted.name()));
        self.options == later.options
            && self.constraints == later.constraints
            && later.locks.is_empty()
            && !is_named_twice
    }

    pub fn names(&self, name: &str) -> bool {
        self.wanted.iter().any(|wanted| wanted.name() == name)
    }
}

impl Wanted {
    /// Normalised.
    pub fn name(&self) -> &str {
        self.requirement.name.as_ref()
    }
}

/// Where an argument was found.
#[derive(Clone, Copy, Default)]
struct Position<'a> {
    /// That of the file that holds it. Empty on a command line.
    folder: Option<&'a Path>,
    depth: usize,
    is_constraint: bool,
}

/// Builds a request from arguments, following the files that they name.
pub struct RequestReader<'a> {
    place: Place<'a>,
    variables: &'a BTreeMap<String, String>,
    request: PipRequest,
    renewal: Renewal,
}

impl<'a> RequestReader<'a> {
    pub fn new(place: Place<'a>, variables: &'a BTreeMap<String, String>) -> Self {
        Self {
            place,
            variables,
            request: PipRequest::default(),
            renewal: Renewal::Keep,
        }
    }

    pub fn add_arguments(&mut self, arguments: Vec<Argument>) -> Result<()> {
        self.add_all(arguments, Position::default())
    }

    /// As if it stood in a requirements file.
    pub fn add_line(&mut self, line: &str) -> Result<()> {
        self.add_arguments(parse_line(line, self.variables)?)
    }

    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        self.read_file(path, Position::default())
    }

    pub fn finish(mut self) -> PipRequest {
        for wanted in &mut self.request.wanted {
            wanted.renewal = self.renewal;
        }
        self.request
    }

    fn add_all(&mut self, arguments: Vec<Argument>, position: Position) -> Result<()> {
        let first_of_these = self.request.wanted.len();
        for argument in arguments {
            let options = &mut self.request.options;
            match argument {
                Argument::Requirement(text) => self.add_requirement(&text, position)?,
                Argument::RequirementsFile(name) => self.include(&name, position, false)?,
                Argument::ConstraintsFile(name) => self.include(&name, position, true)?,
                Argument::Hash(hash) => {
                    if let Some(wanted) = self.request.wanted.get_mut(first_of_these) {
                        wanted.digests.push(Digest::parse(&hash)?);
                    }
                }
                Argument::IndexUrl(url) => options.index_url = Some(url),
                Argument::ExtraIndexUrl(url) => options.extra_index_urls.push(url),
                Argument::FindLinks(location) => self.add_find_links(location, position)?,
                Argument::TrustedHost(host) => options.trusted_hosts.push(host),
                Argument::NoIndex => options.no_index = true,
                Argument::PreReleases => options.pre_releases = true,
                Argument::NoDependencies => options.no_dependencies = true,
                Argument::Upgrade => self.renewal = self.renewal.max(Renewal::Upgrade),
                Argument::Reinstall => self.renewal = Renewal::Reinstall,
            }
        }
        Ok(())
    }

    fn add_requirement(&mut self, typed: &str, position: Position) -> Result<()> {
        let (requirement, text) = match TypedRequirement::parse(typed)? {
            TypedRequirement::Named(requirement) => (*requirement, typed.to_owned()),
            TypedRequirement::Wheel {
                location,
                extras,
                marker,
            } => {
                let url = self.wheel_url(location)?;
                let (name, _) = name_and_version(&file_name_in(&url)).with_context(|| typed)?;
                let marker = marker
                    .map(|marker| format!(" ; {marker}"))
                    .unwrap_or_default();
                let text = format!("{name}{extras} @ {url}{marker}");
                (parse_pep508(&text)?, text)
            }
        };
        if position.is_constraint {
            self.request.constraints.push(requirement);
            return Ok(());
        }
        self.request.wanted.push(Wanted {
            requirement,
            text,
            digests: Vec::new(),
            renewal: Renewal::Keep,
        });
        Ok(())
    }

    fn wheel_url(&mut self, location: String) -> Result<String> {
        let Some(path) = path_in(&location) else {
            return Ok(location);
        };
        file_url(&self.local_path(&path)?)
    }

    fn add_find_links(&mut self, mut location: String, position: Position) -> Result<()> {
        if let Some(mut path) = path_in(&location) {
            // pip looks beside the file first.
            let beside = position.folder.map(|folder| folder.join(&path));
            if let Some(beside) = beside.filter(|beside| self.place.exists(beside)) {
                path = beside;
            }
            location = self.local_path(&path)?.to_string_lossy().into_owned();
        }
        self.request.options.find_links.push(location);
        Ok(())
    }

    fn include(&mut self, name: &str, position: Position, is_constraint: bool) -> Result<()> {
        let Some(path) = path_in(name) else {
            bail!("{name} is not a local file; download it first")
        };
        let path = position.folder.unwrap_or(Path::new("")).join(path);
        self.read_file(
            &path,
            Position {
                is_constraint,
                ..position
            },
        )
    }

    fn read_file(&mut self, path: &Path, outer: Position) -> Result<()> {
        if outer.depth >= MOST_NESTED_FILES {
            bail!("its files include one another in a loop");
        }
        let local = self.local_path(path)?;
        let text = read_text_file(&local)?;
        if path.extension().is_some_and(|ending| ending == "toml") && !outer.is_constraint {
            let lock = Lock::parse(&text).with_context(|| path.display())?;
            self.request.locks.push(LockFile { path: local, lock });
            return Ok(());
        }
        let position = Position {
            folder: path.parent(),
            depth: outer.depth + 1,
            ..outer
        };
        for (number, line) in logical_lines(&text) {
            parse_line(&line, self.variables)
                .and_then(|arguments| self.add_all(arguments, position))
                .with_context(|| format!("{}, line {number}", path.display()))?;
        }
        Ok(())
    }

    fn local_path(&mut self, path: &Path) -> Result<PathBuf> {
        let local = self.place.local_path(path)?;
        self.request.paths.push(local.clone());
        Ok(local)
    }
}

/// Nothing for a URL on the network.
pub fn path_in(location: &str) -> Option<PathBuf> {
    if location.starts_with("file:") {
        return Url::parse(location).ok()?.to_file_path().ok();
    }
    if location.contains("://") {
        return None;
    }
    Some(location.into())
}

pub fn file_url(path: &Path) -> Result<String> {
    let Ok(url) = Url::from_file_path(std::path::absolute(path)?) else {
        bail!("{} cannot be written as a URL", path.display())
    };
    Ok(url.into())
}
