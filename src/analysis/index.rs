//! One walk of the tree that collects what several rules look for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::access::mode;
use super::context::Context;
use super::secrets::credential::Credential;
use crate::common::table::table;
use crate::formats::elf::file::Elf;
use crate::image::rootfs::tree::{Id, Rootfs};
use crate::input::inspect::facts::{Facts, Unreadable};
use crate::input::inspect::wheel::Wheel;

/// An ELF file under one of its names.
#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    /// Its inode, or for a wheel's member the wheel's.
    pub id: Id,
    pub elf: Arc<Elf>,
}

impl Binary {
    /// Returns the ELF file at a path, with links followed, or `None` if the path does not lead to one.
    pub fn at(rootfs: &Rootfs, path: &Path) -> Option<Self> {
        let id = rootfs.find(path)?;
        Some(Self {
            path: path.into(),
            id,
            elf: rootfs[id].facts()?.shared()?,
        })
    }
}

/// The files that rules look for, so that none has to walk the tree itself.
///
/// Every list is in the order of the walk, which is the order of `Path`.
#[derive(Default)]
pub struct Index {
    pub binaries: Vec<Binary>,
    /// Files and links whose name is a library's, by that name.
    pub libraries: BTreeMap<String, Vec<PathBuf>>,
    by_soname: HashMap<String, Vec<Binary>>,
    /// Folders of installed Python packages.
    pub sites: BTreeSet<PathBuf>,
    /// Files and links in a `bin` folder whose name is a Python's.
    pub interpreters: Vec<PathBuf>,
    /// The folders that have a `conda-meta`.
    pub conda_prefixes: Vec<PathBuf>,
    /// The `.pm` files.
    pub perl_modules: Vec<PathBuf>,
    /// The folder of each installed R package.
    pub r_packages: Vec<PathBuf>,
    /// The `.ctf` files, in which MATLAB's compiler packs a program's code.
    pub matlab_archives: Vec<PathBuf>,
    /// Wheels, credentials and files that could not be analysed.
    pub notable: Vec<(PathBuf, Id)>,
    pub setuid_or_setgid: Vec<(PathBuf, Id)>,
    /// What an ordinary user may not read, enter or run.
    pub closed: Vec<(PathBuf, Id)>,
}

impl Index {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::build)
    }

    fn build(context: &Context) -> Self {
        let rootfs = context.rootfs;
        let mut index = Self::default();
        rootfs.walk_all(|path, id| {
            index.add_by_content(rootfs, path, id);
            index.add_by_name(rootfs, path, id);
            index.add_by_mode(rootfs, path, id);
        });
        index
    }

    fn add_by_content(&mut self, rootfs: &Rootfs, path: &Path, id: Id) {
        let inode = &rootfs[id];
        if let Some(elf) = inode.facts().and_then(Facts::shared) {
            let path = path.into();
            self.add_binary(Binary { path, id, elf });
        }
        let is_wheel_in_use = inode.has::<Wheel>() && !is_in_a_cache(rootfs, path);
        if is_wheel_in_use || inode.has::<Unreadable>() || inode.has::<Credential>() {
            self.notable.push((path.into(), id));
        }
    }

    fn add_binary(&mut self, binary: Binary) {
        if let Some(soname) = &binary.elf.soname {
            let copies = self.by_soname.entry(soname.clone()).or_default();
            copies.push(binary.clone());
        }
        self.binaries.push(binary);
    }

    fn add_by_name(&mut self, rootfs: &Rootfs, path: &Path, id: Id) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if rootfs[id].is_directory() {
            if let Some(site) = site_shown_by(path, &name)
                && !is_vendored(site)
                && !is_in_a_cache(rootfs, path)
            {
                self.sites.insert(site.into());
            }
            if name == "conda-meta" {
                self.conda_prefixes
                    .extend(path.parent().map(Path::to_owned));
            }
        } else if is_library_name(&name) && !is_in_a_cache(rootfs, path) {
            let copies = self.libraries.entry(name.into_owned()).or_default();
            copies.push(path.into());
        } else if is_interpreter_name(&name) && is_in_bin(path) && !is_in_a_cache(rootfs, path) {
            self.interpreters.push(path.into());
        } else if name.ends_with(".pm") {
            self.perl_modules.push(path.into());
        } else if name.ends_with(".ctf") {
            self.matlab_archives.push(path.into());
        } else if name == "package.rds"
            && path.ends_with("Meta/package.rds")
            && !is_in_a_cache(rootfs, path)
        {
            self.r_packages
                .extend(path.ancestors().nth(2).map(Path::to_owned));
        }
    }

    fn add_by_mode(&mut self, rootfs: &Rootfs, path: &Path, id: Id) {
        let inode = &rootfs[id];
        if inode.file_size().is_some() && inode.meta.mode & mode::SETUID_OR_SETGID != 0 {
            self.setuid_or_setgid.push((path.into(), id));
        }
        if inode.missing_access() != 0 {
            self.closed.push((path.into(), id));
        }
    }

    pub fn has_r_package(&self, name: &str) -> bool {
        self.r_packages.iter().any(|folder| folder.ends_with(name))
    }

    pub fn binaries_under(&self, folder: &Path) -> &[Binary] {
        under(&self.binaries, |binary| &binary.path, folder)
    }

    pub fn with_soname_under(&self, soname: &str, folder: &Path) -> &[Binary] {
        match self.by_soname.get(soname) {
            Some(copies) => under(copies, |binary| &binary.path, folder),
            None => &[],
        }
    }

    /// Returns the closed paths at or below a folder. The folder itself comes first, if it is closed.
    pub fn closed_under(&self, folder: &Path) -> &[(PathBuf, Id)] {
        under(&self.closed, |(path, _)| path, folder)
    }

    /// Returns every file or link that has this library's name.
    pub fn copies_of(&self, library: &str) -> &[PathBuf] {
        self.libraries.get(library).map_or(&[], Vec::as_slice)
    }
}

