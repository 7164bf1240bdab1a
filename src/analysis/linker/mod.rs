//! The dynamic loader, replayed on the tree. It knows nothing of Python or any other language: it starts programs,
//! and opens libraries in them.

pub mod cache;
mod closure;
pub mod host;
pub mod libc;
mod search;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::context::Context;
use super::image_libc::image_libc;
use super::index::{Binary, Index};
use super::startup::environment::Environment;
use super::startup::trace::Startup;
use crate::analysis::site_libraries::SiteSupply;
use crate::image::rootfs::tree::Id;
use host::is_supplied_by_host;
use libc::{Flavour, Libc};
use search::{Folder, Found, OwnPaths, Search};

pub use closure::{Closure, LoadedObject, MissingLibrary, MissingVersion, Problems};
pub use search::Via;

/// musl is all of these in one file.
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
    /// The file itself. Nothing where it was asked for by a name that is not found.
    pub opened: Option<Binary>,
    /// What is wrong with the file's own needs.
    pub own: Problems,
    /// The libraries that it brings in, with what is wrong with theirs.
    pub closure: Rc<Closure>,
}

impl Load {
    /// Whether the start or the `dlopen` really fails.
    pub fn fails(&self) -> bool {
        self.own.are_fatal() || self.closure.problems.are_fatal()
    }
}

/// A closure depends only on the libraries that it begins with, and on the folders that they inherit.
#[derive(PartialEq, Eq, Hash)]
struct ClosureKey {
    /// Each with the folder that it was found in, which is its `$ORIGIN`.
    libraries: Vec<(String, Id, Option<Id>, Via)>,
    inherited: Vec<Id>,
}

/// A running program, or one that is about to start. Each library is opened as if it were the first.
pub struct Process<'a> {
    context: &'a Context<'a>,
    search: Search<'a>,
    /// What was there first: the loader and LD_PRELOAD, and then the program's libraries.
    loaded: Vec<Rc<Closure>>,
    /// The program's RPATH, which serves everything that is opened later.
    inherited: Vec<Folder>,
    /// Folders whose libraries count as loaded, if nothing else is found.
    preloadable: Vec<PathBuf>,
    closures: RefCell<HashMap<ClosureKey, Rc<Closure>>>,
}

impl<'a> Process<'a> {
    /// A process with nothing in it yet but the loader and LD_PRELOAD. `program` may stand for any program that has
    /// the same loader, unless LD_LIBRARY_PATH uses `$ORIGIN`.
    fn new(
        context: &'a Context<'a>,
        libc: Libc,
        program: Option<&Binary>,
        library_path: &str,
    ) -> Self {
        let rootfs = context.rootfs;
        let mut first = Closure::default();
        let loader = program.and_then(|program| program.elf.interpreter.as_deref());
        let named = Environment::of(context).named_libraries();
        // What a preloaded library needs itself is judged with the variable.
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
        let origin = program.map_or(Path::new("/"), |program| &program.path);
        Self {
            context,
            search: Search::new(rootfs, libc, library_path, origin),
            loaded: vec![Rc::new(first)],
            inherited: Vec::new(),
            preloadable: Vec::new(),
            closures: RefCell::default(),
        }
    }

    /// Starts a program, given by its canonical path. A static one, or one that lacks its loader, gives no process.
    pub fn start(
        context: &'a Context<'a>,
        program: &Binary,
        library_path: &str,
    ) -> (Option<Self>, Load) {
        let Some(libc) = Libc::of_program(context.rootfs, &program.elf) else {
            return (None, without_libc(context, program));
        };
        let mut process = Self::new(context, libc, Some(program), library_path);
        let load = process.open(program);
        process.loaded.push(load.closure.clone());
        process.inherited = process.search.own_paths(program, &[]).inherited;
        process.closures.take();
        (Some(process), load)
    }

    /// A program's process once it runs, in which libraries are opened as it would open them. Without a program
    /// that has one, it is a process with only the image's C library.
    pub fn running(context: &'a Context<'a>, program: Option<&Binary>) -> Option<Self> {
        let library_path = library_path_of(context, program);
        if let Some(program) = program
            && let (Some(process), _) = Self::start(context, program, library_path)
        {
            return Some(process);
        }
        Some(Self::new(
            context,
            image_libc(context)?.clone(),
            None,
            library_path,
        ))
    }

    /// PyTorch and others load the libraries of sibling packages by hand, before their extensions ask for them.
    pub fn allow_preloading_from(&mut self, folders: &[PathBuf]) {
        self.preloadable = folders.to_vec();
    }

    /// False for a file that is built for another processor or C library. Packages ship such files beside their own.
    pub fn is_native(&self, binary: &Binary) -> bool {
        let libc = &self.search.libc;
        binary.elf.can_load(&libc.library.elf)
            && Flavour::of(&binary.elf).is_none_or(|own| own == libc.flavour)
    }

    /// `dlopen` with a bare name or an absolute path, called from the code in `requester`.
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
        Load {
            opened: Some(binary.clone()),
            own,
            closure,
        }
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
        }
        closure.problems = problems;
        closure
    }

    /// The library to add for a needed name. Nothing where it is loaded already, or missing.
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

/// What the job sets for this program where it starts it, and else what the entrypoint leaves.
pub fn library_path_of<'c>(context: &'c Context, program: Option<&Binary>) -> &'c str {
    let startup = Startup::of(context);
    let id = program.map(|program| program.id);
    let mut of_the_job = startup.invocations.iter().filter(|start| start.is_job);
    match of_the_job.rfind(|start| context.rootfs.find(&start.program) == id) {
        Some(start) => &start.library_path,
        None => &startup.library_path,
    }
}

/// The start of a program for which no C library is found.
fn without_libc(context: &Context, program: &Binary) -> Load {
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
