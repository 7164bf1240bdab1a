//! What happens when the image's programs start and its Python packages are imported.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Context;
use super::index::Binary;
use super::libc::{Flavour, Libc};
pub use super::loader::Via;
use super::loader::{Loader, Process};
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
    /// Libraries that load only if something else has loaded them first.
    pub preloaded: BTreeSet<String>,
}

pub struct Missing {
    pub entry_point: PathBuf,
    pub needed_by: PathBuf,
    pub name: String,
    pub unusable: Option<PathBuf>,
}

/// A version that the library which was found does not define.
pub struct Unmet {
    pub needed_by: Binary,
    need: usize,
    pub provider: Binary,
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
        &self.needed_by.elf.version_needs[self.need]
    }

    pub fn family(&self) -> &str {
        split_symbol_version(&self.need().version)
            .map_or_else(|| self.need().version.split('_').next().unwrap_or_default(), |(family, _)| family)
    }

    /// Sorts the C library's needs above all others, then by number.
    pub fn gravity(&self) -> (bool, bool, Option<Version>) {
        (
            self.family() == "GLIBC",
            self.family() == "GLIBCXX",
            split_symbol_version(&self.need().version).map(|(_, version)| version),
        )
    }

    /// Another copy in the image that has the version. The C library cannot be swapped, so it has none.
    pub fn better_copy<'a>(&self, context: &'a Context) -> Option<&'a PathBuf> {
        let has_it = |path: &&PathBuf| {
            let elf = context.rootfs.get(path).and_then(|inode| inode.elf());
            elf.is_some_and(|elf| {
                elf.can_load(&self.needed_by.elf) && elf.version_definitions.contains(&self.need().version)
            })
        };
        context.index().copies_of(&self.need().library).iter().find(has_it).filter(|_| self.family() != "GLIBC")
    }

    /// Whether the image's C or C++ runtime is simply too old, rather than the wrong copy being found.
    pub fn is_runtime_too_old(&self, context: &Context) -> bool {
        matches!(self.family(), "GLIBC" | "GLIBCXX" | "CXXABI" | "GCC") && self.better_copy(context).is_none()
    }
}

pub fn libc_of(context: &Context, python: &Python) -> Option<Libc> {
    python
        .interpreter
        .as_ref()
        .and_then(|binary| Libc::of_program(context.rootfs, &binary.elf))
        .or_else(|| context.libc().cloned())
}

impl Loading {
    pub fn of(context: &Context) -> Self {
        let mut session = Session { context, loading: Self::default() };
        let mut started = BTreeSet::new();
        for (index, python) in context.pythons().iter().enumerate() {
            let is_new = python.interpreter.as_ref().is_some_and(|binary| started.insert(binary.path.clone()));
            session.python(index, python, is_new);
        }
        for path in context
            .startup()
            .programs
            .iter()
            .filter_map(|path| context.rootfs.canonical(path))
            .filter(|path| started.insert(path.clone()))
        {
            if let Some(elf) = context.rootfs.get(&path).and_then(|inode| inode.elf()) {
                session.program(&Binary { elf: elf.clone(), path }, true);
            }
        }
        session.loading
    }
}

struct Session<'a> {
    context: &'a Context<'a>,
    loading: Loading,
}

impl Outcome {
    fn new(owner: Owner, title: String, entry_points: usize) -> Self {
        Self { owner, title, entry_points, missing: Vec::new(), unmet: Vec::new(), preloaded: BTreeSet::new() }
    }
}

