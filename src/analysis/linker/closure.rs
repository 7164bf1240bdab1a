//! A set of libraries that are loaded together, and what goes wrong among them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::search::Via;
use super::symbols::UndefinedSymbols;
use crate::analysis::index::Binary;
use crate::formats::elf::file::VersionNeed;

/// A library in a process.
#[derive(Clone)]
pub struct LoadedObject {
    pub binary: Binary,
    pub via: Via,
}

/// A needed library that could not be loaded.
#[derive(Clone)]
pub struct MissingLibrary {
    pub needed_by: PathBuf,
    pub name: String,
    /// The file that was found, where it is not a library.
    pub unusable: Option<PathBuf>,
    /// The host will supply it, so nothing fails.
    pub is_from_host: bool,
}

impl MissingLibrary {
    pub fn new(name: &str, needed_by: &Path) -> Self {
        Self {
            needed_by: needed_by.into(),
            name: name.into(),
            unusable: None,
            is_from_host: false,
        }
    }
}

/// A symbol version that the library which was found does not define.
#[derive(Clone)]
pub struct MissingVersion {
    pub needed_by: Binary,
    need: usize,
    pub provider: Binary,
}

impl MissingVersion {
    pub fn need(&self) -> &VersionNeed {
        &self.needed_by.elf.version_needs[self.need]
    }
}

/// Why a file does not load. Empty where it does.
#[derive(Clone, Default)]
pub struct Problems {
    pub libraries: Vec<MissingLibrary>,
    pub versions: Vec<MissingVersion>,
    /// The undefined symbols. They are looked for only if every library was found, with every version.
    pub symbols: Vec<UndefinedSymbols>,
    /// The files that ask for an executable stack, where the C library refuses one.
    pub executable_stacks: Vec<Binary>,
}

impl Problems {
    /// Whether any of the problems makes the load itself fail.
    pub(super) fn are_fatal(&self) -> bool {
        self.libraries.iter().any(|library| !library.is_from_host)
            || !self.versions.is_empty()
            || self.symbols.iter().any(|symbols| symbols.is_immediate)
            || !self.executable_stacks.is_empty()
    }

    /// Whether the process has all the files that symbols could come from.
    pub(super) fn has_every_library(&self) -> bool {
        self.libraries.is_empty() && self.versions.is_empty()
    }

    /// Records each symbol version that a file needs and its library lacks.
    /// A library that defines no versions at all passes, since glibc only warns about it.
    pub(super) fn check_versions<'a>(
        &mut self,
        binary: &Binary,
        provider_of: impl Fn(&str) -> Option<&'a Binary>,
    ) {
        for (index, need) in binary.elf.version_needs.iter().enumerate() {
            let Some(provider) = provider_of(&need.library) else {
                continue;
            };
            let defined = &provider.elf.version_definitions;
            if !defined.is_empty() && !defined.contains(&need.version) {
                self.versions.push(MissingVersion {
                    needed_by: binary.clone(),
                    need: index,
                    provider: provider.clone(),
                });
            }
        }
    }
}

/// Everything that one list of needed libraries brings into a process, in the order of loading. Many files have the
/// same list, and share one of these.
#[derive(Default)]
pub struct Closure {
    pub objects: Vec<LoadedObject>,
    /// Each object's index, by the name that it was asked for and by its SONAME.
    by_name: HashMap<String, usize>,
    pub problems: Problems,
    /// The libraries' symbols that stay undefined unless the file that loads them defines them.
    pub(super) unbound: Vec<UndefinedSymbols>,
    /// Whether it loads only if something else has loaded one of its libraries first.
    pub needs_preloading: bool,
}

impl Closure {
    pub(super) fn add(&mut self, name: &str, object: LoadedObject) {
        let index = self.objects.len();
        self.by_name.insert(name.into(), index);
        if let Some(soname) = &object.binary.elf.soname {
            self.by_name.entry(soname.clone()).or_insert(index);
        }
        self.needs_preloading |= object.via == Via::Preloaded;
        self.objects.push(object);
    }

    pub fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.objects.iter().map(|object| &object.binary)
    }

    pub fn get(&self, name: &str) -> Option<&Binary> {
        Some(&self.objects[*self.by_name.get(name)?].binary)
    }
}
