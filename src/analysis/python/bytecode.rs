//! The modules of a Python that have no bytecode. In a read-only image they are compiled again at every start.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::interpreters::Python;
use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::formats::bytecode::{self, SourceStamp};
use crate::image::rootfs::tree::{Inode, Rootfs};
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};

/// Only a job that may compile keeps these, since an image can hold very many.
pub const BYTECODE_STAMPS: Interest = Interest {
    wants: |file| file.name.ends_with(".pyc"),
    keep: Keep::FromStart(|_, bytes| Some(Arc::new(SourceStamp::read(bytes)?))),
};

impl Fact for SourceStamp {
    fn retained_bytes(&self) -> usize {
        0
    }
}

/// The source files that one Python imports from.
#[derive(Default)]
pub struct Modules {
    pub count: usize,
    /// Each source file without valid bytecode, and the path that its bytecode would have.
    pub uncompiled: Vec<(PathBuf, PathBuf)>,
}

impl Modules {
    /// Lists the modules of its standard library and its packages, without their tests.
    /// `None` for a Python that does not look for bytecode beside its modules, or is older than 3.7.
    pub fn of(context: &Context, python: &Python) -> Option<Self> {
        let (rootfs, environment) = (context.rootfs, Environment::of(context));
        let (major, minor) = python
            .version
            .filter(|version| *version >= (3, 7) && python.interpreter.is_some())?;
        if environment
            .get("PYTHONPYCACHEPREFIX")
            .is_some_and(|folder| !folder.is_empty())
        {
            return None;
        }
        let ending = match optimisation_level(context) {
            0 => format!("cpython-{major}{minor}.pyc"),
            level => format!("cpython-{major}{minor}.opt-{level}.pyc"),
        };

        let mut modules = Self::default();
        let mut seen = HashSet::new();
        for top in python
            .standard_library(rootfs)
            .iter()
            .chain(&python.sites)
            .filter(|top| top.parent().is_some())
        {
            let Some(top) = rootfs.canonical(top) else {
                continue;
            };
            rootfs.walk(&top, rootfs.find(&top)?, &mut |path, id| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                if rootfs[id].is_directory() {
                    let is_a_package = name
                        .chars()
                        .all(|letter| letter.is_alphanumeric() || letter == '_')
                        && !matches!(&*name, "test" | "tests");
                    return (path == top || is_a_package) && seen.insert(id);
                }
                if let Some((folder, start)) = bytecode::place_of(path) {
                    modules.add(rootfs, path, folder.join(format!("{start}{ending}")));
                }
                false
            });
        }
        Some(modules)
    }

    /// Counts a source file, and notes it if the bytecode at `compiled` is missing or stale.
    fn add(&mut self, rootfs: &Rootfs, source: &Path, compiled: PathBuf) {
        let Some((file, size)) = rootfs
            .get(source)
            .and_then(|file| Some((file, file.file_size()?)))
        else {
            return;
        };
        self.count += 1;
        let expected = SourceStamp::Time {
            mtime: file.meta.mtime,
            size: size as u32,
        };
        let fits = |stamp: &SourceStamp| *stamp == expected || *stamp == SourceStamp::Hash;
        let is_valid = rootfs
            .get(&compiled)
            .is_some_and(|compiled| compiled.fact::<SourceStamp>().is_none_or(fits));
        let has_room = compiled
            .parent()
            .is_some_and(|folder| rootfs.get_link(folder).is_none_or(Inode::is_directory));
        if !is_valid && has_room {
            self.uncompiled.push((source.into(), compiled));
        }
    }
}

/// The level that PYTHONOPTIMIZE sets. Each level has bytecode of its own.
pub fn optimisation_level(context: &Context) -> u8 {
    Environment::of(context)
        .get("PYTHONOPTIMIZE")
        .filter(|level| !level.is_empty())
        .map_or(0, |level| level.parse().unwrap_or(1))
}
