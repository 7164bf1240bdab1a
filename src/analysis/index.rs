//! One walk of the tree that collects what several rules look for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::Context;
use super::secrets::credential::Credential;
use crate::formats::elf::file::Elf;
use crate::image::rootfs::tree::{Id, Rootfs};
use crate::input::inspect::facts::{Facts, Unreadable};
use crate::input::inspect::wheel::Wheel;

/// Package managers keep unpacked copies here that nothing imports.
const CACHES: [&str; 4] = [
    "/.cache/uv/",
    "/.cache/pip/",
    "/.cache/bazel/",
    "/.cache/rattler/",
];

/// An ELF file under one of its names.
#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    /// Its inode, or for a wheel's member the wheel's.
    pub id: Id,
    pub elf: Arc<Elf>,
}

impl Binary {
    pub fn at(rootfs: &Rootfs, path: &Path) -> Option<Self> {
        let id = rootfs.find(path)?;
        Some(Self {
            path: path.into(),
            id,
            elf: rootfs[id].facts()?.shared()?,
        })
    }
}

/// Every list is in the order of the walk, which is the order of `Path`.
#[derive(Default)]
pub struct Index {
    pub binaries: Vec<Binary>,
    /// Files and links whose name is a library's, by that name.
    pub libraries: BTreeMap<String, Vec<PathBuf>>,
    by_soname: HashMap<String, Vec<Binary>>,
    /// Folders of installed Python packages.
    pub sites: BTreeSet<PathBuf>,
    pub interpreters: Vec<PathBuf>,
    /// Wheels, credentials and files that could not be analysed.
    pub notable: Vec<(PathBuf, Id)>,
    /// Setuid and setgid files.
    pub privileged: Vec<(PathBuf, Id)>,
    /// What an ordinary user may not read, enter or run.
    pub private: Vec<(PathBuf, Id)>,
}

fn is_in_a_cache(rootfs: &Rootfs, path: &Path) -> bool {
    let is_condas = |folder: &Path| {
        folder.ends_with("pkgs")
            && (rootfs.exists(folder.join("urls.txt"))
                || rootfs.exists(folder.join("urls"))
                || rootfs.exists(folder.with_file_name("conda-meta")))
    };
    CACHES
        .iter()
        .any(|cache| path.to_string_lossy().contains(cache))
        || path.ancestors().any(is_condas)
}

impl Index {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::build)
    }

    fn build(context: &Context) -> Self {
        let rootfs = context.rootfs;
        let mut index = Self::default();
        rootfs.walk_all(|path, id| {
            let (inode, name) = (
                &rootfs[id],
                path.file_name().unwrap_or_default().to_string_lossy(),
            );
            let in_use = || !is_in_a_cache(rootfs, path);
            if let Some(elf) = inode.facts().and_then(Facts::shared) {
                index.add_binary(Binary {
                    path: path.into(),
                    id,
                    elf,
                });
            }
            if (inode.has::<Wheel>() && in_use())
                || inode.has::<Unreadable>()
                || inode.has::<Credential>()
            {
                index.notable.push((path.into(), id));
            }
            if inode.is_directory() {
                let site = if name.ends_with(".dist-info") {
                    path.parent()
                } else {
                    name.ends_with("-packages").then_some(path)
                };
                // Packages vendor others, with their metadata.
                let is_outermost = |site: &&Path| {
                    !site
                        .ancestors()
                        .skip(1)
                        .any(|above| above.to_string_lossy().ends_with("-packages"))
                };
                let is_named_site = name.ends_with(".dist-info")
                    || matches!(&*name, "site-packages" | "dist-packages");
                index.sites.extend(
                    site.filter(|site| is_named_site && is_outermost(site) && in_use())
                        .map(Path::to_owned),
                );
            } else if name.contains(".so") && name.starts_with("l") && in_use() {
                index
                    .libraries
                    .entry(name.into_owned())
                    .or_default()
                    .push(path.into());
            } else if is_interpreter_name(&name)
                && path.parent().is_some_and(|folder| folder.ends_with("bin"))
                && in_use()
            {
                index.interpreters.push(path.into());
            }
            if inode.file_size().is_some() && inode.meta.mode & 0o6000 != 0 {
                index.privileged.push((path.into(), id));
            }
            if inode.missing_access() != 0 {
                index.private.push((path.into(), id));
            }
        });
        index
    }

    pub fn binaries_under(&self, folder: &Path) -> &[Binary] {
        under(&self.binaries, |binary| &binary.path, folder)
    }

    fn add_binary(&mut self, binary: Binary) {
        if let Some(soname) = &binary.elf.soname {
            self.by_soname
                .entry(soname.clone())
                .or_default()
                .push(binary.clone());
        }
        self.binaries.push(binary);
    }

    pub fn with_soname_under(&self, soname: &str, folder: &Path) -> &[Binary] {
        under(
            self.by_soname.get(soname).map_or(&[], Vec::as_slice),
            |binary| &binary.path,
            folder,
        )
    }

    pub fn private_under(&self, folder: &Path) -> &[(PathBuf, Id)] {
        under(&self.private, |(path, _)| path, folder)
    }

    pub fn copies_of(&self, library: &str) -> &[PathBuf] {
        self.libraries.get(library).map_or(&[], Vec::as_slice)
    }
}

fn under<'a, T>(sorted: &'a [T], path_of: impl Fn(&T) -> &PathBuf, folder: &Path) -> &'a [T] {
    let from = &sorted[sorted.partition_point(|item| path_of(item).as_path() < folder)..];
    &from[..from.partition_point(|item| path_of(item).starts_with(folder))]
}

pub fn is_interpreter_name(name: &str) -> bool {
    name.strip_prefix("python").is_some_and(|rest| {
        rest.trim_end_matches('t')
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    })
}
