//! What happens when the image's programs start and its Python packages are imported.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Context;
use super::index::Binary;
use super::linker::libc::{Flavour, Libc};
use super::linker::{Closure, Load, LoaderCache, MissingLibrary, MissingVersion, Problems, Process, Via};
use super::python::Python;
use crate::facts::elf::VersionNeed;
use crate::version::{Version, split_symbol_version};

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// Indexes the context's packages.
    Package(usize),
    Program,
    StandardLibrary,
}

/// Everything about loading one package or program.
pub struct Outcome {
    pub owner: Owner,
    pub title: String,
    pub entry_points: usize,
    pub missing: Vec<Missing>,
    pub unmet: Vec<Unmet>,
    /// Whether it loads only if something else has loaded a library first.
    pub needs_preloading: bool,
}

/// A library that is not found, with the entry points that fail for want of it.
pub struct Missing {
    pub entry_points: Rc<Vec<PathBuf>>,
    pub library: MissingLibrary,
}

/// A version that the library which was found does not define.
pub struct Unmet {
    pub version: MissingVersion,
    /// False for a library that only dlopen reaches, which may never happen.
    pub is_certain: bool,
}

#[derive(Default)]
pub struct Loading {
    pub outcomes: Vec<Outcome>,
    /// Each library that an entry point loads, by canonical path.
    pub loaded: BTreeMap<PathBuf, (Binary, Via)>,
}

impl Unmet {
    pub fn need(&self) -> &VersionNeed {
        self.version.need()
    }

    pub fn family(&self) -> &str {
        let name = &self.need().version;
        split_symbol_version(name).map_or_else(|| name.split('_').next().unwrap_or_default(), |(family, _)| family)
    }

    /// Sorts the C library's needs above all others, then by number.
    pub fn gravity(&self) -> (bool, bool, Option<Version>) {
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
        context.index().copies_of(&self.need().library).iter().find(has_it)
    }

    /// Whether the image's C or C++ runtime is simply too old, rather than the wrong copy being found.
    pub fn is_runtime_too_old(&self, context: &Context) -> bool {
        matches!(self.family(), "GLIBC" | "GLIBCXX" | "CXXABI" | "GCC") && self.better_copy(context).is_none()
    }
}

pub fn libc_of(context: &Context, python: &Python) -> Option<Libc> {
    let own = python.interpreter.as_ref().and_then(|binary| Libc::of_program(context.rootfs, &binary.elf));
    own.or_else(|| context.libc().cloned())
}

impl Loading {
    pub fn of(context: &Context) -> Self {
        let cache = LoaderCache::of(context.rootfs);
        let mut session = Session {
            context,
            cache: &cache,
            loading: Self::default(),
            recorded: Vec::new(),
            is_recorded: HashSet::new(),
        };
        let mut started = BTreeSet::new();
        for (index, python) in context.pythons().iter().enumerate() {
            let is_new = python.interpreter.as_ref().is_some_and(|binary| started.insert(binary.path.clone()));
            session.python(index, python, is_new);
        }
        for path in context.startup().programs.iter().filter_map(|path| context.rootfs.canonical(path)) {
            if started.insert(path.clone())
                && let Some(program) = Binary::at(context.rootfs, &path)
            {
                session.program(&program, true);
            }
        }
        session.loading
    }
}

struct Session<'a> {
    context: &'a Context<'a>,
    cache: &'a LoaderCache<'a>,
    loading: Loading,
    /// Kept alive, so that no later closure gets the address of one in `is_recorded`.
    recorded: Vec<Rc<Closure>>,
    is_recorded: HashSet<*const Closure>,
}

