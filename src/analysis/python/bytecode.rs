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

/// A source file that a Python imports from.
pub struct Module<'a> {
    pub source: &'a Path,
    /// The path that its bytecode would have, if it has no valid one.
    pub missing_bytecode: Option<PathBuf>,
}

/// Visits the modules of a Python's standard library and packages, without their tests. An image can have a million.
/// None is visited for a Python that does not look for bytecode beside its modules, or is older than 3.7.
pub fn for_each_module(context: &Context, python: &Python, mut visit: impl FnMut(Module)) {
    let rootfs = context.rootfs;
    let Some(ending) = bytecode_ending(context, python) else {
        return;
    };
    let standard_library = python.standard_library(rootfs);
    let tops = standard_library
        .iter()
        .chain(&python.sites)
        .filter(|top| top.parent().is_some());
    let mut seen = HashSet::new();
    for top in tops.filter_map(|top| rootfs.canonical(top)) {
        let Some(top_id) = rootfs.find(&top) else {
            continue;
        };
        rootfs.walk(&top, top_id, &mut |path, id| {
            if rootfs[id].is_directory() {
                return (path == top || is_a_package_but_no_test_suite(path)) && seen.insert(id);
            }
            if let Some((folder, start)) = bytecode::place_of(path)
                && let Some(module) =
                    module_at(rootfs, path, folder.join(format!("{start}{ending}")))
            {
                visit(module);
            }
            false
        });
    }
}

/// How the names of this Python's bytecode files end, as in `cpython-311.pyc`.
fn bytecode_ending(context: &Context, python: &Python) -> Option<String> {
    let (major, minor) = python
        .version
        .filter(|version| *version >= (3, 7) && python.interpreter.is_some())?;
    let other_folder = Environment::of(context).get("PYTHONPYCACHEPREFIX");
    if other_folder.is_some_and(|folder| !folder.is_empty()) {
        return None;
    }
    Some(match optimisation_level(context) {
        0 => format!("cpython-{major}{minor}.pyc"),
        level => format!("cpython-{major}{minor}.opt-{level}.pyc"),
    })
}

fn is_a_package_but_no_test_suite(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let can_be_imported = name
        .chars()
        .all(|letter| letter.is_alphanumeric() || letter == '_');
    can_be_imported && !matches!(&*name, "test" | "tests")
}

/// The module with this source file, whose bytecode belongs at `compiled`. `None` if the source is no file.
fn module_at<'a>(rootfs: &Rootfs, source: &'a Path, compiled: PathBuf) -> Option<Module<'a>> {
    let file = rootfs.get(source)?;
    let expected = SourceStamp::Time {
        mtime: file.meta.mtime,
        size: file.file_size()? as u32,
    };
    let fits = |stamp: &SourceStamp| *stamp == expected || *stamp == SourceStamp::Hash;
    let is_valid = rootfs
        .get(&compiled)
        .is_some_and(|compiled| compiled.fact::<SourceStamp>().is_none_or(fits));
    let has_room = compiled
        .parent()
        .is_some_and(|folder| rootfs.get_link(folder).is_none_or(Inode::is_directory));
    Some(Module {
        source,
        missing_bytecode: (!is_valid && has_room).then_some(compiled),
    })
}

/// The level that PYTHONOPTIMIZE sets. Each level has bytecode of its own.
pub fn optimisation_level(context: &Context) -> u8 {
    Environment::of(context)
        .get("PYTHONOPTIMIZE")
        .filter(|level| !level.is_empty())
        .map_or(0, |level| level.parse().unwrap_or(1))
}
