//! Where the dynamic loader looks for a library, in glibc's order and in musl's.

use std::path::{Path, PathBuf};

use super::cache::LoaderCache;
use super::libc::Libc;
use crate::analysis::index::Binary;
use crate::formats::elf::file::Elf;
use crate::formats::libc::Flavour;
use crate::image::rootfs::tree::{Id, Rootfs};

/// Every CPU of a present-day cluster has these levels.
const HWCAPS: [&str; 2] = ["glibc-hwcaps/x86-64-v3", "glibc-hwcaps/x86-64-v2"];

/// How a library came into a process, which decides whether a host's library would come before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Via {
    /// By its path.
    Opened,
    Rpath,
    LibraryPath,
    Runpath,
    Cache,
    DefaultFolder,
    /// Not found by the search, but present where a package could have loaded it beforehand.
    Preloaded,
}

/// A folder of a search path that exists.
#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    pub id: Id,
}

/// The result of one search. The first match is final, even if it is no library or lacks a version.
pub enum Found {
    Library(Binary, Via),
    NotALibrary(PathBuf),
    Nothing,
}

/// The folders that depend on which file is asking.
#[derive(Clone, Default)]
pub struct OwnPaths {
    /// The file's RPATH, then that of each file on the way to it. The libraries that it loads inherit these.
    pub inherited: Vec<Folder>,
    pub runpath: Vec<Folder>,
}

/// The part of the search that is the same for every file in one process.
pub struct Search<'a> {
    rootfs: &'a Rootfs,
    cache: Option<&'a LoaderCache>,
    pub libc: Libc,
    library_path: Vec<Folder>,
    default_folders: Vec<Folder>,
}

impl<'a> Search<'a> {
    /// Prepares the search for one process. `$ORIGIN` in `library_path` means the folder of `program`.
    pub fn new(rootfs: &'a Rootfs, libc: Libc, library_path: &str, program: &Path) -> Self {
        let mut search = Self {
            rootfs,
            cache: LoaderCache::of(rootfs),
            libc,
            library_path: Vec::new(),
            default_folders: Vec::new(),
        };
        search.library_path = search.folders(&library_path.replace(';', ":"), program);
        search.default_folders = search
            .libc
            .default_folders
            .iter()
            .filter_map(|path| search.folder(path.clone()))
            .collect();
        search
    }

    pub fn is_musl(&self) -> bool {
        self.libc.flavour == Flavour::Musl
    }

    /// Expands a file's RPATH or RUNPATH, and appends the `inherited` folders of the file that loads it.
    pub fn own_paths(&self, binary: &Binary, inherited: &[Folder]) -> OwnPaths {
        let folders =
            |list: &Option<String>| self.folders(list.as_deref().unwrap_or_default(), &binary.path);
        let mut paths = OwnPaths::default();
        match (&binary.elf.runpath, self.is_musl()) {
            (None, _) => paths.inherited = folders(&binary.elf.rpath),
            (Some(_), true) => paths.inherited = folders(&binary.elf.runpath),
            (Some(_), false) => paths.runpath = folders(&binary.elf.runpath),
        }
        for folder in inherited {
            if paths.inherited.iter().all(|known| known.id != folder.id) {
                paths.inherited.push(folder.clone());
            }
        }
        paths
    }

    /// Searches for a library in the loader's order. A name with a slash is opened as a path.
    pub fn find(&self, name: &str, requester: &Binary, own: &OwnPaths) -> Found {
        let elf = &requester.elf;
        if name.contains('/') {
            let found = self
                .expand(name, &requester.path)
                .and_then(|path| self.try_file(path, elf, Via::Opened));
            return found.unwrap_or(Found::Nothing);
        }
        let in_folders = |folders: &[Folder], via| {
            folders
                .iter()
                .find_map(|folder| self.in_folder(folder, name, elf, via))
        };
        let found = if self.is_musl() {
            in_folders(&self.library_path, Via::LibraryPath)
                .or_else(|| in_folders(&own.inherited, Via::Runpath))
        } else {
            // A RUNPATH switches off every RPATH for the file that has it.
            let rpath: &[Folder] = if elf.runpath.is_none() {
                &own.inherited
            } else {
                &[]
            };
            in_folders(rpath, Via::Rpath)
                .or_else(|| in_folders(&self.library_path, Via::LibraryPath))
                .or_else(|| in_folders(&own.runpath, Via::Runpath))
                .or_else(|| self.in_cache(name, elf))
        };
        found
            .or_else(|| in_folders(&self.default_folders, Via::DefaultFolder))
            .unwrap_or(Found::Nothing)
    }

    fn in_cache(&self, name: &str, requester: &Elf) -> Option<Found> {
        self.cache?
            .paths_of(name)
            .iter()
            .find_map(|path| self.try_file(path.into(), requester, Via::Cache))
    }

    /// Looks for a library in one folder, and in its `glibc-hwcaps` subfolders first.
    fn in_folder(&self, folder: &Folder, name: &str, requester: &Elf, via: Via) -> Option<Found> {
        if self
            .rootfs
            .child(folder.id, "glibc-hwcaps".as_ref())
            .is_some()
        {
            let tuned = HWCAPS.iter().find_map(|level| {
                self.try_file(folder.path.join(level).join(name), requester, via)
            });
            if tuned.is_some() {
                return tuned;
            }
        }
        self.rootfs.child(folder.id, name.as_ref())?;
        self.try_file(folder.path.join(name), requester, via)
    }

    /// Tries one candidate path.
    /// Returns `None` if the search must go on: there is no such file, or it is for another processor.
    fn try_file(&self, path: PathBuf, requester: &Elf, via: Via) -> Option<Found> {
        if !self.rootfs.is_file(&path) {
            return None;
        }
        match Binary::at(self.rootfs, &path) {
            Some(binary) => binary
                .elf
                .can_load(requester)
                .then_some(Found::Library(binary, via)),
            None => Some(Found::NotALibrary(path)),
        }
    }

    /// Expands a colon-separated search path of the file `owner`, and keeps the folders that exist.
    fn folders(&self, list: &str, owner: &Path) -> Vec<Folder> {
        list.split(':')
            .filter_map(|element| self.folder(self.expand(element, owner)?))
            .collect()
    }

    fn folder(&self, path: PathBuf) -> Option<Folder> {
        Some(Folder {
            id: self.rootfs.find(&path)?,
            path,
        })
    }

    /// Replaces `$ORIGIN` and `$LIB` in one element of a search path.
    /// Returns `None` for a relative path, which would be looked up on the host.
    fn expand(&self, element: &str, owner: &Path) -> Option<PathBuf> {
        let mut expanded = element.to_owned();
        if element.contains('$') {
            let origin = owner.parent()?.to_string_lossy();
            let lib = self
                .libc
                .default_folders
                .first()
                .map_or("lib".into(), |folder| folder.to_string_lossy());
            for (token, value) in [("ORIGIN", &*origin), ("LIB", lib.trim_start_matches('/'))] {
                expanded = expanded
                    .replace(&format!("${{{token}}}"), value)
                    .replace(&format!("${token}"), value);
            }
        }
        expanded.starts_with('/').then(|| expanded.into())
    }
}