impl<'a> Session<'a> {
    /// Returns the process as it is once the program has started.
    fn program(&mut self, program: &Binary, is_reported: bool) -> Option<Process<'a>> {
        let rootfs = self.context.rootfs;
        let mut process = Libc::of_program(rootfs, &program.elf)
            .map(|libc| Process::new(self.context, self.cache, libc, Some(program)));
        let mut load = Load { own: Problems::default(), closure: Rc::default() };
        if let Some(process) = &mut process {
            load = process.start(program);
        } else if let Some(loader) = &program.elf.interpreter {
            let name = if rootfs.exists(loader) { "libc.so.6".into() } else { loader.clone() };
            load.own.libraries.push(MissingLibrary { needed_by: program.path.clone(), name, unusable: None });
        }
        if is_reported {
            let outcome = self.outcome(Owner::Program, program.path.display().to_string(), &[(program, load)]);
            self.loading.outcomes.push(outcome);
        }
        process
    }

    fn python(&mut self, index: usize, python: &Python, is_new_interpreter: bool) {
        let context = self.context;
        let started = python.interpreter.as_ref().and_then(|binary| self.program(binary, is_new_interpreter));
        let bare = || Some(Process::new(context, self.cache, context.libc()?.clone(), None));
        let Some(mut process) = started.or_else(bare) else { return };
        process.allow_preloading_from(&python.sites);

        if is_new_interpreter && let Some(folder) = python.standard_library(context.rootfs) {
            let title = format!("the standard library of {}", python.command.display());
            let modules = context.index().binaries_under(&folder.join("lib-dynload"));
            self.import(&process, Owner::StandardLibrary, title, modules.iter().collect(), &[]);
        }
        for (number, package) in context.packages_of(index) {
            self.import(&process, Owner::Package(number), package.title(), package.entry_points(), &package.binaries);
        }
        if index > 0 {
            return;
        }
        for (variable, path) in context.environment().named_libraries() {
            let is_loaded = context.rootfs.canonical(path).is_some_and(|real| self.loading.loaded.contains_key(&real));
            if !is_loaded && let Some(library) = Binary::at(context.rootfs, Path::new(path)) {
                self.import(&process, Owner::Program, format!("the library in {variable}"), vec![&library], &[]);
            }
        }
    }

    fn import(&mut self, process: &Process, owner: Owner, title: String, modules: Vec<&Binary>, others: &[Binary]) {
        let libc = process.libc();
        let is_native = |binary: &&Binary| {
            binary.elf.can_load(&libc.library.elf) && Flavour::of(&binary.elf).is_none_or(|own| own == libc.flavour)
        };
        let loads: Vec<_> =
            modules.iter().copied().filter(is_native).map(|module| (module, process.open(module))).collect();
        let mut outcome = self.outcome(owner, title, &loads);
        outcome.entry_points = modules.len();
        let mut seen = HashSet::new();
        for other in others.iter().filter(is_native).filter(|other| !self.loading.loaded.contains_key(&other.path)) {
            let load = process.open(other);
            let mut versions = load.own.versions;
            if seen.insert(Rc::as_ptr(&load.closure)) {
                versions.extend(load.closure.problems.versions.iter().cloned());
            }
            outcome.unmet.extend(versions.into_iter().map(|version| Unmet { version, is_certain: modules.is_empty() }));
        }
        self.loading.outcomes.push(outcome);
    }

    fn outcome(&mut self, owner: Owner, title: String, loads: &[(&Binary, Load)]) -> Outcome {
        let mut outcome = Outcome {
            owner,
            title,
            entry_points: loads.len(),
            missing: Vec::new(),
            unmet: Vec::new(),
            needs_preloading: false,
        };
        let mut users: Vec<(&Rc<Closure>, Vec<PathBuf>)> = Vec::new();
        let mut positions = std::collections::HashMap::new();
        for (entry_point, load) in loads {
            self.record(entry_point, Via::Opened);
            outcome.add(&load.own, vec![entry_point.path.clone()]);
            let position = *positions.entry(Rc::as_ptr(&load.closure)).or_insert(users.len());
            if position == users.len() {
                users.push((&load.closure, Vec::new()));
            }
            users[position].1.push(entry_point.path.clone());
        }
        for (closure, entry_points) in users {
            outcome.add(&closure.problems, entry_points);
            outcome.needs_preloading |= closure.needs_preloading;
            if self.is_recorded.insert(Rc::as_ptr(closure)) {
                self.recorded.push(closure.clone());
                for object in &closure.objects {
                    self.record(&object.binary, object.via);
                }
            }
        }
        outcome
    }

    fn record(&mut self, binary: &Binary, via: Via) {
        let real = self.context.rootfs.canonical(&binary.path).unwrap_or_default();
        self.loading.loaded.entry(real).or_insert_with(|| (binary.clone(), via));
    }
}

impl Outcome {
    fn add(&mut self, problems: &Problems, entry_points: Vec<PathBuf>) {
        let entry_points = Rc::new(entry_points);
        for library in &problems.libraries {
            self.missing.push(Missing { entry_points: entry_points.clone(), library: library.clone() });
        }
        for version in &problems.versions {
            self.unmet.push(Unmet { version: version.clone(), is_certain: true });
        }
    }
}
