//! Builds the projects that a request names, and those that they require from a repository or a folder.
//!
//! uv then resolves with their wheels, and never has to build one of them itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use pep508_rs::{ExtraName, Requirement};

use super::indexes::PackageIndex;
use super::place::{file_url, path_in};
use super::project::extras_in;
use super::request::{PipRequest, ProjectSource, Wanted, WantedSource};
use super::selection::Selection;
use super::source::WheelBuilder;
use super::wheel_file::{WheelFile, WheelSource};
use crate::common::error::{Result, bail};
use crate::formats::pip::requirement::{normalise_name, parse_pep508, url_of, without_query};
use crate::formats::wheel::header_values;

/// The wheels that one request needs built, and what uv must be told about them.
#[derive(Default)]
pub struct Projects {
    /// By normalised name.
    pub wheels: BTreeMap<String, WheelFile>,
    /// The requirements for those that the user named.
    pub wanted: Vec<Wanted>,
    /// The requirements that take the place of one for a repository or a folder.
    pub overrides: BTreeSet<String>,
    /// The packages that a project takes from one particular index.
    pub from_one_index: BTreeMap<String, PackageIndex>,
}

/// The projects of a request while their requirements are followed.
struct Search<'a, 'b, 'p> {
    request: &'a PipRequest,
    selection: &'a mut Selection,
    builder: &'a mut WheelBuilder<'b, 'p>,
    found: Projects,
    /// Requirements that may lead to further sources.
    waiting: Vec<Requirement>,
}

impl Projects {
    pub fn build(
        request: &PipRequest,
        selection: &mut Selection,
        builder: &mut WheelBuilder,
    ) -> Result<Self> {
        let requirements = request
            .wanted
            .iter()
            .map(|wanted| wanted.requirement.clone());
        let waiting = requirements
            .filter(|requirement| requirement.evaluate_markers(&selection.markers, &[]))
            .collect();
        let mut search = Search {
            request,
            selection,
            builder,
            found: Self::default(),
            waiting,
        };
        for wanted in request
            .sources
            .iter()
            .filter(|wanted| !wanted.is_only_a_source)
        {
            search.add_named(wanted)?;
        }

        let mut seen = HashSet::new();
        while let Some(requirement) = search
            .waiting
            .pop()
            .filter(|_| !request.options.no_dependencies)
        {
            if seen.insert(requirement.to_string()) {
                search.follow(&requirement)?;
            }
        }
        Ok(search.found)
    }
}

