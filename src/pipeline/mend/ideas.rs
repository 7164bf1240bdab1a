//! The changes that may cure one problem, the likeliest and smallest first.

use std::fmt;

use pep508_rs::pep440_rs::Version;

use super::assessment::Problem;
use crate::additions::{Pick, Releases, Renewal, Wanted};
use crate::analysis::ownership::installing::SystemNeed;
use crate::analysis::python::standing::{Standing, Standings};
use crate::common::error::Result;
use crate::common::text::list;
use crate::repair::remedy::{Remedy, name_in, start_of_series};

/// How many series of releases are tried, one after the other, in going back from a version.
const SERIES_TRIED: usize = 3;
const NAMES_SHOWN: usize = 4;
/// Certificates and time zones. An old release cures no import, and is wrong about today.
const KEPT_CURRENT: [&str; 3] = ["certifi", "pytz", "tzdata"];

/// One change to try.
pub enum Proposal {
    Python(Vec<Wanted>),
    /// One package, from its source release.
    Build(Box<Wanted>),
    System(Vec<SystemNeed>),
}

/// A way towards a cure. Most must ask an index before they become proposals, so that is put off until their turn.
pub enum Idea {
    Require(Vec<String>),
    Reinstall(String),
    Install(Vec<SystemNeed>),
    /// The last release of each of a few series below a version.
    Older {
        package: String,
        below: String,
    },
    /// The last release of each of a few minor versions before the installed one. Flask and others drop names in those.
    OlderMinors(String),
    /// The last release below a version, if none of those has a wheel for the image's Python.
    BuildOlder {
        package: String,
        below: String,
    },
    /// These packages as they were when the installed release of another came out.
    AsOf {
        packages: Vec<String>,
        witness: String,
    },
}

/// Lists the ideas for a problem. Whatever may move has the standing of a dependency in `freedom`.
pub fn ideas_for(problem: &Problem, freedom: &Standings, standings: &Standings) -> Vec<Idea> {
    let blamed = &problem.key.subject;
    let witnesses = witnesses(problem, standings);
    let (mut ideas, mut long_shots) = (Vec::new(), Vec::new());
    for remedy in &problem.remedies {
        match remedy.part_for_mend(freedom, blamed) {
            Some(Remedy::Require(lines)) => ideas.push(Idea::Require(lines)),
            Some(Remedy::Upgrade(names)) => {
                let newer = |name: &String| {
                    Some(format!("{name}>{}", standings.members.get(name)?.version))
                };
                ideas.push(Idea::Require(names.iter().filter_map(newer).collect()));
            }
            Some(Remedy::Downgrade { package, below }) => {
                // The release that the blamed package was written for is the safest, since reading misses some failures.
                let others = witnesses
                    .iter()
                    .filter(|witness| **witness != package && package != *blamed);
                ideas.extend(others.map(|witness| Idea::as_of([&package], witness)));
                long_shots.push(Idea::OlderMinors(package.clone()));
                if has_one_compiled_module(&package, standings) {
                    let (package, below) = (package.clone(), below.clone());
                    long_shots.push(Idea::BuildOlder { package, below });
                }
                ideas.push(Idea::Older { package, below });
            }
            Some(Remedy::Reinstall(release)) => ideas.push(Idea::Reinstall(release)),
            Some(Remedy::System(install)) => ideas.push(Idea::Install(install.needs)),
            Some(Remedy::ReplaceBuild { .. }) | None => {}
        }
    }
    if !ideas.iter().any(|idea| matches!(idea, Idea::Install(_))) {
        ideas.extend(last_resorts(blamed, &witnesses, freedom));
    }
    ideas.extend(long_shots);
    ideas
}

/// Whether a package has just one compiled module, as MarkupSafe has. Building one like SciPy may take an hour.
fn has_one_compiled_module(package: &str, standings: &Standings) -> bool {
    let member = standings.members.get(package);
    member.is_some_and(|member| member.binary_count == 1)
}

/// The packages whose dates may be those of a working set: the blamed one, and the user's own that it breaks.
fn witnesses(problem: &Problem, standings: &Standings) -> Vec<String> {
    let blamed = &problem.key.subject;
    let is_broken_through = |name: &&String| {
        let uses_the_blamed = standings.dependencies_of(name).contains(blamed);
        *name != blamed && (problem.broken_packages.contains(*name) || uses_the_blamed)
    };
    let own = standings.names_of(Standing::Chosen).find(is_broken_through);
    let installed = standings.members.contains_key(blamed).then_some(blamed);
    installed.into_iter().chain(own).cloned().collect()
}

/// What is left where no remedy helps: all dependencies as of a date, and older releases of the blamed package itself.
fn last_resorts(blamed: &str, witnesses: &[String], freedom: &Standings) -> Vec<Idea> {
    let may_move = |name: &str| freedom.standing(name) == Some(Standing::Dependency);
    let mut ideas = Vec::new();
    for witness in witnesses.iter().rev() {
        ideas.push(Idea::as_of(
            freedom
                .dependencies_of(witness)
                .into_iter()
                .filter(|name| may_move(name) && !KEPT_CURRENT.contains(&name.as_str())),
            witness,
        ));
    }
    if let Some(member) = freedom.members.get(blamed).filter(|_| may_move(blamed)) {
        if let Some(below) = series_of(&member.version) {
            let package = blamed.to_owned();
            ideas.push(Idea::Older { package, below });
        }
        let is_the_vendors = |name: &&String| freedom.standing(name) == Some(Standing::Vendors);
        let vendors = freedom
            .dependencies_of(blamed)
            .into_iter()
            .find(is_the_vendors);
        ideas.extend(vendors.map(|witness| Idea::as_of([&blamed.to_owned()], witness)));
    }
    ideas
}

