//! The loader's cache and musl's list of folders, as files of the image.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::formats::loader_cache;
use crate::image::rootfs::tree::Rootfs;
use crate::input::inspect::facts::{Fact, Unreadable};
use crate::input::inspect::interest::{Interest, Keep};

/// `/etc/ld.so.cache`: where `ldconfig` found each library.
#[derive(Debug)]
pub struct LoaderCache(HashMap<String, Vec<PathBuf>>);

impl Fact for LoaderCache {
    fn retained_bytes(&self) -> usize {
        self.all_paths()
            .map(|path| 2 * path.as_os_str().len())
            .sum()
    }
}

const CACHE_PATH: &str = "/etc/ld.so.cache";

pub const LOADER_CACHE: Interest = Interest {
    wants: |file| file.path == CACHE_PATH,
    keep: Keep::FromWhole(|_, bytes| {
        let Some(entries) = loader_cache::parse(bytes) else {
            return Some(Arc::new(Unreadable(
                "it is not a loader cache of a known format".into(),
            )));
        };
        let mut by_name: HashMap<String, Vec<PathBuf>> = HashMap::new();
        for entry in entries {
            by_name
                .entry(entry.name)
                .or_default()
                .push(entry.path.into());
        }
        Some(Arc::new(LoaderCache(by_name)))
    }),
};

pub const MUSL_PATH: Interest = Interest {
    wants: |file| file.path.starts_with("/etc/ld-musl-"),
    keep: Keep::Content,
};

impl LoaderCache {
    pub fn of(rootfs: &Rootfs) -> Option<&Self> {
        rootfs.get(CACHE_PATH)?.fact()
    }

    pub fn paths_of(&self, name: &str) -> &[PathBuf] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn all_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values().flatten()
    }
}
