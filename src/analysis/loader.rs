//! The dynamic loader's search, replayed on the tree in the order of glibc's and musl's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Context;
use super::index::Binary;
use super::libc::{Flavour, Libc};
use crate::facts::Facts;
use crate::rootfs::{Id, Rootfs};

/// musl is all of these in one file.
const PARTS_OF_MUSL: [&str; 7] = ["libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil.", "libxnet."];
/// Every CPU of a present-day cluster has these levels.
const HWCAPS: [&str; 2] = ["glibc-hwcaps/x86-64-v3", "glibc-hwcaps/x86-64-v2"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Opened,
    Rpath,
    LibraryPath,
    Runpath,
    Cache,
    DefaultFolder,
    /// Not found by the search, but present where the package could have loaded it beforehand.
    Preloaded,
}

#[derive(Clone)]
pub struct Object {
    pub binary: Binary,
    pub via: Via,
    loaded_by: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Process {
    pub objects: Vec<Object>,
    /// The executable among the objects.
    program: Option<usize>,
    pub by_name: HashMap<String, usize>,
}

/// A needed library that could not be loaded.
pub struct NotLoaded {
    pub needed_by: usize,
    pub name: String,
    /// The file that was found, where it is not a library.
    pub unusable: Option<PathBuf>,
}

pub struct Loader<'a> {
    rootfs: &'a Rootfs,
    pub libc: Libc,
    library_path: Vec<String>,
    cache: HashMap<&'a str, Vec<&'a str>>,
    folders: RefCell<HashMap<PathBuf, Option<Id>>>,
}

impl<'a> Loader<'a> {
    pub fn new(context: &Context<'a>, libc: Libc) -> Self {
        let mut cache: HashMap<&str, Vec<&str>> = HashMap::new();
        if let Some(Facts::LoaderCache(entries)) =
            context.rootfs.get("/etc/ld.so.cache").and_then(|inode| inode.facts())
        {
            entries.iter().for_each(|entry| cache.entry(&entry.name).or_default().push(&entry.path));
        }
        let library_path = context.startup().library_path.split([':', ';']).map(str::to_owned).collect();
        Self { rootfs: context.rootfs, libc, library_path, cache, folders: RefCell::default() }
    }