impl Idea {
    fn as_of<'a>(packages: impl IntoIterator<Item = &'a String>, witness: &str) -> Self {
        Self::AsOf {
            packages: packages.into_iter().cloned().collect(),
            witness: witness.into(),
        }
    }

    /// Turns it into the changes to Python packages that are to be tried, in order.
    pub fn proposals(self, standings: &Standings, releases: &Releases) -> Result<Vec<Proposal>> {
        let each: Vec<Vec<String>> = match self {
            Self::Install(_) => Vec::new(),
            Self::Reinstall(release) => {
                let wanted = Wanted {
                    renewal: Renewal::Reinstall,
                    ..Wanted::parse(release)?
                };
                return Ok(vec![Proposal::Python(vec![wanted])]);
            }
            Self::BuildOlder { package, below } => {
                let line = format!("{package}<{below}");
                if releases.find_one(line.clone(), Pick::Newest)?.is_some() {
                    return Ok(Vec::new());
                }
                return Ok(vec![Proposal::Build(Box::new(Wanted::parse(line)?))]);
            }
            Self::Require(lines) => vec![lines],
            Self::Older { package, below } => older_series(&package, below, series_of, releases)?,
            Self::OlderMinors(package) => {
                let installed = standings.members.get(&package);
                match installed.and_then(|member| minor_of(&member.version)) {
                    Some(below) => older_series(&package, below, minor_of, releases)?,
                    None => Vec::new(),
                }
            }
            Self::AsOf { packages, witness } => {
                vec![as_of(&packages, &witness, standings, releases)?]
            }
        };
        let proposal = |lines: Vec<String>| {
            let bounded = Remedy::Require(lines).within_bounds(standings).pip_lines();
            Ok(Proposal::Python(
                bounded
                    .into_iter()
                    .map(Wanted::parse)
                    .collect::<Result<_>>()?,
            ))
        };
        each.into_iter()
            .filter(|lines| !lines.is_empty())
            .map(proposal)
            .collect()
    }
}

/// A requirement for each of the next few series below a version. `start_of` gives the start of a release's series.
fn older_series(
    package: &str,
    mut below: String,
    start_of: fn(&Version) -> Option<String>,
    releases: &Releases,
) -> Result<Vec<Vec<String>>> {
    let mut each = Vec::new();
    while each.len() < SERIES_TRIED
        && let Some(release) = releases.find_one(format!("{package}<{below}"), Pick::Newest)?
    {
        each.push(vec![format!("{package}<={}", release.version)]);
        match start_of(&release.version) {
            Some(next) => below = next,
            None => break,
        }
    }
    Ok(each)
}

fn series_of(version: &Version) -> Option<String> {
    start_of_series(&version.to_string())
}

/// `2.3` for 2.3.1.
fn minor_of(version: &Version) -> Option<String> {
    let [major, minor, ..] = version.release() else {
        return None;
    };
    Some(format!("{major}.{minor}"))
}

/// The requirements that take packages back to the day of a witness's release. Those that are no newer are left out.
fn as_of(
    packages: &[String],
    witness: &str,
    standings: &Standings,
    releases: &Releases,
) -> Result<Vec<String>> {
    let installed = |name: &str| Some(standings.members.get(name)?.version.clone().without_local());
    let no_newer = |name: &String| Some(format!("{name}<={}", installed(name)?));
    let Some(version) = installed(witness).filter(|_| !packages.is_empty()) else {
        return Ok(Vec::new());
    };
    let witnessed = releases.find_one(format!("{witness}=={version}"), Pick::Newest)?;
    let Some(time) = witnessed.and_then(|release| release.uploaded) else {
        return Ok(Vec::new());
    };
    let mut lines: Vec<String> = packages.iter().filter_map(no_newer).collect();
    let mut found = releases.find(&lines, Pick::NewestAt(&time))?;
    // Compiled code of that age may have no wheel for this Python.
    lines.retain(|line| {
        !found.contains_key(&name_in(line)) && standings.members[&name_in(line)].binary_count > 0
    });
    let mut oldest = releases.find(&lines, Pick::Oldest)?;
    // A pure wheel would have suited any Python, so that package did not exist yet.
    oldest.retain(|_, release| !release.is_pure);
    found.extend(oldest);
    found.retain(|name, release| installed(name).is_some_and(|version| release.version < version));
    Ok(found
        .iter()
        .map(|(name, release)| format!("{name}<={}", release.version))
        .collect())
}

impl Proposal {
    /// What it asks of the image's Python packages.
    pub fn requirements(&self) -> &[Wanted] {
        match self {
            Self::Python(lines) => lines,
            Self::Build(line) => std::slice::from_ref(line),
            Self::System(_) => &[],
        }
    }

    /// Whether it asks for a change to this Python package.
    pub fn names(&self, name: &str) -> bool {
        self.requirements().iter().any(|line| line.name() == name)
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&match self {
            Self::Python(lines) => list(lines.iter().map(|line| &line.text), NAMES_SHOWN),
            Self::Build(line) => format!("{} from its source", line.text),
            Self::System(needs) => format!("system packages for {}", list(needs, NAMES_SHOWN)),
        })
    }
}
