//! Builds a request from settings and arguments, and follows the files that they name.

mod requirements;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};

use crate::additions::python::indexes::PackageIndex;
use crate::additions::python::place::{FileSystem, ImageFiles, file_url, path_in};
use crate::additions::python::project::holds_a_project;
use crate::additions::python::request::{LockFile, PipRequest, Renewal};
use crate::additions::python::{pip_settings, uv_settings};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::oci::digest::Digest;
use crate::formats::package_file::PackageFile;
use crate::formats::pip::arguments::Argument;
use crate::formats::pip::pylock::Lock;
use crate::formats::pip::requirement::{SOURCE_ENDINGS, normalise_name};
use crate::formats::pip::requirements_file::{logical_lines, parse_line, with_variables};
use crate::formats::shell::quote::quote_if_needed;
use crate::http::settings::{Settings, files_with_extension};

/// How many files may include one another. A loop ends here.
const MOST_NESTED_FILES: usize = 16;

/// The program whose arguments are read. The two search further indexes differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Installer {
    Pip,
    Uv,
}

/// Where an argument was found.
#[derive(Clone, Copy, Default)]
struct Position<'a> {
    /// The folder of the file that holds it. `None` on a command line and in a setting.
    folder: Option<&'a Path>,
    depth: usize,
    is_constraint: bool,
    /// It comes from a setting, and was not typed for this install.
    is_setting: bool,
}

/// A request while it is read. As for pip, files are read after all other arguments.
pub struct RequestReader<'a> {
    files: FileSystem<'a>,
    installer: Installer,
    settings: &'a Settings,
    /// The values for `${VARIABLE}`.
    variables: &'a BTreeMap<String, String>,
    request: PipRequest,
    renewal: Renewal,
    waiting_files: Vec<(PathBuf, Position<'static>)>,
}

impl<'a> RequestReader<'a> {
    /// Starts with the settings that pip and uv have on this machine.
    pub fn with_host_settings(settings: &'a Settings) -> Result<Self> {
        let mut reader = Self {
            files: FileSystem::Host,
            installer: Installer::Pip,
            settings,
            variables: &settings.environment,
            request: PipRequest::default(),
            renewal: Renewal::Keep,
            waiting_files: Vec::new(),
        };
        reader.add_settings(pip_settings::of_this_machine(&settings.environment)?)?;
        for file in uv_settings::add_to(&mut reader.request.options, settings)? {
            reader.add_settings(vec![Argument::ConstraintsFile(file.display().to_string())])?;
        }
        reader.read_waiting_files()?;
        reader.request.paths.clear();
        Ok(reader)
    }

    /// Goes on in the image, for a command of `%post` that has these variables.
    pub fn in_image(
        self,
        files: ImageFiles<'a>,
        installer: Installer,
        variables: &'a BTreeMap<String, String>,
    ) -> Self {
        Self {
            files: FileSystem::Image(files),
            installer,
            variables,
            ..self
        }
    }

    pub fn add_settings(&mut self, arguments: Vec<Argument>) -> Result<()> {
        self.add_all(
            arguments,
            Position {
                is_setting: true,
                ..Position::default()
            },
        )
    }

    pub fn add_arguments(&mut self, arguments: Vec<Argument>) -> Result<()> {
        self.add_all(arguments, Position::default())
    }

    /// Adds the value of a `--pip`, which is written as a line of a requirements file.
    ///
    /// A bare name that is also a project's folder is refused, since an index may have a stranger's package of that name.
    pub fn add_line(&mut self, line: &str) -> Result<()> {
        let name = line.split('[').next().unwrap_or(line);
        let is_a_name = name.starts_with(char::is_alphanumeric) && !name.contains('/');
        if is_a_name && holds_a_project(Path::new(name)) {
            bail!(
                "{name} is a project's folder here, and may be another package on an index; \
                 write {} for the folder, or {} for the index's package",
                quote_if_needed(&format!("./{line}")),
                quote_if_needed(&format!("{line}>=0"))
            );
        }
        self.read_line(line, Position::default())
    }

    /// Adds a line of a conda file's `pip:` section. Its paths start at that file's folder.
    pub fn add_line_in(&mut self, folder: &Path, line: &str) -> Result<()> {
        let is_relative = |text: &str| {
            text.starts_with('.') || (text.contains('/') && !text.contains([':', '@', ';']))
        };
        let in_folder = |argument| match argument {
            Argument::Requirement(path) if is_relative(&path) => {
                Argument::Requirement(folder.join(path).display().to_string())
            }
            Argument::Editable(path) if !path.contains("://") => {
                Argument::Editable(folder.join(path).display().to_string())
            }
            other => other,
        };
        let arguments = parse_line(line, self.variables)?
            .into_iter()
            .map(in_folder)
            .collect();
        self.add_all(
            arguments,
            Position {
                folder: Some(folder),
                ..Position::default()
            },
        )
    }