impl Search<'_, '_, '_> {
    /// Builds a project that the user has named, unless its marker excludes it or its wheel is supplied.
    fn add_named(&mut self, wanted: &WantedSource) -> Result<()> {
        if !self.holds(wanted.marker.as_deref())? {
            return Ok(());
        }
        let name = match &wanted.name {
            Some(name) if self.is_supplied(name) => name.clone(),
            _ => self.build(&wanted.source)?,
        };
        if wanted.is_editable {
            let note = format!(
                "{name} is installed as a copy, since an image cannot be edited; add it again after a change"
            );
            self.selection.notes.push(note);
        }
        self.note_unknown_extras(&name, &wanted.extras);
        let requirement = Wanted::parse(self.requirement_for(&name, &wanted.extras)?)?;
        self.waiting.push(requirement.requirement.clone());
        self.found.wanted.push(requirement);
        Ok(())
    }

    /// Notes each extra that is asked of a built project which has none of that name. pip goes on without it too.
    fn note_unknown_extras(&mut self, name: &str, extras: &str) {
        let Some(wheel) = self.found.wheels.get(name) else {
            return;
        };
        let known: Vec<String> = header_values(&wheel.headers, "Provides-Extra")
            .map(normalise_name)
            .collect();
        let unknown = extras_in(extras)
            .into_iter()
            .filter(|extra| !known.contains(&normalise_name(extra)));
        self.selection
            .notes
            .extend(unknown.map(|extra| {
                format!("{name} has no extra `{extra}`, so nothing was added for it")
            }));
    }

    /// Meets a requirement from its source if it has one, and adds what that requires to those that wait.
    fn follow(&mut self, requirement: &Requirement) -> Result<()> {
        let name = requirement.name.to_string();
        let source = self.source_for(requirement)?;
        if let Some(source) = &source {
            self.provide(&name, source)?;
            let extras = Vec::from_iter(requirement.extras.iter().map(ExtraName::as_ref)).join(",");
            let text = self.requirement_for(&name, &format!("[{extras}]").replace("[]", ""))?;
            self.found.overrides.insert(text);
        }
        for tie in self
            .request
            .index_ties
            .iter()
            .filter(|tie| tie.name == name)
        {
            if self.holds(tie.marker.as_deref())? {
                self.found
                    .from_one_index
                    .insert(name.clone(), tie.index.clone());
            }
        }

        let lines = self.requirements_of(&name)?;
        let further = lines.iter().filter_map(|line| parse_pep508(line).ok());
        let markers = &self.selection.markers;
        self.waiting.extend(
            further.filter(|further| further.evaluate_markers(markers, &requirement.extras)),
        );
        Ok(())
    }

    /// Builds a required source, unless the package is built already, is supplied, or is the vendor's.
    fn provide(&mut self, name: &str, source: &ProjectSource) -> Result<()> {
        if self.found.wheels.contains_key(name) || self.is_supplied(name) {
            return Ok(());
        }
        if let Some(own) = self
            .selection
            .installed
            .get(name)
            .filter(|own| self.selection.is_the_vendors(own))
        {
            let note = format!(
                "{name} is asked for from {source}, and the vendor's {} stays; name it with --pip to replace it",
                own.title()
            );
            self.selection.notes.push(note);
            return Ok(());
        }
        let built = self.build(source)?;
        if built != name {
            bail!("{name} is asked for from {source}, but the project there is called {built}");
        }
        Ok(())
    }

    /// Builds a source, and returns the name of its package.
    fn build(&mut self, source: &ProjectSource) -> Result<String> {
        let wheel = self.builder.wheel_of(source, self.selection)?;
        let name = wheel.name.clone();
        self.found.wheels.insert(name.clone(), wheel);
        Ok(name)
    }

    /// What a package requires, if its wheel is one of the user's own or has been built here. uv follows any other.
    fn requirements_of(&self, name: &str) -> Result<Vec<String>> {
        if let Some(wheel) = self.found.wheels.get(name) {
            return Ok(wheel.requires());
        }
        match self.url_of_named_wheel(name).and_then(path_in) {
            Some(path) => Ok(WheelFile::open(&path)?.requires()),
            None => Ok(Vec::new()),
        }
    }

    /// The requirement that makes uv take the built or the named wheel of a package, or else the version that is there.
    fn requirement_for(&self, name: &str, extras: &str) -> Result<String> {
        let url = match self.found.wheels.get(name).map(|wheel| &wheel.source) {
            Some(WheelSource::File(path)) => Some(file_url(path)?),
            Some(WheelSource::Url(url)) => Some(url.clone()),
            None => self.url_of_named_wheel(name).map(String::from),
        };
        Ok(url.map_or(format!("{name}{extras}"), |url| {
            format!("{name}{extras} @ {url}")
        }))
    }

    /// The URL of the wheel that the request names for this package, if it names one.
    fn url_of_named_wheel(&self, name: &str) -> Option<&str> {
        let named = self
            .request
            .wanted
            .iter()
            .filter(|wanted| wanted.name() == name);
        let mut applying = named.filter(|wanted| {
            wanted
                .requirement
                .evaluate_markers(&self.selection.markers, &[])
        });
        applying.find_map(|wanted| url_of(&wanted.requirement))
    }

    /// Whether the user has given a wheel of this package, which then meets a requirement for its source.
    fn is_supplied(&self, name: &str) -> bool {
        self.selection.supplied.contains(name) || self.url_of_named_wheel(name).is_some()
    }

    /// The source that a requirement is to be met from: its own URL, or one that a project names. `None` for a wheel.
    fn source_for(&self, requirement: &Requirement) -> Result<Option<ProjectSource>> {
        let name = requirement.name.to_string();
        match url_of(requirement) {
            Some(url) if without_query(url).ends_with(".whl") => return Ok(None),

            Some(url) => return ProjectSource::of_url(url).map(Some),
            None => {}
        }
        for wanted in self
            .request
            .sources
            .iter()
            .filter(|wanted| wanted.is_only_a_source)
        {
            if wanted.name.as_ref() == Some(&name) && self.holds(wanted.marker.as_deref())? {
                return Ok(Some(wanted.source.clone()));
            }
        }
        Ok(None)
    }

    /// Whether a marker holds for the image's Python. The lack of one does.
    fn holds(&self, marker: Option<&str>) -> Result<bool> {
        let Some(marker) = marker else {
            return Ok(true);
        };
        Ok(parse_pep508(&format!("project ; {marker}"))?
            .evaluate_markers(&self.selection.markers, &[]))
    }
}
