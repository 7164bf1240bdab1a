//! Reads one requirement: a package by its name, a wheel, or a project by its folder, repository or files.

use std::mem;
use std::path::{Path, PathBuf};

use super::{Installer, Position, RequestReader};
use crate::additions::python::place::{FileSystem, file_url, path_in};
use crate::additions::python::project::{
    DeclaredPlace, DeclaredSource, PROJECT_FILE, Project, extras_in, holds_a_project,
};
use crate::additions::python::request::{
    IndexTie, LockFile, ProjectSource, Renewal, Wanted, WantedSource,
};
use crate::additions::python::uv;
use crate::additions::python::uv_lock::first_unlocked;
use crate::additions::python::wheel_file::name_and_version;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::oci::digest::Digest;
use crate::formats::package_file::PackageFile;
use crate::formats::pip::pylock::file_name_in;
use crate::formats::pip::requirement::{
    SOURCE_ENDINGS, TypedRequirement, fragment_value, normalise_name, parse_pep508, without_query,
};

impl RequestReader<'_> {
    /// Adds a requirement as it was typed. `digests` are those of its `--hash` options.
    pub(super) fn add_requirement(
        &mut self,
        typed: &str,
        digests: &[Digest],
        position: Position,
    ) -> Result<()> {
        let (requirement, text) = match self.typed_requirement(typed)? {
            TypedRequirement::Named(requirement) => (*requirement, typed.to_owned()),
            TypedRequirement::Located {
                location,
                extras,
                marker,
                ..
            } if without_query(&location).ends_with(".whl") => {
                let url = self.local_url(location)?;
                let (name, _) = name_and_version(&file_name_in(&url)).with_context(|| typed)?;
                let marker = marker
                    .map(|marker| format!(" ; {marker}"))
                    .unwrap_or_default();
                let text = format!("{name}{extras} @ {url}{marker}");
                (parse_pep508(&text)?, text)
            }
            TypedRequirement::Located {
                name,
                location,
                extras,
                marker,
            } => return self.add_located(name, location, extras, marker, position),
        };
        let wanted = Wanted {
            requirement,
            text,
            digests: digests.to_vec(),
            renewal: Renewal::Keep,
        };
        // For pip, one hash makes all of them required.
        self.request.options.requires_hashes |=
            !digests.is_empty() && self.installer == Installer::Pip;
        if position.is_constraint {
            self.request.constraints.push(wanted);
        } else {
            self.request.wanted.push(wanted);
        }
        Ok(())
    }

    /// Reads a requirement. A bare word is a path only where it names a file of packages that is there.
    fn typed_requirement(&self, typed: &str) -> Result<TypedRequirement> {
        let word = typed.split('[').next().unwrap_or(typed);
        let is_a_list = [".txt", ".toml", ".lock", ".yml", ".yaml", ".in"]
            .iter()
            .any(|ending| word.ends_with(ending));
        if is_a_list && !word.contains('/') && self.files.exists(Path::new(word)) {
            return TypedRequirement::parse(&format!("./{typed}"));
        }
        TypedRequirement::parse(typed)
    }

    /// The URL of a location. That of a local file leads to it on this machine.
    fn local_url(&mut self, location: String) -> Result<String> {
        let Some(path) = path_in(location.split('#').next().unwrap_or_default()) else {
            return Ok(location);
        };
        let fragment = location.find('#').map_or("", |start| &location[start..]);
        Ok(file_url(&self.local_path(&path)?)? + fragment)
    }

    /// Adds a project after `-e`. It is installed as any other, since a SIF cannot be edited.
    pub(super) fn add_editable(&mut self, typed: &str, position: Position) -> Result<()> {
        let is_a_bare_folder = !typed.contains(['/', '@']) && !typed.starts_with('.');
        let earlier = self.request.sources.len();
        self.add_requirement(
            &if is_a_bare_folder {
                format!("./{typed}")
            } else {
                typed.to_owned()
            },
            &[],
            position,
        )?;
        if let Some(wanted) = self.request.sources.get_mut(earlier) {
            wanted.is_editable = true;
        }
        Ok(())
    }

    /// Adds a project by its folder, repository or source release, or by its `pyproject.toml` or `uv.lock`.
    fn add_located(
        &mut self,
        name: Option<String>,
        location: String,
        extras: String,
        marker: Option<String>,
        position: Position,
    ) -> Result<()> {
        let path = path_in(location.split('#').next().unwrap_or_default());
        let is_an_archive = SOURCE_ENDINGS
            .iter()
            .any(|ending| without_query(&location).ends_with(ending));
        if let Some(file) = path
            .as_ref()
            .filter(|path| !is_an_archive && self.files.is_file(path))
        {
            let text = read_text_file(&self.local_path(file)?)?;
            return match PackageFile::of(file, &text) {
                PackageFile::Pyproject | PackageFile::UvLock => {
                    self.add_project_file(file, &text, &extras, position)
                }
                other => bail!("{}: {}", file.display(), other.advice()),
            };
        }

        let source = match path.filter(|_| !is_an_archive) {
            Some(folder) => {
                self.refuse_if_only_beside_its_file(&folder, position)?;
                let below =
                    fragment_value(&location, "subdirectory").map(|below| folder.join(below));
                ProjectSource::Folder(self.project_folder(&below.unwrap_or(folder))?)
            }
            None => ProjectSource::of_url(&self.local_url(location)?)?,
        };
        let is_new = self
            .request
            .sources
            .iter()
            .all(|earlier| earlier.source != source);
        self.request.sources.push(WantedSource {
            source: source.clone(),
            name: name.as_deref().map(normalise_name),
            extras: extras.clone(),
            marker,
            is_only_a_source: position.is_constraint,
            is_editable: false,
        });
        // pip itself knows nothing of uv's tables.
        let is_pip_itself =
            self.installer == Installer::Pip && matches!(self.files, FileSystem::Image(_));
        if let ProjectSource::Folder(folder) = &source
            && is_new
            && !is_pip_itself
            && let Some(project) = Project::in_folder(folder)?
        {
            self.add_sources_of(&project, &extras, position)
                .with_context(|| folder.join(PROJECT_FILE).display().to_string())?;
        }
        Ok(())
    }

    /// Explains a line such as `-e .` in a file of another folder. pip starts such a path at the current folder.
    fn refuse_if_only_beside_its_file(&self, project: &Path, position: Position) -> Result<()> {
        if let (FileSystem::Host, Some(folder)) = (&self.files, position.folder)
            && !holds_a_project(project)
            && holds_a_project(&folder.join(project))
        {
            bail!(
                "as for pip, the path `{}` starts at the current folder; run sifready in {}",
                project.display(),
                folder.display()
            );
        }
        Ok(())
    }

    /// A project's folder on this machine, which is noted as an input.
    fn project_folder(&mut self, path: &Path) -> Result<PathBuf> {
        let folder = self.files.local_folder(path)?;
        if !holds_a_project(&folder) {
            let advice = match ["environment.yml", "requirements.txt"]
                .iter()
                .find(|name| folder.join(name).is_file())
            {
                Some(&"environment.yml") => {
                    "pass its environment.yml to --conda, and the folder to --add"
                }
                Some(_) => "pass its requirements.txt to --requirement, and the folder to --add",
                None => "pass a folder of wheels to --add-wheels, and any other to --add",
            };
            bail!(
                "{} has no pyproject.toml or setup.py; {advice}",
                path.display()
            );
        }
        self.request.project_folders.push(folder.clone());
        Ok(folder)
    }

    /// Takes on a project's own indexes, and notes where it wants its requirements to come from.
    fn add_sources_of(
        &mut self,
        project: &Project,
        extras: &str,
        position: Position,
    ) -> Result<()> {
        let indexes = &mut self.request.options.preferred_indexes;
        let mut own = project.indexes();
        own.retain(|index| {
            indexes.iter().all(|known| {
                known.url != index.url && (known.name.is_none() || known.name != index.name)
            })
        });
        indexes.splice(0..0, own);

        let sources = project.sources(&extras_in(extras))?;
        // The project has been copied to this machine, and its paths lead there.
        let files = mem::replace(&mut self.files, FileSystem::Host);
        let added = sources
            .into_iter()
            .try_for_each(|source| self.add_declared(source, position));
        self.files = files;
        added
    }

    /// Notes one entry of `tool.uv.sources`. It has an effect only if its package turns out to be required.
    fn add_declared(&mut self, source: DeclaredSource, position: Position) -> Result<()> {
        let DeclaredSource {
            name,
            marker,
            place,
        } = source;
        let url = match place {
            DeclaredPlace::Url(url) => url,
            DeclaredPlace::Index(index) => {
                self.request.index_ties.push(IndexTie {
                    name,
                    marker,
                    index,
                });
                return Ok(());
            }
        };
        // A folder that only the developers have is no error until its package is required.
        if let Some(folder) = path_in(&url).filter(|path| !path.exists()) {
            self.request.sources.push(WantedSource {
                source: ProjectSource::Folder(folder),
                name: Some(name),
                extras: String::new(),
                marker,
                is_only_a_source: true,
                is_editable: false,
            });
            return Ok(());
        }
        let marker = marker
            .map(|marker| format!(" ; {marker}"))
            .unwrap_or_default();
        self.add_requirement(
            &format!("{name} @ {url}{marker}"),
            &[],
            Position {
                is_constraint: true,
                ..position
            },
        )
    }

    /// Adds what `uv sync` would install for this `pyproject.toml` or `uv.lock`.
    pub(super) fn add_project_file(
        &mut self,
        path: &Path,
        text: &str,
        extras: &str,
        position: Position,
    ) -> Result<()> {
        let beside = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        if PackageFile::of(path, text) == PackageFile::UvLock {
            return self.add_uv_lock(path, text, beside, extras);
        }

        let project = Project::parse(&self.files.local_folder(beside)?, text)
            .with_context(|| path.display())?;
        if project.is_a_package() {
            return self.add_located(
                None,
                beside.display().to_string(),
                extras.into(),
                None,
                position,
            );
        }
        let requirements = project
            .requirements(&extras_in(extras))
            .with_context(|| path.display())?;
        for requirement in requirements {
            self.add_requirement(&requirement, &[], position)
                .with_context(|| path.display())?;
        }
        self.add_sources_of(&project, extras, position)
            .with_context(|| path.display())
    }

    /// Lets uv turn its own lock into a standard one, which has the project's folder among its packages.
    fn add_uv_lock(&mut self, path: &Path, text: &str, beside: &Path, extras: &str) -> Result<()> {
        if !path.ends_with("uv.lock") || !self.files.is_file(&beside.join(PROJECT_FILE)) {
            bail!(
                "{}: uv reads a lock only as uv.lock, beside its pyproject.toml",
                path.display()
            );
        }
        let folder = self.project_folder(beside)?;
        let extras = extras_in(extras);
        let lock = uv::export(&folder, &extras, self.settings).with_context(|| path.display())?;
        // A workspace's root may have no requirements of its own, and a build may be what lists them.
        let requirements = Project::in_folder(&folder)?
            .and_then(|project| project.requirements(&extras).ok())
            .unwrap_or_default();
        if let Some(requirement) = first_unlocked(&requirements, text, &lock) {
            bail!(
                "{} is out of date: it does not have `{requirement}`, which {PROJECT_FILE} asks for; run `uv lock` in that folder",
                path.display()
            );
        }
        self.request.locks.push(LockFile {
            path: folder.join("uv.lock"),
            lock,
        });
        Ok(())
    }
}
