//! The result of loading one unit.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::unit::{Demand, EntryPoint, Impact, Owner};
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::linker::{Load, MissingLibrary, MissingVersion, Problems, UndefinedSymbols};
use crate::analysis::python::packages::Package;
use crate::common::version::{Version, split_symbol_version};
use crate::formats::elf::file::VersionNeed;

/// Everything about loading one package or program.
pub struct LoadOutcome {
    pub owner: Owner,
    pub title: String,
    pub missing: Vec<Missing>,
    pub unmet: Vec<UnmetVersion>,
    pub undefined: Vec<(UndefinedSymbols, Rc<AffectedFile>)>,
    pub executable_stacks: Vec<(Binary, Rc<AffectedFile>)>,
    /// Whether it loads only if something else has loaded a library first.
    pub needs_preloading: bool,
}

/// An entry point that a problem makes fail, with what is lost then.
/// Of a unit's entry points that share the problem, it is the one that is needed most.
pub struct AffectedFile {
    pub path: PathBuf,
    pub impact: Impact,
}

/// A library that is not found.
pub struct Missing {
    pub library: MissingLibrary,
    pub affected: Rc<AffectedFile>,
}

/// A version that the library which was found does not define.
pub struct UnmetVersion {
    pub version: MissingVersion,
    pub affected: Rc<AffectedFile>,
}

impl UnmetVersion {
    pub fn demand(&self) -> Demand {
        self.affected.impact.demand
    }

    pub fn need(&self) -> &VersionNeed {
        self.version.need()
    }

    /// Returns the family of the needed version, such as `GLIBCXX`.
    pub fn family(&self) -> &str {
        let name = &self.need().version;
        split_symbol_version(name).map_or_else(
            || name.split('_').next().unwrap_or_default(),
            |(family, _)| family,
        )
    }

    /// Returns a sort key that puts the C library's needs above all others, then libstdc++'s, and then goes by number.
    pub fn rank(&self) -> (bool, bool, Option<Version>) {
        let number = split_symbol_version(&self.need().version).map(|(_, version)| version);
        (self.family() == "GLIBC", self.family() == "GLIBCXX", number)
    }

    /// Finds another copy of the library in the image that has the version.
    /// Returns `None` for the C library, which cannot be swapped.
    pub fn better_copy<'a>(&self, context: &'a Context) -> Option<&'a PathBuf> {
        if self.family() == "GLIBC" {
            return None;
        }
        let has_it = |path: &&PathBuf| {
            Binary::at(context.rootfs, path).is_some_and(|copy| {
                copy.elf.can_load(&self.version.needed_by.elf)
                    && copy.elf.version_definitions.contains(&self.need().version)
            })
        };
        Index::of(context)
            .copies_of(&self.need().library)
            .iter()
            .find(has_it)
    }

    /// Whether the image's C or C++ runtime is simply too old, rather than the wrong copy being found.
    pub fn is_runtime_too_old(&self, context: &Context) -> bool {
        matches!(self.family(), "GLIBC" | "GLIBCXX" | "CXXABI" | "GCC")
            && self.better_copy(context).is_none()
    }
}

impl LoadOutcome {
    pub(super) fn new(owner: Owner, title: String) -> Self {
        Self {
            owner,
            title,
            missing: Vec::new(),
            unmet: Vec::new(),
            undefined: Vec::new(),
            executable_stacks: Vec::new(),
            needs_preloading: false,
        }
    }

    /// Returns the text that waivers match: a package's name, or else the title.
    pub fn subject<'a>(&'a self, context: &'a Context) -> &'a str {
        match self.owner {
            Owner::Package(index) => &Package::all(context)[index].name,
            _ => &self.title,
        }
    }

    /// Adds the problems of these loads.
    /// Those of a shared closure are listed once, for the entry point that is needed most.
    pub(super) fn add_loads(&mut self, mut loads: Vec<(&EntryPoint, Load)>) {
        loads.sort_by_key(|(entry_point, _)| Reverse(entry_point.impact.demand));
        let mut listed = HashSet::new();
        for (EntryPoint { binary, impact }, load) in &loads {
            self.add(&load.own, &binary.path, impact);
            if listed.insert(Rc::as_ptr(&load.closure)) {
                self.add(&load.closure.problems, &binary.path, impact);
                self.needs_preloading |= load.closure.needs_preloading;
            }
        }
    }

    /// Adds each problem, with the file at `path` as the one that it affects.
    pub(super) fn add(&mut self, problems: &Problems, path: &Path, impact: &Impact) {
        let affected = Rc::new(AffectedFile {
            path: path.into(),
            impact: impact.clone(),
        });
        for library in &problems.libraries {
            self.missing.push(Missing {
                library: library.clone(),
                affected: affected.clone(),
            });
        }
        for binary in &problems.executable_stacks {
            self.executable_stacks
                .push((binary.clone(), affected.clone()));
        }
        for symbols in &problems.symbols {
            let mut impact = impact.clone();
            // The function may never be called.
            if !symbols.is_immediate {
                impact.demand = impact.demand.min(Demand::Likely);
            }
            let path = path.into();
            self.undefined
                .push((symbols.clone(), Rc::new(AffectedFile { path, impact })));
        }
        for version in &problems.versions {
            self.unmet.push(UnmetVersion {
                version: version.clone(),
                affected: affected.clone(),
            });
        }
    }
}
