//! Chooses wheels for requirements, so that every installed package stays unless the user named it.

use std::collections::BTreeSet;
use std::fs;

use pep508_rs::VersionOrUrl;

use super::download::{Downloader, best_wheel};
use super::index_settings::IndexSettings;
use super::lock;
use super::request::{PipRequest, Renewal, Wanted, file_url};
use super::selection::Selection;
use super::stubs::stubs;
use super::uv::{self, Question, Resolution};
use super::wheel_file::WheelFile;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::resources::Resources;
use crate::common::text::list;
use crate::formats::pip::pylock::{Lock, LockedPackage};
use crate::formats::pip::requirement::is_met_by;
use crate::input::registry::settings::Settings;

const PACKAGES_SHOWN: usize = 6;

/// Adds what one `pip install` asks for to the selection: first its locks, and then its requirements.
pub fn choose(
    request: &PipRequest,
    selection: &mut Selection,
    settings: &Settings,
    resources: &Resources,
) -> Result<()> {
    let mut indexes = IndexSettings::read(settings, &request.options);
    for wanted in &request.wanted {
        if let Some(VersionOrUrl::Url(url)) = &wanted.requirement.version_or_url {
            indexes.add_url(url.as_str());
        }
    }
    let downloader = Downloader {
        indexes,
        settings,
        resources,
    };
    for file in &request.locks {
        lock::choose(file, selection, &downloader).with_context(|| file.path.display())?;
    }
    let markers = &selection.python.markers;
    let applies = |wanted: &&Wanted| wanted.requirement.evaluate_markers(markers, &[]);
    let resolver = Resolver {
        wanted: request.wanted.iter().filter(applies).collect(),
        request,
        selection,
        downloader: &downloader,
    };
    for wheel in resolver.new_wheels()? {
        selection.choose(wheel)?;
    }
    Ok(())
}

/// One request against one state of the image's packages.
struct Resolver<'a> {
    /// Those whose markers hold.
    wanted: Vec<&'a Wanted>,
    request: &'a PipRequest,
    selection: &'a Selection,
    downloader: &'a Downloader<'a>,
}

impl Resolver<'_> {
    fn new_wheels(&self) -> Result<Vec<WheelFile>> {
        let must_change = self.names_where(|wanted| !self.is_satisfied(wanted));
        let has_extras = self
            .wanted
            .iter()
            .any(|wanted| !wanted.requirement.extras.is_empty());
        if must_change.is_empty() && !has_extras {
            return Ok(Vec::new());
        }
        let lock = self.solve(&must_change)?;
        let mut files = Vec::new();
        for package in &lock.packages {
            if !self.stays(package) {
                files.push(best_wheel(package, &self.selection.python)?);
            }
        }
        let wheels = self.downloader.fetch_all(&files, None)?;
        for wheel in &wheels {
            self.ensure_stated_hash(wheel)?;
        }
        Ok(wheels)
    }

    /// A named package that is installed already may change too, but only where nothing else helps.
    fn solve(&self, must_change: &BTreeSet<&str>) -> Result<Lock> {
        let mut resolution = self.ask_uv(must_change)?;
        let named = self.names_where(|_| true);
        if matches!(resolution, Resolution::Unsolvable(_)) && named != *must_change {
            resolution = self.ask_uv(&named)?;
        }
        match resolution {
            Resolution::Solved(lock) => Ok(lock),
            Resolution::Unsolvable(explanation) => Err(self.conflict(&explanation, &named)),
        }
    }

    fn names_where(&self, is_wanted: impl Fn(&Wanted) -> bool) -> BTreeSet<&str> {
        let chosen = self.wanted.iter().filter(|wanted| is_wanted(wanted));
        chosen.map(|wanted| wanted.name()).collect()
    }

    fn is_satisfied(&self, wanted: &Wanted) -> bool {
        let version = self.selection.version_of(wanted.name());
        wanted.renewal == Renewal::Keep
            && version.is_some_and(|version| is_met_by(&wanted.requirement, &version))
    }

    /// A wheel that is named by its path or URL is installed whatever is there: it may have been rebuilt.
    fn renewal_of(&self, name: &str) -> Renewal {
        let mut renewal = Renewal::Keep;
        for wanted in self.wanted.iter().filter(|wanted| wanted.name() == name) {
            if matches!(
                wanted.requirement.version_or_url,
                Some(VersionOrUrl::Url(_))
            ) {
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
            .request
            .constraints
            .iter()
            .map(ToString::to_string)
            .collect();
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
            preferences: Lock::new(preferences),
            options: &self.downloader.indexes.options,
            find_links: &stub_folder,
            interpreter: &self.selection.python.interpreter,
        };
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

    fn ensure_stated_hash(&self, wheel: &WheelFile) -> Result<()> {
        for wanted in self
            .wanted
            .iter()
            .filter(|wanted| wanted.name() == wheel.name)
        {
            let is_listed = wanted.digests.iter().any(|digest| wheel.has_digest(digest));
            if !wanted.digests.is_empty() && !is_listed {
                bail!(
                    "{} has the hash {}, which is not one that its requirement lists",
                    wheel.file_name,
                    wheel.digest
                );
            }
        }
        Ok(())
    }

    /// uv does not know that a stub stands for something installed, so that is added to its explanation.
    fn conflict(&self, explanation: &str, named: &BTreeSet<&str>) -> Error {
        let words: BTreeSet<&str> = explanation
            .split(|next: char| !next.is_alphanumeric() && next != '-')
            .collect();
        let mut in_the_way = Vec::new();
        for name in self.selection.requirements().into_keys() {
            if words.contains(name)
                && !named.contains(name)
                && let Some(version) = self.selection.version_of(name)
            {
                in_the_way.push(format!("{name} {version}"));
            }
        }
        let interpreter = &self.selection.python.interpreter;
        let mut message = format!("the requirements cannot be met for {interpreter}");
        if !in_the_way.is_empty() {
            message += &format!(
                " while the image keeps its {} (ask for a version that fits, or name an installed package to let it change)",
                list(in_the_way, PACKAGES_SHOWN)
            );
        }
        if explanation.contains("no usable wheels") || explanation.contains("no wheels") {
            message += " (sifready builds nothing: make a missing wheel with `pip wheel`, and pass it to --add-wheels)";
        }
        Error::new(format!("{message}. uv says: {explanation}"))
    }
}
