//! Asks the package indexes which releases the image's Python could take, and when they came out. It installs nothing.

use std::collections::{BTreeMap, BTreeSet};

use pep508_rs::pep440_rs::Version;

use super::indexes::ResolveOptions;
use super::place::file_url;
use super::selection::Selection;
use super::stubs::stubs;
use super::uv::{self, Question, Resolution};
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::formats::pip::pylock::{Lock, LockedPackage};
use crate::http::settings::Settings;

/// One release that has a wheel for the image's Python.
pub struct Release {
    pub version: Version,
    /// When it came out, as RFC 3339. `None` where the index does not say.
    pub uploaded: Option<String>,
    /// Whether its wheel is the same for every Python and machine.
    pub is_pure: bool,
}

/// Which of the releases that meet a requirement is wanted.
#[derive(Clone, Copy)]
pub enum Pick<'a> {
    Newest,
    Oldest,
    /// The newest that had come out by this time.
    NewestAt(&'a str),
}

/// The indexes of one request, as one Python sees them.
pub struct Releases<'a> {
    pub selection: Selection,
    pub options: &'a ResolveOptions,
    pub settings: Settings,
    pub resources: &'a Resources,
}

impl Releases<'_> {
    /// Returns a release for each requirement, by name. A requirement that no release meets is left out.
    pub fn find(&self, requirements: &[String], pick: Pick) -> Result<BTreeMap<String, Release>> {
        if requirements.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut options = self.options.clone();
        options.no_dependencies = true;
        match pick {
            Pick::Newest => None,
            Pick::Oldest => options
                .uv_settings
                .insert("resolution".into(), "lowest".into()),
            Pick::NewestAt(time) => options
                .uv_settings
                .insert("exclude-newer".into(), time.into()),
        };
        match self.ask(requirements, &options, None)? {
            Resolution::Solved(lock) => Ok(lock.packages.iter().filter_map(release_of).collect()),
            Resolution::Unsolvable(_) if requirements.len() == 1 => Ok(BTreeMap::new()),
            Resolution::Unsolvable(_) => {
                let (first, second) = requirements.split_at(requirements.len() / 2);
                let mut found = self.find(first, pick)?;
                found.extend(self.find(second, pick)?);
                Ok(found)
            }
        }
    }

    /// Returns the release for one requirement, if any meets it.
    pub fn find_one(&self, requirement: String, pick: Pick) -> Result<Option<Release>> {
        Ok(self.find(&[requirement], pick)?.into_values().next())
    }

    /// Returns the installed package among `kept` beside which a requirement cannot be met, if there is one.
    pub fn obstacle_to<'k>(
        &self,
        requirement: String,
        kept: &BTreeSet<&'k str>,
    ) -> Result<Option<&'k str>> {
        let Resolution::Unsolvable(explanation) =
            self.ask(&[requirement], self.options, Some(kept))?
        else {
            return Ok(None);
        };
        let words = uv::names_in(&explanation);
        Ok(kept.iter().copied().find(|name| words.contains(name)))
    }

    /// Asks uv. Of the installed packages, it is told only about those in `kept`.
    fn ask(
        &self,
        requirements: &[String],
        options: &ResolveOptions,
        kept: Option<&BTreeSet<&str>>,
    ) -> Result<Resolution> {
        let folder = self.resources.scratch_folder()?;
        let stub_folder = folder.path().join("installed");
        std::fs::create_dir(&stub_folder)?;
        let mut constraints = Vec::new();
        if let Some(kept) = kept {
            for stub in stubs(&self.selection, &BTreeSet::new()) {
                if kept.contains(stub.name.as_str()) {
                    constraints.push(format!(
                        "{} @ {}",
                        stub.name,
                        file_url(&stub.write(&stub_folder)?)?
                    ));
                }
            }
        }
        let question = Question {
            requirements: requirements.to_vec(),
            constraints,
            overrides: &BTreeSet::new(),
            from_one_index: Default::default(),
            built: &BTreeSet::new(),
            preferences: Lock::new(Vec::new()),
            options,
            stubs: &stub_folder,
            selection: &self.selection,
        };
        uv::resolve(&question, folder.path(), &self.settings)
    }
}

fn release_of(package: &LockedPackage) -> Option<(String, Release)> {
    let files = package.wheels.iter().chain(&package.sdist);
    let times =
        files.filter_map(|file| Some(file.upload_time.as_ref()?.as_datetime()?.to_string()));
    let release = Release {
        version: package.version.as_ref()?.parse().ok()?,
        uploaded: times.min(),
        is_pure: package
            .wheels
            .iter()
            .all(|wheel| wheel.file_name().ends_with("-any.whl")),
    };
    Some((package.name.clone(), release))
}
