//! One process: the program that starts it, and the libraries that it opens.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::closure::{Closure, LoadedObject, MissingLibrary, Problems};
use super::host::is_supplied_by_host;
use super::libc::Libc;
use super::search::{Folder, Found, OwnPaths, Search, Via};
use super::symbols::{UndefinedSymbols, not_defined_by};
use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::analysis::index::{Binary, Index};
use crate::analysis::shell::value::SearchPath;
use crate::analysis::site_libraries::SiteSupply;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::Startup;
use crate::formats::elf::linkage::Import;
use crate::formats::libc::Flavour;
use crate::image::rootfs::tree::Id;

/// From this release on, glibc does not make the stack executable for a library that is opened later.
const GLIBC_THAT_REFUSES_STACKS: (u32, u32) = (2, 41);
/// In GLIBC_TUNABLES, it makes the stack executable from the start.
const STACK_TUNABLE: &str = "glibc.rtld.execstack=2";

/// The starts of the library names that musl provides itself, in its one file.
const PARTS_OF_MUSL: [&str; 7] = [
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libutil.",
    "libxnet.",
];

/// What happens when one file is started or opened.
#[derive(Default)]
pub struct Load {
    /// The file itself. `None` where it was asked for by a name that is not found.
    pub opened: Option<Binary>,
    /// What is wrong with the file's own needs.
    pub own: Problems,
    /// The libraries that it brings in, with what is wrong with theirs.
    pub closure: Rc<Closure>,
}

impl Load {
    /// Whether a library that was found is too old for it.
    pub fn lacks_a_version(&self) -> bool {
        !self.own.versions.is_empty() || !self.closure.problems.versions.is_empty()
    }

    /// Whether the start or the `dlopen` really fails.
    pub fn fails(&self) -> bool {
        self.own.are_fatal() || self.closure.problems.are_fatal()
    }

    fn has_every_library(&self) -> bool {
        self.own.has_every_library() && self.closure.problems.has_every_library()
    }
}

/// A closure depends only on the libraries that it begins with, and on the folders that they inherit.
#[derive(PartialEq, Eq, Hash)]
struct ClosureKey {
    /// The libraries, each with the folder that it was found in, which is its `$ORIGIN`.
    libraries: Vec<(String, Id, Option<Id>, Via)>,
    inherited: Vec<Id>,
}

/// A running program, or one that is about to start. Each library is opened as if it were the first.
pub struct Process<'a> {
    context: &'a Context<'a>,
    search: Search<'a>,
    /// What is loaded already: the loader and LD_PRELOAD, and then the program's libraries.
    loaded: Vec<Rc<Closure>>,
    /// The program's RPATH, which serves everything that is opened later.
    inherited: Vec<Folder>,
    /// Folders whose libraries count as loaded, if nothing else is found.
    preloadable: Vec<PathBuf>,
    /// Whether undefined symbols are reported.
    /// False if a part of the process is missing, since any symbol might come from there.
    judges_symbols: bool,
    /// Whether functions are bound as a file loads, as with RTLD_NOW.
    binds_now: bool,
    refuses_executable_stacks: bool,
    closures: RefCell<HashMap<ClosureKey, Rc<Closure>>>,
}

impl<'a> Process<'a> {
    /// Makes a process that holds only the loader and LD_PRELOAD.
    /// `program` may stand for any program that has the same loader, unless LD_LIBRARY_PATH uses `$ORIGIN`.
    fn new(
        context: &'a Context<'a>,
        libc: Libc,
        program: Option<&Binary>,
        library_path: &SearchPath,
    ) -> Self {
        let rootfs = context.rootfs;
        let mut first = Closure::default();
        let loader = program.and_then(|program| program.elf.interpreter.as_deref());
        let named = Environment::of(context).named_libraries();
        // A preloaded library's own needs are checked where its variable is checked.
        let preloads = named
            .iter()
            .filter(|(variable, _)| *variable == "LD_PRELOAD")
            .map(|(_, path)| *path);
        for path in loader.into_iter().chain(preloads) {
            if let Some(binary) = Binary::at(rootfs, Path::new(path)) {
                first.add(
                    path,
                    LoadedObject {
                        binary,
                        via: Via::Opened,
                    },
                );
            }
        }
        let mut preloadable = Vec::new();
        // An unknown part of LD_LIBRARY_PATH could be any folder.
        if !library_path.is_complete {
            preloadable.push("/".into());
        }
        let origin = program.map_or(Path::new("/"), |program| &program.path);
        Self {
            context,
            binds_now: libc.flavour == Flavour::Musl,
            refuses_executable_stacks: false,
            search: Search::new(rootfs, libc, &library_path.folders, origin),
            loaded: vec![Rc::new(first)],
            inherited: Vec::new(),
            preloadable,
            judges_symbols: program.is_some(),
            closures: RefCell::default(),
        }
    }