    pub fn preload<'p>(&self, process: &mut Process, paths: impl Iterator<Item = &'p str>) {
        for (path, elf) in paths.filter_map(|path| Some((path, self.rootfs.get(path)?.elf()?.clone()))) {
            process.add(Object { binary: Binary { path: path.into(), elf }, via: Via::Opened, loaded_by: None });
        }
    }

    /// Adds `root` and all that it needs, breadth first. `preloadable` has the last word on a name.
    pub fn open(
        &self,
        process: &mut Process,
        root: &Binary,
        preloadable: &dyn Fn(&str) -> Option<Binary>,
    ) -> Vec<NotLoaded> {
        let (mut next, mut failures) = (process.objects.len(), Vec::new());
        process.program = process.program.or(root.elf.interpreter.as_ref().map(|_| next));
        process.add(Object { binary: root.clone(), via: Via::Opened, loaded_by: None });
        while let Some(elf) = process.objects.get(next).map(|object| object.binary.elf.clone()) {
            for name in &elf.needed {
                let is_musl_itself =
                    self.libc.flavour == Flavour::Musl && PARTS_OF_MUSL.iter().any(|part| name.starts_with(part));
                if is_musl_itself || process.by_name.contains_key(name) {
                    continue;
                }
                match self
                    .search(process, next, name)
                    .or_else(|| preloadable(name).map(|binary| (Ok(binary), Via::Preloaded)))
                {
                    Some((Ok(binary), via)) => {
                        process.by_name.insert(name.clone(), process.objects.len());
                        process.add(Object { binary, via, loaded_by: Some(next) });
                    }
                    found => failures.push(NotLoaded {
                        needed_by: next,
                        name: name.clone(),
                        unusable: found.and_then(|(file, _)| file.err()),
                    }),
                }
            }
            next += 1;
        }
        failures
    }

    /// The first match is final, even if it is no library or lacks a version.
    fn search(&self, process: &Process, requester: usize, name: &str) -> Option<(Result<Binary, PathBuf>, Via)> {
        let (object, program) = (&process.objects[requester], process.program.map(|index| &process.objects[index]));
        let try_file = |path: PathBuf| {
            let inode = self.rootfs.get(&path).filter(|inode| inode.file_size().is_some())?;
            match inode.elf() {
                Some(elf) => elf.can_load(&object.binary.elf).then(|| Ok(Binary { path, elf: elf.clone() })),
                None => Some(Err(path)),
            }
        };
        if name.contains('/') {
            return try_file(self.expand(name, object)?).map(|found| (found, Via::Opened));
        }
        let in_folder = |folder: PathBuf| {
            let id = *self
                .folders
                .borrow_mut()
                .entry(folder.clone())
                .or_insert_with(|| self.rootfs.find(&folder))
                .as_ref()?;
            let has_hwcaps = self.rootfs.child(id, "glibc-hwcaps".as_ref()).is_some();
            let tuned = HWCAPS.iter().filter(|_| has_hwcaps).find_map(|level| try_file(folder.join(level).join(name)));
            tuned.or_else(|| self.rootfs.child(id, name.as_ref()).and_then(|_| try_file(folder.join(name))))
        };
        let in_list = |list: Option<&String>, owner: &Object| {
            list?.split(':').filter_map(|folder| self.expand(folder, owner)).find_map(in_folder)
        };
        let loaders = || {
            std::iter::successors(Some(object), |object| object.loaded_by.map(|index| &process.objects[index]))
                .chain(program)
        };
        let library_path = || {
            Some((
                self.library_path
                    .iter()
                    .filter_map(|folder| self.expand(folder, program.unwrap_or(object)))
                    .find_map(in_folder)?,
                Via::LibraryPath,
            ))
        };
        let defaults = || Some((self.libc.default_folders.iter().cloned().find_map(in_folder)?, Via::DefaultFolder));
        if self.libc.flavour == Flavour::Musl {
            let own =
                |owner: &Object| in_list(owner.binary.elf.runpath.as_ref().or(owner.binary.elf.rpath.as_ref()), owner);
            return library_path().or_else(|| Some((loaders().find_map(own)?, Via::Runpath))).or_else(defaults);
        }
        // RUNPATH switches off a file's own RPATH, and on the requester everyone's.
        let has_no_runpath = |owner: &&Object| owner.binary.elf.runpath.is_none();
        let rpath = loaders()
            .filter(|_| has_no_runpath(&object))
            .filter(has_no_runpath)
            .find_map(|owner| in_list(owner.binary.elf.rpath.as_ref(), owner));
        (rpath.map(|found| (found, Via::Rpath)))
            .or_else(library_path)
            .or_else(|| Some((in_list(object.binary.elf.runpath.as_ref(), object)?, Via::Runpath)))
            .or_else(|| Some((self.cache.get(name)?.iter().find_map(|path| try_file(path.into()))?, Via::Cache)))
            .or_else(defaults)
    }

    /// Nothing for a relative folder: it would be looked up on the host.
    fn expand(&self, folder: &str, owner: &Object) -> Option<PathBuf> {
        let mut expanded = folder.to_owned();
        if folder.contains('$') {
            let lib = self.libc.default_folders.first().map_or("lib".into(), |folder| folder.to_string_lossy());
            for (token, value) in
                [("ORIGIN", &*owner.binary.path.parent()?.to_string_lossy()), ("LIB", lib.trim_start_matches('/'))]
            {
                expanded = expanded.replace(&format!("${{{token}}}"), value).replace(&format!("${token}"), value);
            }
        }
        Path::new(&expanded).is_absolute().then(|| expanded.into())
    }
}

impl Process {
    fn add(&mut self, object: Object) {
        if let Some(soname) = &object.binary.elf.soname {
            self.by_name.entry(soname.clone()).or_insert(self.objects.len());
        }
        self.objects.push(object);
    }
}
