//! Builds the projects that a request names, and those that they require from a repository or a folder.
//!
//! uv then resolves with their wheels, and never has to build one of them itself.

use std::collections::{BTreeMap, HashSet};

use pep508_rs::{ExtraName, Requirement};

use super::place::file_url;
use super::project::extras_in;
use super::request::{PipRequest, ProjectSource, Wanted};
use super::selection::Selection;
use super::source::WheelBuilder;
use super::wheel_file::{WheelFile, WheelSource};
use crate::common::error::Result;
use crate::formats::pip::requirement::{parse_pep508, url_of, without_query};

/// The wheels that one request needs built.
#[derive(Default)]
pub struct Projects {
    /// By normalised name.
    pub wheels: BTreeMap<String, WheelFile>,
    /// The requirements for those that the user named.
    pub wanted: Vec<Wanted>,
    /// The requirements that take the place of one for a repository or a folder.
    pub overrides: Vec<String>,
}

impl Projects {
    pub fn build(
        request: &PipRequest,
        selection: &mut Selection,
        builder: &mut WheelBuilder,
    ) -> Result<Self> {
        let mut projects = Self::default();
        // Requirements that may lead to further sources.
        let mut waiting: Vec<Requirement> = request
            .wanted
            .iter()
            .map(|wanted| wanted.requirement.clone())
            .collect();
        for wanted in request
            .sources
            .iter()
            .filter(|wanted| !wanted.is_only_a_source)
        {
            let marker = wanted
                .marker
                .as_ref()
                .map(|marker| format!(" ; {marker}"))
                .unwrap_or_default();
            if !parse_pep508(&format!("project{marker}"))?.evaluate_markers(&selection.markers, &[])
            {
                continue;
            }
            let text = match &wanted.name {
                Some(name) if is_supplied(name, request, selection) => {
                    format!("{name}{}", wanted.extras)
                }
                _ => {
                    let wheel = builder.wheel_of(&wanted.source, selection)?;
                    projects.add(wheel, &wanted.extras, selection, &mut waiting)?
                }
            };
            projects.wanted.push(Wanted::parse(text)?);
        }

        let mut seen = HashSet::new();
        while let Some(requirement) = waiting.pop().filter(|_| !request.options.no_dependencies) {
            let name = requirement.name.to_string();
            let Some(source) =
                source_for(&requirement, request)?.filter(|_| seen.insert(name.clone()))
            else {
                continue;
            };
            let extras = format!(
                "[{}]",
                Vec::from_iter(requirement.extras.iter().map(ExtraName::as_ref)).join(",")
            )
            .replace("[]", "");
            let text = match (projects.wheels.get(&name), selection.installed.get(&name)) {
                (Some(wheel), _) => requirement_for(wheel, &extras)?,
                _ if is_supplied(&name, request, selection) => format!("{name}{extras}"),
                (_, Some(own)) if selection.is_the_vendors(own) => {
                    let note = format!(
                        "{name} is asked for from {source}, and the vendor's {} stays; name it with --pip to replace it",
                        own.title()
                    );
                    selection.notes.push(note);
                    format!("{name}{extras}")
                }
                _ => projects.add(
                    builder.wheel_of(&source, selection)?,
                    &extras,
                    selection,
                    &mut waiting,
                )?,
            };
            projects.overrides.push(text);
        }
        Ok(projects)
    }

    /// Takes a built wheel, and adds what it requires to `waiting`. Returns the requirement for it.
    fn add(
        &mut self,
        wheel: WheelFile,
        extras: &str,
        selection: &Selection,
        waiting: &mut Vec<Requirement>,
    ) -> Result<String> {
        let names: Vec<ExtraName> = extras_in(extras)
            .iter()
            .filter_map(|name| name.parse().ok())
            .collect();
        let requirements = wheel
            .requires()
            .into_iter()
            .filter_map(|line| parse_pep508(&line).ok());
        waiting.extend(
            requirements
                .filter(|requirement| requirement.evaluate_markers(&selection.markers, &names)),
        );

        let text = requirement_for(&wheel, extras)?;
        self.wheels.insert(wheel.name.clone(), wheel);
        Ok(text)
    }
}

fn requirement_for(wheel: &WheelFile, extras: &str) -> Result<String> {
    match &wheel.source {
        WheelSource::File(path) => Ok(format!("{}{extras} @ {}", wheel.name, file_url(path)?)),
        WheelSource::Url(url) => Ok(format!("{}{extras} @ {url}", wheel.name)),
    }
}

/// Whether the user has given a wheel of this package, which then meets a requirement for its source.
fn is_supplied(name: &str, request: &PipRequest, selection: &Selection) -> bool {
    selection.wheels.contains_key(name)
        || request
            .wanted
            .iter()
            .any(|wanted| wanted.name() == name && url_of(&wanted.requirement).is_some())
}

/// The source that a requirement is to be met from: its own URL, or one that its project names. `None` for a wheel.
fn source_for(requirement: &Requirement, request: &PipRequest) -> Result<Option<ProjectSource>> {
    match url_of(requirement) {
        Some(url) if without_query(url).ends_with(".whl") => Ok(None),
        Some(url) => ProjectSource::of_url(url).map(Some),
        None => {
            let mut named = request
                .sources
                .iter()
                .filter(|wanted| wanted.is_only_a_source);
            Ok(named
                .find(|wanted| wanted.name.as_deref() == Some(requirement.name.as_ref()))
                .map(|wanted| wanted.source.clone()))
        }
    }
}
