//! Why each package of the job's Python is there. That decides whether a cure may move it.

use std::collections::{BTreeMap, BTreeSet};

use pep508_rs::pep440_rs::Version;
use petgraph::Direction::Incoming;
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::interpreters::Python;
use super::packages::{Package, Packages};
use super::requirements::{required_names, unmet};
use crate::analysis::context::Context;
use crate::analysis::gpu::frameworks::is_of_the_gpu_stack;

/// Why a package is in the image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Another package requires it.
    Dependency,
    /// Nothing else requires it, so it is the user's own choice.
    Chosen,
    /// It belongs to the GPU software that the image came with.
    Vendors,
    /// It was built or fetched elsewhere, so a package of that name on an index may be a stranger's.
    NotFromAnIndex,
    /// The user has not allowed it to move: without `--mend`, only what `--pip` adds may.
    Fixed,
}

/// One package of the job's Python.
#[derive(Clone)]
pub struct Member {
    pub version: Version,
    pub standing: Standing,
    /// The names of the packages that it requires directly.
    required: Vec<String>,
    /// How many compiled modules, libraries and programs it has.
    pub binary_count: usize,
}

/// The packages of the job's Python.
#[derive(Clone, Default)]
pub struct Standings {
    /// By normalised name.
    pub members: BTreeMap<String, Member>,
    /// By normalised name, the bounds that installed packages declare and the installed version breaks, as `<1.25`.
    broken_bounds: BTreeMap<String, BTreeSet<String>>,
}

impl Standings {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::work_out)
    }

    fn work_out(context: &Context) -> Self {
        let packages = packages_of_the_job(context);
        let required: BTreeMap<&str, Vec<String>> = packages
            .iter()
            .map(|(name, package)| (*name, required_names(context, package)))
            .collect();
        let chosen = chosen_among(&required);
        let added = context.image.added_packages();

        let mut standings = Self::default();
        for (name, package) in packages {
            let standing = if is_of_the_gpu_stack(package) && !added.contains(name) {
                Standing::Vendors
            } else if is_from_elsewhere(context, package) {
                Standing::NotFromAnIndex
            } else if chosen.contains(name) {
                Standing::Chosen
            } else {
                Standing::Dependency
            };
            let member = Member {
                version: package.parsed_version(),
                standing,
                required: required[name].clone(),
                binary_count: package.binaries.len(),
            };
            standings.members.insert(name.to_owned(), member);

            for requirement in unmet(context, package) {
                if requirement.installed.is_some() && !requirement.is_of_an_extra {
                    let bounds = standings.broken_bounds.entry(requirement.name).or_default();
                    bounds.extend(requirement.wanted.split(',').map(String::from));
                }
            }
        }
        standings
    }

    /// Returns `None` for a package that is not installed.
    pub fn standing(&self, name: &str) -> Option<Standing> {
        Some(self.members.get(name)?.standing)
    }

    /// Returns the other installed packages that one requires, directly or through others.
    pub fn dependencies_of(&self, package: &str) -> BTreeSet<&String> {
        let mut reached = BTreeSet::new();
        let mut waiting = Vec::from_iter(self.members.get(package));
        while let Some(member) = waiting.pop() {
            for name in member.required.iter().filter(|name| *name != package) {
                if let Some(further) = self.members.get(name)
                    && reached.insert(name)
                {
                    waiting.push(further);
                }
            }
        }
        reached
    }

    /// Returns the bounds on this package that others declare and its version breaks.
    pub fn broken_bounds(&self, name: &str) -> impl Iterator<Item = &String> {
        self.broken_bounds.get(name).into_iter().flatten()
    }

    /// Returns the names of the packages with this standing.
    pub fn names_of(&self, standing: Standing) -> impl Iterator<Item = &String> {
        self.members
            .iter()
            .filter(move |(_, member)| member.standing == standing)
            .map(|(name, _)| name)
    }
}

/// Returns, by name, the package that an import would find.
fn packages_of_the_job<'c>(context: &'c Context) -> BTreeMap<&'c str, &'c Package> {
    let mut packages = BTreeMap::new();
    if let Some(python) = Python::of_the_job(context) {
        for (_, package) in Packages::of(context).visible_to(python) {
            if !package.version.is_empty() {
                packages.entry(package.name.as_str()).or_insert(package);
            }
        }
    }
    packages
}

/// Returns the packages that nothing requires, apart from their own dependencies, as Sphinx's extensions require Sphinx.
fn chosen_among<'a>(required: &'a BTreeMap<&str, Vec<String>>) -> BTreeSet<&'a str> {
    let mut graph = DiGraphMap::<&str, ()>::new();
    for (name, others) in required {
        graph.add_node(*name);
        for other in others {
            graph.add_edge(*name, other.as_str(), ());
        }
    }
    let mut chosen = BTreeSet::new();
    // Each circle holds packages that all require one another, or just one package.
    for circle in kosaraju_scc(&graph) {
        let circle = BTreeSet::from_iter(circle);
        let users_of = |name: &&'a str| graph.neighbors_directed(name, Incoming);
        if circle
            .iter()
            .flat_map(users_of)
            .all(|user| circle.contains(user))
        {
            chosen.extend(circle);
        }
    }
    chosen
}

/// Whether a package has a local version, or was installed from a folder, a repository or a URL (PEP 610).
fn is_from_elsewhere(context: &Context, package: &Package) -> bool {
    let has_file = |name: &str| {
        let folder = package.metadata.as_ref();
        folder.is_some_and(|folder| context.rootfs.exists(folder.join(name)))
    };
    // conda's recipes install from a folder too, and their packages are the index's own releases.
    let is_condas = package
        .location()
        .ancestors()
        .any(|folder| context.rootfs.is_directory(folder.join("conda-meta")));
    package.version.contains('+') || (has_file("direct_url.json") && !is_condas)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_circle_is_chosen_unless_another_package_requires_it() {
        let lines = "sphinx:theme,jinja theme:sphinx jinja: app:a a:b b:a alone:alone";
        let required = BTreeMap::from_iter(lines.split(' ').map(|line| {
            let (name, others) = line.split_once(':').unwrap();
            (
                name,
                Vec::from_iter(others.split_terminator(',').map(String::from)),
            )
        }));
        assert_eq!(
            Vec::from_iter(chosen_among(&required)),
            ["alone", "app", "sphinx", "theme"]
        );
    }
}
