//! Chooses wheels for requirements, so that every installed package stays unless the user named it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use super::download::{Downloader, best_wheel, source_of};
use super::hashes::Hashes;
use super::indexes::ResolveOptions;
use super::lock;
use super::logins::Logins;
use super::place::file_url;
use super::projects::Projects;
use super::request::{PipRequest, Renewal, Wanted};
use super::selection::Selection;
use super::source::WheelBuilder;
use super::stubs::stubs;
use super::uv::{self, Question, Resolution};
use super::wheel_file::{WheelFile, WheelSource};
use crate::additions::transaction::Transaction;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::text::list;
use crate::formats::pip::pylock::{Lock, LockedFile, LockedPackage};
use crate::formats::pip::requirement::{is_met_by, url_of};
use crate::http::settings::Settings;

const PACKAGES_SHOWN: usize = 6;
/// How often uv is asked again after it has taken a release that excludes this Python.
const MOST_EXCLUSIONS: usize = 20;

/// Adds what one `pip install` asks for to the selection: first its locks, and then its requirements.
pub fn choose(
    request: &PipRequest,
    selection: &mut Selection,
    transaction: &mut Transaction,
) -> Result<()> {
    let settings = &request.options.network(transaction.network);
    let downloader = Downloader {
        logins: Logins::new(settings, request),
        settings,
        resources: transaction.resources,
    };
    let mut builder = WheelBuilder {
        image: transaction.image,
        permission: transaction.permission,
        downloader: &downloader,
        options: &request.options,
    };
    for file in &request.locks {
        lock::choose(file, selection, &mut builder).with_context(|| file.path.display())?;
    }

    let projects = Projects::build(request, selection, &mut builder)?;
    let applies = |line: &&Wanted| line.requirement.evaluate_markers(&selection.markers, &[]);
    let mut resolver = Resolver {
        wanted: request
            .wanted
            .iter()
            .chain(&projects.wanted)
            .filter(applies)
            .collect(),
        constraints: request.constraints.iter().filter(applies).collect(),
        excluded: Vec::new(),
        built: request.options.no_binary.clone(),
        movable: &request.movable,
        projects: &projects,
        options: &request.options,
        selection,
        downloader: &downloader,
    };
    for wheel in resolver.new_wheels(&mut builder)? {
        selection.choose(wheel)?;
    }
    Ok(())
}

/// The passwords and tokens that a request is fetched with.
pub fn logins_of(request: &PipRequest, settings: &Settings) -> Vec<String> {
    let mut logins = Logins::new(settings, request).secrets();
    logins.extend(request.locks.iter().flat_map(lock::logins_in));
    logins
}

/// One request against one state of the image's packages.
struct Resolver<'a> {
    /// Those whose markers hold.
    wanted: Vec<&'a Wanted>,
    constraints: Vec<&'a Wanted>,
    /// Constraints against the releases that uv took and pip would not.
    excluded: Vec<String>,
    /// The packages that are taken from a source release.
    built: BTreeSet<String>,
    movable: &'a BTreeSet<String>,
    projects: &'a Projects,
    options: &'a ResolveOptions,
    selection: &'a Selection,
    downloader: &'a Downloader<'a>,
}

