//! Compiled modules with GPU code that lie in a source folder, where no package's list of files names them.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Packages;
use crate::formats::elf::gpu_code::GpuCode;

/// Returns the files with GPU code of each editable install, by the outermost folder that it points to.
pub fn editable_gpu_code<'c>(context: &'c Context) -> BTreeMap<&'c Path, Vec<&'c Binary>> {
    let mut by_folder = BTreeMap::new();
    let mut seen = HashSet::new();
    for python in Python::all(context) {
        let mut folders: Vec<&Path> = python
            .linked
            .iter()
            .map(|(folder, _)| folder.as_path())
            .collect();
        folders.sort();
        for folder in folders {
            let real = context
                .rootfs
                .canonical(folder)
                .unwrap_or_else(|| folder.into());
            let binaries: Vec<&Binary> = Index::of(context)
                .binaries_under(&real)
                .iter()
                .filter(|binary| {
                    binary.elf.gpu != GpuCode::default()
                        && is_importable(context, python, &real, binary)
                })
                .filter(|binary| seen.insert(binary.id))
                .collect();
            if !binaries.is_empty() {
                by_folder.insert(folder, binaries);
            }
        }
    }
    by_folder
}

/// Whether a file is a module for this Python or a library within a package, and not a left-over of the build.
fn is_importable(context: &Context, python: &Python, project: &Path, binary: &Binary) -> bool {
    let path = &binary.path;
    let inside = path.strip_prefix(project).unwrap_or(path);
    let is_left_over = inside
        .iter()
        .any(|name| name == "build" || name.as_encoded_bytes().starts_with(b"."));
    let is_installed = path.ancestors().any(|folder| {
        Packages::of(context).sites.contains_key(folder)
            && folder.to_string_lossy().ends_with("-packages")
    });
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_for_another_python = python.version.is_some_and(|(major, minor)| {
        name.contains(".cpython-") && !name.contains(&format!(".cpython-{major}{minor}"))
    });
    let is_in_a_package =
        name.ends_with(".so") && context.rootfs.exists(path.with_file_name("__init__.py"));
    (binary.elf.is_python_extension || is_in_a_package)
        && !is_left_over
        && !is_installed
        && !is_for_another_python
}
