//! The download caches of pip, apt and conda.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::links::Link;
use super::table::{CacheKind, TABLE};
use crate::analysis::context::Context;
use crate::analysis::index::{Index, is_conda_cache};
use crate::analysis::startup::environment::Environment;
use crate::image::rootfs::tree::ROOT;

/// One cache that holds something.
pub struct CacheFolder {
    pub tool: &'static str,
    pub folder: PathBuf,
    /// The files and folders in it that can go.
    pub contents: Vec<PathBuf>,
    /// A link, variable or library that leads into it, if any. The cache then stays whole.
    pub user: Option<String>,
}

/// Finds the caches that hold something which can go, and notes what uses each.
pub fn find(context: &Context) -> Vec<CacheFolder> {
    let mut caches = Vec::new();
    for (folder, kind) in folders(context) {
        let mut contents = Vec::new();
        let Some(id) = context.rootfs.find(&folder) else {
            continue;
        };
        for (name, _) in context.rootfs.children(id) {
            if kind.drops(&name.to_string_lossy()) {
                contents.push(folder.join(name));
            }
        }
        if !contents.is_empty() {
            caches.push(CacheFolder {
                tool: &kind.tool,
                folder,
                contents,
                user: None,
            });
        }
    }
    if !caches.is_empty() {
        note_users(context, &mut caches);
    }
    caches
}

/// Finds the caches' folders, by their usual paths and by the tools' variables.
fn folders(context: &Context) -> BTreeMap<PathBuf, &'static CacheKind> {
    let rootfs = context.rootfs;
    let mut folders = BTreeMap::new();
    rootfs.walk(Path::new("/"), ROOT, &mut |path, id| {
        if !rootfs[id].is_directory() {
            return false;
        }
        let Some(kind) = TABLE.cache.iter().find(|kind| path.ends_with(&kind.folder)) else {
            return true;
        };
        if path.ends_with("pkgs") && !is_conda_cache(rootfs, path) {
            return true;
        }
        folders.insert(path.into(), kind);
        false
    });
    for kind in &TABLE.cache {
        if let Some(variable) = &kind.variable
            && let Some(value) = Environment::of(context).get(variable)
            && let Some(folder) = rootfs.canonical(value)
            // So common a name as `wheels` does not show that pip made it.
            && (rootfs.exists(folder.join("http")) || rootfs.exists(folder.join("http-v2")))
            && value.starts_with('/')
        {
            folders.insert(folder, kind);
        }
    }
    folders
}

/// Looks for symbolic links, variables and libraries' search paths that lead into a cache from outside.
fn note_users(context: &Context, caches: &mut [CacheFolder]) {
    let mut cache_of_content = BTreeMap::new();
    for (index, cache) in caches.iter().enumerate() {
        cache_of_content.extend(cache.contents.iter().map(|path| (path.clone(), index)));
    }
    let cache_holding = |path: &Path| {
        path.ancestors()
            .find_map(|above| cache_of_content.get(above).copied())
    };
    let mut note = |place: &Path, user: &Path| {
        if let Some(index) = cache_holding(place)
            && cache_holding(user) != Some(index)
        {
            caches[index]
                .user
                .get_or_insert_with(|| user.display().to_string());
        }
    };
    let folders_in = |list: &str| -> Vec<PathBuf> {
        let absolute = list
            .split([':', ' '])
            .filter(|folder| folder.starts_with('/'));
        absolute
            .filter_map(|folder| context.rootfs.canonical(folder))
            .collect()
    };

    for link in Link::all(context) {
        for place in &link.leads_through {
            note(place, &link.path);
        }
    }
    for (name, value) in Environment::of(context).iter() {
        for place in folders_in(value) {
            note(&place, Path::new(name));
        }
    }
    for binary in &Index::of(context).binaries {
        for list in binary.elf.rpath.iter().chain(&binary.elf.runpath) {
            for place in folders_in(list) {
                note(&place, &binary.path);
            }
        }
    }
}
