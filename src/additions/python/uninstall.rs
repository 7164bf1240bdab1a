//! Finds the files of the installed packages that new versions replace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::wheel_file::read_small;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::formats::bytecode::CACHE_FOLDER;
use crate::formats::pip::record;
use crate::formats::pip::requirement::normalise_name;
use crate::image::Image;
use crate::image::contents::read_files;
use crate::image::rootfs::tree::Rootfs;

/// The file in which a package lists what it installed.
struct FileList {
    path: PathBuf,
    /// The package's `.dist-info` or `.egg-info`.
    metadata: PathBuf,
    site: PathBuf,
}

/// What `pip uninstall` would remove, by paths that hold no links. A folder stands for all that is in it.
pub fn paths_to_remove(
    image: &Image,
    python: &Python,
    packages: &[&Package],
    resources: &Resources,
) -> Result<BTreeSet<PathBuf>> {
    let rootfs = &image.rootfs;
    let mut lists = Vec::new();
    for package in packages {
        lists.extend(file_lists(rootfs, package)?);
    }
    let mut removal = Removal {
        rootfs,
        python,
        paths: BTreeSet::new(),
    };
    let paths: Vec<PathBuf> = lists.iter().map(|list| list.path.clone()).collect();
    read_files(image, &paths, resources, &mut |index, body| {
        removal.add_listed(&lists[index], &String::from_utf8_lossy(&read_small(body)?));
        Ok(())
    })?;
    Ok(removal.outermost_paths())
}

/// A site may hold the metadata of several versions, where an earlier install was careless.
fn file_lists(rootfs: &Rootfs, package: &Package) -> Result<Vec<FileList>> {
    let (name, site) = (package.name.as_str(), package.location());
    let mut lists = Vec::new();
    for folder in rootfs.names_in(site) {
        let (stem, list_name) = match folder.rsplit_once('.') {
            Some((stem, "dist-info")) => (stem, "RECORD"),
            Some((stem, "egg-info")) => (stem, "installed-files.txt"),
            _ => continue,
        };
        let metadata = site.join(&*folder);
        let path = metadata.join(list_name);
        if normalise_name(stem.split('-').next().unwrap_or(stem)) == name && rootfs.is_file(&path) {
            let site = site.to_owned();
            lists.push(FileList {
                path,
                metadata,
                site,
            });
        }
    }
    if lists.is_empty() {
        bail!(
            "{name} {} cannot be replaced: it has no list of its files (RECORD) in {}",
            package.version,
            site.display()
        );
    }
    Ok(lists)
}

/// The paths that are to go, so far.
struct Removal<'a> {
    rootfs: &'a Rootfs,
    python: &'a Python,
    paths: BTreeSet<PathBuf>,
}

impl Removal<'_> {
    fn add_listed(&mut self, list: &FileList, text: &str) {
        let listed: Vec<PathBuf> = if list.path.ends_with("RECORD") {
            record::paths(text)
                .iter()
                .map(|path| list.site.join(path))
                .collect()
        } else {
            text.lines().map(|path| list.metadata.join(path)).collect()
        };
        let prefix = self.rootfs.canonical(&self.python.scheme.data);
        let mut folders = BTreeSet::new();
        for path in listed {
            let Some(found) = self.rootfs.resolve_link(path) else {
                continue;
            };
            let is_file = found
                .opened()
                .is_some_and(|id| !self.rootfs[id].is_directory());
            let is_in_site = found.path.starts_with(&list.site);
            let is_in_prefix = prefix
                .as_ref()
                .is_some_and(|prefix| found.path.starts_with(prefix));
            if !is_file || !(is_in_site || is_in_prefix) {
                continue;
            }
            self.paths.extend(self.rootfs.bytecode_of(&found.path));
            if is_in_site {
                let above = found.path.ancestors().skip(1);
                folders.extend(
                    above
                        .take_while(|folder| *folder != list.site)
                        .map(Path::to_owned),
                );
            }
            self.paths.insert(found.path);
        }
        self.paths.insert(list.metadata.clone());
        // The deepest first. An empty folder that stayed would still import, as a namespace package.
        for folder in folders.into_iter().rev() {
            self.add_if_emptied(folder);
        }
    }

    fn add_if_emptied(&mut self, folder: PathBuf) {
        let mut names = self.rootfs.names_in(&folder);
        let is_emptied =
            names.all(|name| name == CACHE_FOLDER || self.paths.contains(&folder.join(&*name)));
        drop(names);
        if is_emptied {
            self.paths.insert(folder);
        }
    }

    fn outermost_paths(self) -> BTreeSet<PathBuf> {
        let is_covered = |path: &Path| {
            path.ancestors()
                .skip(1)
                .any(|above| self.paths.contains(above))
        };
        let outermost = self.paths.iter().filter(|path| !is_covered(path));
        outermost.cloned().collect()
    }
}
