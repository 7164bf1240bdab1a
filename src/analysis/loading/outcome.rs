//! What came of loading one unit.

use std::path::PathBuf;
use std::rc::Rc;

use super::unit::Owner;
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::linker::{MissingLibrary, MissingVersion, Problems};
use crate::common::version::{Version, split_symbol_version};
use crate::formats::elf::file::VersionNeed;

/// Everything about loading one package or program.
pub struct LoadOutcome {
    pub owner: Owner,
    pub title: String,
    pub entry_points: usize,
    pub missing: Vec<Missing>,
    pub unmet: Vec<UnmetVersion>,
    /// Whether it loads only if something else has loaded a library first.
    pub needs_preloading: bool,
}

/// A library that is not found, with the entry points that fail for want of it.
pub struct Missing {
    pub entry_points: Rc<Vec<PathBuf>>,
    pub library: MissingLibrary,
}

/// A version that the library which was found does not define.
pub struct UnmetVersion {
    pub version: MissingVersion,
    /// False for a library that only dlopen reaches, which may never happen.
    pub is_certain: bool,
}

impl UnmetVersion {
    pub fn need(&self) -> &VersionNeed {
        self.version.need()
    }

    pub fn family(&self) -> &str {
        let name = &self.need().version;
        split_symbol_version(name).map_or_else(
            || name.split('_').next().unwrap_or_default(),
            |(family, _)| family,
        )
    }

    /// Sorts the C library's needs above all others, then by number.
    pub fn rank(&self) -> (bool, bool, Option<Version>) {
        let number = split_symbol_version(&self.need().version).map(|(_, version)| version);
        (self.family() == "GLIBC", self.family() == "GLIBCXX", number)
    }

    /// Another copy in the image that has the version. The C library cannot be swapped, so it has none.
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
    pub(super) fn add(&mut self, problems: &Problems, entry_points: Vec<PathBuf>) {
        let entry_points = Rc::new(entry_points);
        for library in &problems.libraries {
            self.missing.push(Missing {
                entry_points: entry_points.clone(),
                library: library.clone(),
            });
        }
        for version in &problems.versions {
            self.unmet.push(UnmetVersion {
                version: version.clone(),
                is_certain: true,
            });
        }
    }
}