    pub fn add_file(&mut self, path: &Path) {
        self.waiting_files
            .push((path.to_owned(), Position::default()));
    }

    pub fn finish(mut self) -> Result<PipRequest> {
        self.read_waiting_files()?;
        for wanted in &mut self.request.wanted {
            wanted.renewal = self.renewal;
        }
        Ok(self.request)
    }

    fn read_waiting_files(&mut self) -> Result<()> {
        let mut files = mem::take(&mut self.waiting_files);
        files.sort_by_key(|(_, position)| !position.is_constraint);
        files
            .into_iter()
            .try_for_each(|(path, position)| self.read_file(&path, position))
    }

    fn read_line(&mut self, line: &str, position: Position) -> Result<()> {
        if let Cow::Owned(expanded) = with_variables(line, self.variables) {
            self.request.expanded_lines.push(expanded);
        }
        self.add_all(parse_line(line, self.variables)?, position)
    }

    fn add_all(&mut self, mut arguments: Vec<Argument>, position: Position) -> Result<()> {
        // The main index first, since it may replace the further ones of earlier lines.
        arguments.sort_by_key(|argument| !matches!(argument, Argument::IndexUrl(_)));
        let mut digests = Vec::new();
        for argument in &arguments {
            if let Argument::Hash(hash) = argument {
                digests.push(Digest::parse(hash)?);
            }
        }

        for argument in arguments {
            let options = &mut self.request.options;
            let mut set_for_uv =
                |key: &str, value: String| options.uv_settings.insert(key.into(), value.into());
            match argument {
                Argument::Requirement(text) => self.add_requirement(&text, &digests, position)?,
                Argument::Editable(text) => self.add_editable(&text, position)?,
                Argument::NoBuildIsolation => options.no_build_isolation = true,
                Argument::NoBinary(names) if names.contains(":all:") => {
                    bail!("`--no-binary :all:` is not supported; name the packages to build")
                }
                Argument::NoBinary(names) => options.no_binary.extend(
                    names
                        .split(',')
                        .filter(|name| *name != ":none:")
                        .map(normalise_name),
                ),
                Argument::RequirementsFile(name) => self.include(
                    &name,
                    Position {
                        is_constraint: false,
                        ..position
                    },
                )?,
                Argument::ConstraintsFile(name) => self.include(
                    &name,
                    Position {
                        is_constraint: true,
                        ..position
                    },
                )?,
                Argument::IndexUrl(url) => self.set_default_index(&url, position)?,
                Argument::ExtraIndexUrl(url) => self.add_index(&url)?,
                Argument::FindLinks(location) => self.add_find_links(location, position)?,
                Argument::Certificates(path) => self.add_certificates(Path::new(&path))?,
                Argument::IndexStrategy(name) => drop(set_for_uv("index-strategy", name)),
                Argument::UploadedBefore(date) => drop(set_for_uv("exclude-newer", date)),
                Argument::PreReleases => drop(set_for_uv("prerelease", "allow".into())),
                Argument::TrustedHost(host) => options.trusted_hosts.push(host),
                Argument::Proxy(url) => options.proxy = Some(url),
                Argument::NoIndex => options.no_index = true,
                Argument::NoDependencies => options.no_dependencies = true,
                Argument::RequireHashes => options.requires_hashes = true,
                Argument::Upgrade => self.renewal = self.renewal.max(Renewal::Upgrade),
                Argument::Reinstall => self.renewal = Renewal::Reinstall,
                Argument::Isolated if matches!(self.files, FileSystem::Host) => {
                    bail!(
                        "`--isolated` is not supported; set PIP_CONFIG_FILE=/dev/null and UV_NO_CONFIG=1"
                    )
                }
                Argument::Hash(_) | Argument::Isolated => {}
            }
        }
        Ok(())
    }

    fn set_default_index(&mut self, location: &str, position: Position) -> Result<()> {
        let index = self.index_at(location)?;
        let options = &mut self.request.options;
        options.default_index = Some(index);
        if self.installer == Installer::Pip {
            options.preferred_indexes.clear();
            // In a file, pip starts its list of indexes afresh.
            if position.folder.is_some() {
                options.extra_indexes.clear();
            }
        }
        Ok(())
    }