impl Session<'_> {
    /// Returns the process as it is once the program has started.
    fn program(&mut self, program: &Binary, is_reported: bool) -> Process {
        let (mut outcome, mut process) =
            (Outcome::new(Owner::Program, program.path.display().to_string(), 1), Process::default());
        if let Some(libc) = Libc::of_program(self.context.rootfs, &program.elf) {
            let loader = Loader::new(self.context, libc);
            // Their sonames count as loaded. What they need themselves is judged with the variable.
            loader.preload(
                &mut process,
                self.context
                    .environment()
                    .named_libraries()
                    .into_iter()
                    .filter(|(name, _)| *name == "LD_PRELOAD")
                    .map(|(_, path)| path),
            );
            self.open(&loader, &mut process, program, &|_| None, true, &mut outcome);
        } else if let Some(loader) = &program.elf.interpreter {
            let name = if self.context.rootfs.exists(loader) { "libc.so.6".into() } else { loader.clone() };
            outcome.missing.push(Missing {
                entry_point: program.path.clone(),
                needed_by: program.path.clone(),
                name,
                unusable: None,
            });
        }
        self.loading.outcomes.extend(is_reported.then_some(outcome));
        process
    }

    fn python(&mut self, index: usize, python: &Python, is_new_interpreter: bool) {
        let (context, rootfs) = (self.context, self.context.rootfs);
        let started = python
            .interpreter
            .as_ref()
            .map_or_else(Process::default, |binary| self.program(binary, is_new_interpreter));
        let Some(loader) = libc_of(context, python).map(|libc| Loader::new(context, libc)) else { return };
        // PyTorch and others load the libraries of sibling packages by hand before their extensions ask for them.
        let in_environment = |name: &str| {
            let is_sibling = |path: &&PathBuf| {
                python.sites.iter().any(|site| path.starts_with(site)) && !path.iter().any(|part| part == "stubs")
            };
            let binary = |path: &PathBuf| Some(Binary { elf: rootfs.get(path)?.elf()?.clone(), path: path.clone() });
            context
                .index()
                .copies_of(name)
                .iter()
                .filter(is_sibling)
                .filter_map(binary)
                .find(|binary| binary.elf.can_load(&loader.libc.library.elf))
        };
        let is_native = |binary: &&Binary| {
            binary.elf.can_load(&loader.libc.library.elf)
                && Flavour::of(&binary.elf).is_none_or(|own| own == loader.libc.flavour)
        };
        let import = |session: &mut Self, owner, title, modules: Vec<&Binary>, others: &[Binary]| {
            let mut outcome = Outcome::new(owner, title, modules.len());
            for module in modules.into_iter().filter(is_native) {
                session.open(&loader, &mut started.clone(), module, &in_environment, true, &mut outcome);
            }
            for other in others.iter().filter(is_native) {
                if !session.loading.loaded.contains_key(&other.path) {
                    session.open(&loader, &mut started.clone(), other, &in_environment, false, &mut outcome);
                }
            }
            session.loading.outcomes.push(outcome);
        };
        if let Some(folder) = python.standard_library(rootfs).filter(|_| is_new_interpreter) {
            let title = format!("the standard library of {}", python.command.display());
            import(
                self,
                Owner::StandardLibrary,
                title,
                context.index().binaries_under(&folder.join("lib-dynload")).iter().collect(),
                &[],
            );
        }
        for (number, package) in
            context.packages().iter().enumerate().filter(|(_, package)| package.python() == Some(index))
        {
            import(self, Owner::Package(number), package.title(), package.entry_points(), &package.binaries);
        }
        for (variable, path) in context.environment().named_libraries().into_iter().filter(|_| index == 0) {
            let Some(elf) = rootfs.get(path).and_then(|inode| inode.elf()) else { continue };
            if !rootfs.canonical(path).is_some_and(|real| self.loading.loaded.contains_key(&real)) {
                import(
                    self,
                    Owner::Program,
                    format!("the library in {variable}"),
                    vec![&Binary { elf: elf.clone(), path: Path::new(path).into() }],
                    &[],
                );
            }
        }
    }

    fn open(
        &mut self,
        loader: &Loader,
        process: &mut Process,
        root: &Binary,
        preloadable: &dyn Fn(&str) -> Option<Binary>,
        is_entry: bool,
        outcome: &mut Outcome,
    ) {
        let first = process.objects.len();
        for failure in loader.open(process, root, preloadable).into_iter().filter(|_| is_entry) {
            let needed_by = process.objects[failure.needed_by].binary.path.clone();
            outcome.missing.push(Missing {
                entry_point: root.path.clone(),
                needed_by,
                name: failure.name,
                unusable: failure.unusable,
            });
        }
        for object in &process.objects[first..] {
            let binary = &object.binary;
            if is_entry {
                let real = self.context.rootfs.canonical(&binary.path).unwrap_or_default();
                self.loading.loaded.entry(real).or_insert_with(|| (binary.clone(), object.via));
                outcome.preloaded.extend(
                    binary
                        .path
                        .file_name()
                        .filter(|_| object.via == Via::Preloaded)
                        .map(|name| name.to_string_lossy().into_owned()),
                );
            }
            // musl ignores versions, and glibc only warns about a library that defines none.
            for (index, need) in
                binary.elf.version_needs.iter().enumerate().filter(|_| loader.libc.flavour == Flavour::Glibc)
            {
                let Some(provider) = process.by_name.get(&need.library).map(|&at| &process.objects[at].binary) else {
                    continue;
                };
                let defined = &provider.elf.version_definitions;
                let is_known =
                    |known: &Unmet| known.need == index && std::sync::Arc::ptr_eq(&known.needed_by.elf, &binary.elf);
                if !defined.is_empty() && !defined.contains(&need.version) && !outcome.unmet.iter().any(is_known) {
                    let is_certain = is_entry || outcome.entry_points == 0;
                    outcome.unmet.push(Unmet {
                        needed_by: binary.clone(),
                        need: index,
                        provider: provider.clone(),
                        is_certain,
                    });
                }
            }
        }
    }
}