/// Returns the items at or below a folder. In a list that is sorted by path, they are adjacent.
fn under<'a, T>(sorted: &'a [T], path_of: impl Fn(&T) -> &PathBuf, folder: &Path) -> &'a [T] {
    let start = sorted.partition_point(|item| path_of(item).as_path() < folder);
    let length = sorted[start..].partition_point(|item| path_of(item).starts_with(folder));
    &sorted[start..start + length]
}

/// Returns the folder of installed packages that a folder reveals: a `site-packages` or `dist-packages` itself, or the
/// parent of a `.dist-info`.
fn site_shown_by<'a>(folder: &'a Path, name: &str) -> Option<&'a Path> {
    match name {
        "site-packages" | "dist-packages" => Some(folder),
        _ if name.ends_with(".dist-info") => folder.parent(),
        _ => None,
    }
}

/// Whether a folder of packages lies inside another. Packages vendor others, with their metadata.
fn is_vendored(site: &Path) -> bool {
    let mut above = site.ancestors().skip(1);
    above.any(|folder| folder.to_string_lossy().ends_with("-packages"))
}

/// Whether the name is a shared library's, such as `libm.so.6`, or a loader's, such as `ld-linux-x86-64.so.2`.
fn is_library_name(name: &str) -> bool {
    name.starts_with('l') && name.contains(".so")
}

/// Whether the name is a Python's, such as `python`, `python3.12` or the free-threaded `python3.13t`.
pub fn is_interpreter_name(name: &str) -> bool {
    let Some(suffix) = name.strip_prefix("python") else {
        return false;
    };
    let version = suffix.trim_end_matches('t');
    version
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn is_in_bin(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with("bin"))
}

#[derive(Deserialize)]
struct CacheTable {
    cache: Vec<CacheKind>,
}

/// Where a package manager keeps unpacked copies that nothing imports.
#[derive(Deserialize)]
struct CacheKind {
    part: String,
}

static CACHES: LazyLock<CacheTable> = table!("package_caches.toml");

/// Whether a path is in one of the unpacked copies that a package manager keeps, and that nothing runs.
pub fn is_in_a_cache(rootfs: &Rootfs, path: &Path) -> bool {
    let text = path.to_string_lossy();
    CACHES.cache.iter().any(|cache| text.contains(&cache.part))
        || path
            .ancestors()
            .any(|folder| is_conda_cache(rootfs, folder))
}

pub fn is_conda_cache(rootfs: &Rootfs, folder: &Path) -> bool {
    if !folder.ends_with("pkgs") {
        return false;
    }
    rootfs.exists(folder.join("urls.txt"))
        || rootfs.exists(folder.join("urls"))
        || rootfs.exists(folder.with_file_name("conda-meta"))
}