    fn add_index(&mut self, location: &str) -> Result<()> {
        let index = self.index_at(location)?;
        let options = &mut self.request.options;
        match self.installer {
            Installer::Pip => options.extra_indexes.push(index),
            Installer::Uv => options.preferred_indexes.push(index),
        }
        Ok(())
    }

    fn index_at(&self, location: &str) -> Result<PackageIndex> {
        match (path_in(location), &self.files) {
            (None, _) => Ok(PackageIndex::at(location)),
            (Some(path), FileSystem::Host) => Ok(PackageIndex::at(&file_url(&path)?)),
            (Some(_), FileSystem::Image(_)) => {
                bail!("the index {location} is a folder of the image; use --find-links")
            }
        }
    }

    fn add_certificates(&mut self, path: &Path) -> Result<()> {
        let local = self
            .files
            .local_path(path)
            .with_context(|| "pip's `cert`")?;
        let files = if local.is_dir() {
            files_with_extension(&local, "pem")
        } else {
            vec![local]
        };
        self.request.options.ca_files.extend(files);
        Ok(())
    }

    fn add_find_links(&mut self, mut location: String, position: Position) -> Result<()> {
        if position.is_setting && matches!(self.files, FileSystem::Host) {
            return self
                .request
                .options
                .add_configured_links(&location, Path::new(""));
        }
        if let Some(mut path) = path_in(&location) {
            // pip looks beside the file first.
            let beside = position.folder.map(|folder| folder.join(&path));
            if let Some(beside) = beside.filter(|beside| self.files.exists(beside)) {
                path = beside;
            }
            if position.is_setting && !self.files.exists(&path) {
                return Ok(());
            }
            location = self.local_path(&path)?.to_string_lossy().into_owned();
        }
        self.request.options.find_links.push(location);
        Ok(())
    }

    /// Reads the file after `-r` or `-c`. One that a command line names waits until the other arguments are read.
    fn include(&mut self, name: &str, position: Position) -> Result<()> {
        let Some(path) = path_in(name).or_else(|| name.strip_prefix("file:").map(PathBuf::from))
        else {
            bail!("{name} is not a local file; download it first")
        };
        match position.folder {
            Some(folder) => self.read_file(&folder.join(path), position),
            None => {
                self.waiting_files.push((
                    path,
                    Position {
                        folder: None,
                        ..position
                    },
                ));
                Ok(())
            }
        }
    }

    /// Reads a file of any kind that `-r` takes. A folder or a package in its place is taken as a requirement.
    fn read_file(&mut self, path: &Path, outer: Position) -> Result<()> {
        if outer.depth >= MOST_NESTED_FILES {
            bail!("its files include one another in a loop");
        }
        let typed = path.to_string_lossy();
        let is_a_package = SOURCE_ENDINGS
            .iter()
            .chain(&[".whl", "]"])
            .any(|ending| typed.ends_with(ending));
        let is_a_folder =
            self.files.exists(path) && !self.files.is_file(path) && !typed.starts_with("/dev/");
        if typed.contains("://") || is_a_package || is_a_folder {
            let start = if typed.contains('/') { "" } else { "./" };
            return self.add_requirement(&format!("{start}{typed}"), &[], outer);
        }

        let local = self.local_path(path)?;
        let text = read_text_file(&local)?;
        match PackageFile::of(path, &text) {
            PackageFile::Requirements => {}
            _ if outer.is_constraint => bail!("{} is not a file of constraints", path.display()),
            PackageFile::Pylock => {
                let lock = Lock::parse(&text).with_context(|| path.display())?;
                self.request.locks.push(LockFile { path: local, lock });
                return Ok(());
            }
            PackageFile::Pyproject | PackageFile::UvLock => {
                return self.add_project_file(path, &text, "", outer);
            }
            other => bail!("{}: {}", path.display(), other.advice()),
        }
        let position = Position {
            folder: path.parent(),
            depth: outer.depth + 1,
            ..outer
        };
        for (number, line) in logical_lines(&text) {
            self.read_line(&line, position)
                .with_context(|| format!("{}, line {number}", path.display()))?;
        }
        Ok(())
    }

    /// The path on this machine, which is noted as an input.
    fn local_path(&mut self, path: &Path) -> Result<PathBuf> {
        let local = self.files.local_path(path)?;
        self.request.paths.push(local.clone());
        Ok(local)
    }
}