    /// Makes a process in which `open` starts a program, given by its canonical path.
    /// Returns `None` for a static program, or one that lacks its loader.
    pub fn before_start(
        context: &'a Context<'a>,
        program: &Binary,
        library_path: &SearchPath,
    ) -> Option<Self> {
        let libc = Libc::of_program(context.rootfs, &program.elf)?;
        Some(Self::new(context, libc, Some(program), library_path))
    }

    /// Makes a program's running process, which opens libraries as the program would, with RTLD_NOW. If there is no
    /// program, or it has no loader, the process uses the image's C library. Returns `None` if the image has none.
    pub fn running(context: &'a Context<'a>, program: Option<&Binary>) -> Option<Self> {
        Self::running_with(context, program, library_path_of(context, program))
    }

    /// Makes a running process as `running` does, for a program whose launcher sets LD_LIBRARY_PATH.
    pub fn running_with(
        context: &'a Context<'a>,
        program: Option<&Binary>,
        library_path: &SearchPath,
    ) -> Option<Self> {
        let mut process =
            match program.and_then(|program| Self::before_start(context, program, library_path)) {
                Some(process) => process,
                None => Self::new(context, image_libc(context)?.clone(), None, library_path),
            };
        if let Some(program) = program {
            process.start(program);
        }
        process.binds_now = true;
        process.refuses_executable_stacks = process.has_a_fixed_stack();
        Some(process)
    }

    /// Loads the program and its libraries, and keeps them in the process for whatever is opened later.
    fn start(&mut self, program: &Binary) {
        let load = self.open(program);
        self.judges_symbols &= !load.fails() && load.has_every_library();
        let mut itself = Closure::default();
        let object = LoadedObject {
            binary: program.clone(),
            via: Via::Opened,
        };
        itself.add("", object);
        self.loaded.extend([Rc::new(itself), load.closure]);
        self.inherited = self.search.own_paths(program, &[]).inherited;
        self.closures.take();
    }

    /// Whether the stack is not executable after the start, and cannot be made so.
    fn has_a_fixed_stack(&self) -> bool {
        let glibc = self.search.libc.glibc_version();
        let tunables = Environment::of(self.context).get("GLIBC_TUNABLES");
        glibc.is_some_and(|version| version.major_minor() >= GLIBC_THAT_REFUSES_STACKS)
            && !tunables.is_some_and(|list| list.contains(STACK_TUNABLE))
            && !self
                .already_loaded()
                .any(|binary| binary.elf.wants_executable_stack)
    }

    /// Makes the process open libraries with RTLD_LAZY. Under musl it has no effect.
    pub fn bind_lazily(&mut self) {
        self.binds_now = self.search.is_musl();
    }

    /// Lets libraries under these folders count as loaded if the search finds none.
    /// PyTorch and others load the libraries of sibling packages by hand, before their extensions ask for them.
    pub fn allow_preloading_from(&mut self, folders: &[PathBuf]) {
        self.preloadable.extend_from_slice(folders);
    }

    /// Whether a file is built for this process's processor and C library.
    /// Packages ship files for others beside their own.
    pub fn is_native(&self, binary: &Binary) -> bool {
        let libc = &self.search.libc;
        binary.elf.can_load(&libc.library.elf)
            && Flavour::of(&binary.elf).is_none_or(|own| own == libc.flavour)
    }