impl Resolver<'_> {
    /// Resolves and downloads the wheels that the request needs beyond what is there.
    fn new_wheels(&mut self, builder: &mut WheelBuilder) -> Result<Vec<WheelFile>> {
        if let Some(name) = self.built.first().filter(|_| !builder.may_run()) {
            return Err(Error::needs_running(format!(
                "--no-binary builds {name}, which runs its code and so needs --run"
            )));
        }
        loop {
            let wheels = self.resolve_and_download(builder)?;
            // uv ignores an upper bound in `Requires-Python`, and pip does not.
            let is_for_other_pythons = |wheel: &&WheelFile| {
                self.selection
                    .ensure_python_is(wheel.requires_python())
                    .is_err()
            };
            match wheels.iter().find(is_for_other_pythons) {
                Some(wheel) if wheel.index.is_some() && self.excluded.len() < MOST_EXCLUSIONS => {
                    self.excluded
                        .push(format!("{}!={}", wheel.name, wheel.version))
                }
                _ => return Ok(wheels),
            }
        }
    }

    fn resolve_and_download(&mut self, builder: &mut WheelBuilder) -> Result<Vec<WheelFile>> {
        let must_change = self.names_where(|wanted| !self.is_satisfied(wanted));
        let has_extras = self
            .wanted
            .iter()
            .any(|wanted| !wanted.requirement.extras.is_empty());
        if must_change.is_empty() && !has_extras {
            return Ok(Vec::new());
        }
        let mut packages = self.solve(builder.may_run())?.packages;
        packages.retain(|package| !self.stays(package));
        let (mut files, mut built) = (Vec::new(), Vec::new());
        let mut with_wheels = Vec::new();
        for package in &packages {
            if let Some(wheel) = self.projects.wheels.get(&package.name) {
                built.push(wheel.clone());
                continue;
            }
            let hashes = self.hashes_of(&package.name);
            if self.options.requires_hashes {
                hashes.ensure_given()?;
            }
            let is_listed = |file: &LockedFile| {
                hashes.allow(|digest| file.hashes.get(digest.algorithm) == Some(&digest.hex))
            };
            match best_wheel(package, &self.selection.tags, is_listed)
                .filter(|_| !self.built.contains(&package.name))
            {
                Some(file) => {
                    files.push(file);
                    with_wheels.push(package);
                }
                None if package.sdist.as_ref().is_some_and(|file| !is_listed(file)) => bail!(
                    "the source release of {} has no hash that its requirement lists",
                    package.name
                ),
                None => {
                    let wheel = builder.wheel_of(
                        &source_of(package, &self.selection.tags, Path::new("/"))?,
                        self.selection,
                    )?;
                    built.push(WheelFile {
                        index: package.index.clone(),
                        ..wheel
                    });
                }
            }
        }

        let mut wheels = self.downloader.fetch_all(&files, None)?;
        for (wheel, package) in wheels.iter_mut().zip(with_wheels) {
            if !self
                .hashes_of(&wheel.name)
                .allow(|digest| wheel.has_digest(digest))
            {
                bail!(
                    "{} has the hash {}, which is not one that its requirement lists",
                    wheel.file_name,
                    wheel.digest
                );
            }
            if package.archive.is_none() {
                let is_local = matches!(wheel.source, WheelSource::File(_));
                wheel.index = package
                    .index
                    .clone()
                    .filter(|_| !is_local)
                    .or_else(|| wheel.source.folder());
            }
        }
        wheels.append(&mut built);
        Ok(wheels)
    }

    fn hashes_of<'s>(&'s self, name: &'s str) -> Hashes<'s> {
        Hashes::of(name, self.wanted.iter().chain(&self.constraints).copied())
    }

    /// Asks uv, and allows a source release for each package of which it finds no wheel.
    fn solve(&mut self, may_run: bool) -> Result<Lock> {
        static NO_WHEEL: LazyLock<regex::Regex> = LazyLock::new(|| {
            regex::Regex::new("Wheels are required for `([^`]+)`").expect("valid")
        });
        let mut first_error = None;
        loop {
            let explanation = match self.solve_with_fewest_changes()? {
                Resolution::Solved(lock) => return Ok(lock),
                Resolution::Unsolvable(explanation) => explanation,
            };
            let error = first_error
                .get_or_insert_with(|| self.conflict(&explanation, &self.names_where(|_| true)))
                .clone();
            let without_wheels: Vec<String> = NO_WHEEL
                .captures_iter(&explanation)
                .map(|found| found[1].to_owned())
                .filter(|name| !self.built.contains(name) && !self.movable.contains(name))
                .collect();
            if without_wheels.is_empty() {
                return Err(error);
            }
            if !may_run {
                let names = list(&without_wheels, PACKAGES_SHOWN);
                return Err(Error::needs_running(format!("{names} has no wheel that fits, and building one runs its code, which needs --run")).with_rows([error.to_string()]));
            }
            self.built.extend(without_wheels);
        }
    }

    /// Lets more packages change only where nothing else helps: the named ones, and then the added and movable ones.
    fn solve_with_fewest_changes(&self) -> Result<Resolution> {
        let mut must_change = self.names_where(|wanted| !self.is_satisfied(wanted));
        must_change.extend(self.projects.wheels.keys().map(String::as_str));
        let named = &self.names_where(|_| true) | &must_change;
        let with_added = named
            .iter()
            .copied()
            .chain(self.selection.added_earlier.iter().map(String::as_str))
            .chain(self.movable.iter().map(String::as_str))
            .collect();

        let mut resolution = self.ask_uv(&must_change)?;
        for (fewer, more) in [(&must_change, &named), (&named, &with_added)] {
            if matches!(resolution, Resolution::Unsolvable(_)) && more != fewer {
                resolution = self.ask_uv(more)?;
            }
        }
        Ok(resolution)
    }

    fn names_where(&self, is_wanted: impl Fn(&Wanted) -> bool) -> BTreeSet<&str> {
        let chosen = self.wanted.iter().filter(|wanted| is_wanted(wanted));
        chosen.map(|wanted| wanted.name()).collect()
    }

    fn is_satisfied(&self, wanted: &Wanted) -> bool {
        let version = self.selection.version_of(wanted.name());
        let mut lines = self
            .constraints
            .iter()
            .copied()
            .filter(|line| line.name() == wanted.name())
            .chain([wanted]);
        self.renewal_of(wanted.name()) == Renewal::Keep
            && version
                .is_some_and(|version| lines.all(|line| is_met_by(&line.requirement, &version)))
    }

    /// A wheel that is named by its path or URL is installed whatever is there: it may have been rebuilt.
    fn renewal_of(&self, name: &str) -> Renewal {
        if self.projects.wheels.contains_key(name) {
            return Renewal::Reinstall;
        }
        let mut renewal = Renewal::Keep;
        for wanted in self.wanted.iter().filter(|wanted| wanted.name() == name) {
            if url_of(&wanted.requirement).is_some() {
                return Renewal::Reinstall;
            }
            renewal = renewal.max(wanted.renewal);
        }
        renewal
    }

    /// Every package that is not `changeable` is tied to its stub, so that no index is asked about it.
    fn ask_uv(&self, changeable: &BTreeSet<&str>) -> Result<Resolution> {
        let folder = self.downloader.resources.scratch_folder()?;
        let stub_folder = folder.path().join("installed");
        fs::create_dir(&stub_folder)?;
        let mut requirements: Vec<String> = self
            .wanted
            .iter()
            .map(|wanted| wanted.text.clone())
            .collect();
        let mut constraints: Vec<String> = self
            .constraints
            .iter()
            .map(|line| line.text.clone())
            .collect();
        constraints.extend_from_slice(&self.excluded);
        let mut preferences = Vec::new();
        for stub in stubs(self.selection, changeable) {
            let renewal = self.renewal_of(&stub.name);
            if renewal == Renewal::Reinstall {
                continue;
            }
            let path = stub.write(&stub_folder)?;
            if !changeable.contains(stub.name.as_str()) {
                constraints.push(format!("{} @ {}", stub.name, file_url(&path)?));
            } else if renewal == Renewal::Keep {
                preferences.push(LockedPackage {
                    name: stub.name.clone(),
                    version: Some(stub.version.to_string()),
                    ..LockedPackage::default()
                });
            }
            if stub.is_affected {
                requirements.push(stub.name);
            }
        }
        let question = Question {
            requirements,
            constraints,
            overrides: &self.projects.overrides,
            built: &self.built,
            preferences: Lock::new(preferences),
            options: self.options,
            stubs: &stub_folder,
            selection: self.selection,
        };
        let progress = &self.downloader.resources.progress;
        progress.begin_stage("choosing the packages' versions", 0);
        uv::resolve(&question, folder.path(), self.downloader.settings)
    }

    /// Whether uv took the version that is there.
    fn stays(&self, package: &LockedPackage) -> bool {
        let resolved = package
            .version
            .as_ref()
            .and_then(|version| version.parse().ok());
        self.renewal_of(&package.name) != Renewal::Reinstall
            && resolved.is_some()
            && self.selection.version_of(&package.name) == resolved
    }

    /// uv does not know that a stub stands for something installed, so that is added to its explanation.
    fn conflict(&self, explanation: &str, named: &BTreeSet<&str>) -> Error {
        let words = uv::names_in(explanation);
        let mut in_the_way = Vec::new();
        for name in self.selection.requirements().into_keys() {
            if words.contains(name)
                && !named.contains(name)
                && let Some(version) = self.selection.version_of(name)
            {
                in_the_way.push(format!("{name} {version}"));
            }
        }
        let mut message = format!("the requirements cannot be met for {}", self.selection.tags);
        if !self.excluded.is_empty() {
            message += &format!(
                ", which `Requires-Python` excludes from some releases ({})",
                list(&self.excluded, PACKAGES_SHOWN)
            );
        }
        if !in_the_way.is_empty() {
            message += &format!(
                " while the image keeps its {} (ask for a version that fits, or name an installed package to let it change)",
                list(in_the_way, PACKAGES_SHOWN)
            );
        }
        Error::new(format!("{message}. uv says: {explanation}"))
    }
}
