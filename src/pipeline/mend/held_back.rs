//! Says which of the packages that the user asked for are older than they could be, because of the vendor's GPU stack.

use std::collections::BTreeSet;

use crate::additions::last_step::LastStep;
use crate::additions::{Pick, Releases, Wanted};
use crate::analysis::context::Context;
use crate::analysis::python::standing::{Standing, Standings};
use crate::common::error::Result;
use crate::pipeline::job::Job;

/// Returns a note for each such package among `open_choices`.
pub fn notes(
    job: &Job,
    context: &Context,
    last_step: &LastStep,
    open_choices: &BTreeSet<String>,
) -> Result<Vec<String>> {
    let standings = Standings::of(context);
    let vendors: BTreeSet<&str> = standings
        .names_of(Standing::Vendors)
        .map(String::as_str)
        .collect();
    let uses_the_stack = |wanted: &&Wanted| {
        let dependencies = standings.dependencies_of(wanted.name());
        dependencies
            .iter()
            .any(|name| vendors.contains(name.as_str()))
    };
    let open = last_step
        .wanted()
        .iter()
        .filter(|wanted| open_choices.contains(wanted.name()));
    let suspects: Vec<&Wanted> = open.filter(uses_the_stack).collect();
    if suspects.is_empty() {
        return Ok(Vec::new());
    }
    let releases = last_step.releases(context, &job.registry, &job.resources)?;
    let each = suspects
        .iter()
        .map(|wanted| note_on(wanted, standings, &vendors, &releases));
    each.filter_map(Result::transpose).collect()
}

fn note_on(
    wanted: &Wanted,
    standings: &Standings,
    vendors: &BTreeSet<&str>,
    releases: &Releases,
) -> Result<Option<String>> {
    let name = wanted.name();
    let taken = &standings.members[name].version;
    let newest = releases.find_one(wanted.text.clone(), Pick::Newest)?;
    let Some(newest) = newest
        .map(|release| release.version)
        .filter(|newest| newest > taken)
    else {
        return Ok(None);
    };
    let obstacle = releases.obstacle_to(format!("{name}=={newest}"), vendors)?;
    Ok(obstacle.map(|obstacle| {
        let version = &standings.members[obstacle].version;
        format!("{name} is held back to {taken}, since {newest} does not fit the vendor's {obstacle} {version}")
    }))
}