    /// Replays `dlopen` with a bare name or an absolute path, called from the code in `requester`.
    pub fn open_by_name(&self, name: &str, requester: &Binary) -> Load {
        let mut load = Load::default();
        let nothing = Closure::default();
        let paths = self.search.own_paths(requester, &self.inherited);
        match self.resolve(name, requester, &paths, &nothing, &mut load.own) {
            Some(object) => return self.open(&object.binary),
            None => load.opened = self.provider(name, &nothing).cloned(),
        }
        load
    }

    /// Loads a file and all that it needs.
    pub fn open(&self, binary: &Binary) -> Load {
        let paths = self.search.own_paths(binary, &self.inherited);
        let mut own = Problems::default();
        let mut direct = Closure::default();
        let mut key = ClosureKey {
            libraries: Vec::new(),
            inherited: paths.inherited.iter().map(|folder| folder.id).collect(),
        };
        for name in &binary.elf.needed {
            if let Some(object) = self.resolve(name, binary, &paths, &direct, &mut own) {
                let origin = object
                    .binary
                    .path
                    .parent()
                    .and_then(|folder| self.context.rootfs.find(folder));
                key.libraries
                    .push((name.clone(), object.binary.id, origin, object.via));
                direct.add(name, object);
            }
        }
        let closure = self
            .closures
            .borrow_mut()
            .entry(key)
            .or_insert_with(|| Rc::new(self.complete(direct, &paths)))
            .clone();
        self.check_versions(binary, &closure, &mut own);
        if self.refuses_executable_stacks && binary.elf.wants_executable_stack {
            own.executable_stacks.push(binary.clone());
        }
        let mut load = Load {
            opened: Some(binary.clone()),
            own,
            closure,
        };
        if self.judges_symbols && load.has_every_library() {
            load.own
                .symbols
                .extend(self.undefined_in(binary, &load.closure));
            // A library may call back into the file that brings it in.
            let unbound = load.closure.unbound.iter();
            load.own
                .symbols
                .extend(unbound.filter_map(|symbols| symbols.without(&binary.elf, self.binds_now)));
        }
        load
    }

    /// Adds what the libraries need in turn, breadth first.
    fn complete(&self, mut closure: Closure, first_paths: &OwnPaths) -> Closure {
        let mut problems = Problems::default();
        let first_inherited = Rc::new(first_paths.inherited.clone());
        let mut inherited = vec![first_inherited; closure.objects.len()];
        let mut next = 0;
        while let Some(binary) = closure
            .objects
            .get(next)
            .map(|object| object.binary.clone())
        {
            let paths = self.search.own_paths(&binary, &inherited[next]);
            let passed_on = Rc::new(paths.inherited.clone());
            for name in &binary.elf.needed {
                if let Some(object) = self.resolve(name, &binary, &paths, &closure, &mut problems) {
                    closure.add(name, object);
                    inherited.push(passed_on.clone());
                }
            }
            next += 1;
        }
        for object in &closure.objects {
            self.check_versions(&object.binary, &closure, &mut problems);
            if self.refuses_executable_stacks && object.binary.elf.wants_executable_stack {
                problems.executable_stacks.push(object.binary.clone());
            }
        }
        if self.judges_symbols && problems.has_every_library() {
            let objects = closure.objects.iter();
            closure.unbound = objects
                .filter_map(|object| self.undefined_in(&object.binary, &closure))
                .collect();
        }
        closure.problems = problems;
        closure
    }

    /// Searches for a needed library, and returns the object to add.
    /// Returns `None` if it is loaded already or is missing; a missing one is recorded in `problems`.
    fn resolve(
        &self,
        name: &str,
        requester: &Binary,
        paths: &OwnPaths,
        closure: &Closure,
        problems: &mut Problems,
    ) -> Option<LoadedObject> {
        let is_musl_itself =
            self.search.is_musl() && PARTS_OF_MUSL.iter().any(|part| name.starts_with(part));
        if is_musl_itself || self.provider(name, closure).is_some() {
            return None;
        }
        let unusable = match self.search.find(name, requester, paths) {
            Found::Library(binary, via) => return Some(LoadedObject { binary, via }),
            Found::NotALibrary(path) => Some(path),
            Found::Nothing => match self.preloadable(name, requester) {
                Some(binary) => {
                    return Some(LoadedObject {
                        binary,
                        via: Via::Preloaded,
                    });
                }
                None => None,
            },
        };
        problems.libraries.push(MissingLibrary {
            needed_by: requester.path.clone(),
            name: name.into(),
            unusable,
            is_from_host: is_supplied_by_host(self.context, name)
                || SiteSupply::of(self.context, name, &requester.elf).is_some(),
        });
        None
    }

    /// Finds a library with this SONAME in the preloadable folders.
    /// A library that was loaded by its path answers to its SONAME, whatever its file is called.
    fn preloadable(&self, name: &str, requester: &Binary) -> Option<Binary> {
        let is_usable = |binary: &&Binary| {
            binary.elf.can_load(&requester.elf) && !binary.path.iter().any(|part| part == "stubs")
        };
        let index = Index::of(self.context);
        self.preloadable.iter().find_map(|folder| {
            index
                .with_soname_under(name, folder)
                .iter()
                .find(is_usable)
                .cloned()
        })
    }

    fn already_loaded(&self) -> impl Iterator<Item = &Binary> {
        self.loaded.iter().flat_map(|earlier| earlier.binaries())
    }

    /// Returns the imports of one file that neither the process nor the closure defines, or `None` if there are none.
    fn undefined_in(&self, binary: &Binary, closure: &Closure) -> Option<UndefinedSymbols> {
        let needed = binary.elf.needed.iter();
        let libraries: Vec<&Binary> = needed
            .filter_map(|name| self.provider(name, closure))
            .collect();
        let positions = not_defined_by(self.context, binary, &libraries);
        UndefinedSymbols::among(binary, &positions, self.binds_now, |import| {
            let mut scope = self.already_loaded().chain(closure.binaries());
            // A program's copy of a variable does not stand in for the library's own.
            scope.any(|other| {
                !Arc::ptr_eq(&other.elf, &binary.elf) && other.elf.linkage.defines(import.hash)
            }) || self.may_be_preloaded(import, closure)
        })
    }

    /// Whether the symbol is defined by a file that a package could have loaded with RTLD_GLOBAL.
    /// A second copy of a library that is in the process does not count.
    fn may_be_preloaded(&self, import: &Import, closure: &Closure) -> bool {
        let index = Index::of(self.context);
        let candidates = self
            .preloadable
            .iter()
            .flat_map(|folder| index.binaries_under(folder));
        let mut defining = candidates.filter(|other| other.elf.linkage.defines(import.hash));
        defining.any(|other| {
            let soname = other.elf.soname.as_ref();
            soname.is_none_or(|name| self.provider(name, closure).is_none())
        })
    }

    /// Returns the library that answers to this name, in the process or else in the closure.
    fn provider<'c>(&'c self, name: &str, closure: &'c Closure) -> Option<&'c Binary> {
        self.loaded
            .iter()
            .find_map(|earlier| earlier.get(name))
            .or_else(|| closure.get(name))
    }

    fn check_versions(&self, binary: &Binary, closure: &Closure, problems: &mut Problems) {
        // musl ignores versions.
        if !self.search.is_musl() {
            problems.check_versions(binary, |name| self.provider(name, closure));
        }
    }
}

/// Returns a program's LD_LIBRARY_PATH: what the job sets where it starts the program, or else what the
/// entrypoint leaves.
pub fn library_path_of<'c>(context: &'c Context, program: Option<&Binary>) -> &'c SearchPath {
    let startup = Startup::of(context);
    let id = program.map(|program| program.id);
    let mut of_the_job = startup.invocations.iter().filter(|start| start.is_job);
    match of_the_job.rfind(|start| context.rootfs.find(&start.program) == id) {
        Some(start) => &start.library_path,
        None => &startup.library_path,
    }
}

/// Describes the start of a program for which no C library is found.
/// Unless the program is static, its loader or `libc.so.6` is missing.
pub fn without_libc(context: &Context, program: &Binary) -> Load {
    let mut load = Load {
        opened: Some(program.clone()),
        ..Load::default()
    };
    if let Some(loader) = &program.elf.interpreter {
        let name = if context.rootfs.exists(loader) {
            "libc.so.6"
        } else {
            loader
        };
        load.own
            .libraries
            .push(MissingLibrary::new(name, &program.path));
    }
    load
}
