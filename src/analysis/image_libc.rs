//! Which C library counts as the image's own.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::index::Index;
use super::linker::libc::Libc;
use super::python::interpreters::Python;

/// Returns the image's C library: that of the Python in use, else that of the shell, else one in the standard folders.
pub fn image_libc<'c>(context: &'c Context) -> Option<&'c Libc> {
    context.remember(find).as_ref()
}

/// Returns the C library that a Python's extension modules run against.
pub fn libc_of(context: &Context, python: &Python) -> Option<Libc> {
    of_interpreter(context, python).or_else(|| image_libc(context).cloned())
}

fn find(context: &Context) -> Option<Libc> {
    let of_python = Python::all(context)
        .first()
        .and_then(|python| of_interpreter(context, python));
    of_python
        .or_else(|| of_shell(context))
        .or_else(|| in_standard_folders(context))
}

fn of_interpreter(context: &Context, python: &Python) -> Option<Libc> {
    Libc::of_program(context.rootfs, &python.interpreter.as_ref()?.elf)
}

fn of_shell(context: &Context) -> Option<Libc> {
    Libc::of_program(context.rootfs, context.rootfs.get("/bin/sh")?.elf()?)
}

/// Finds a C library in the standard folders. It prefers one for the image's own processor, and then glibc.
fn in_standard_folders(context: &Context) -> Option<Libc> {
    let index = Index::of(context);
    let mut paths: Vec<&PathBuf> = index.copies_of("libc.so.6").iter().collect();
    for (name, copies) in &index.libraries {
        if name.starts_with("ld-musl-") {
            paths.extend(copies);
        }
    }
    paths.retain(|path| is_in_a_standard_folder(path));
    let machine = context
        .image
        .architecture()
        .map(|architecture| architecture.elf_machine);
    let found = paths
        .into_iter()
        .filter_map(|path| Libc::at(context.rootfs, path));
    found.min_by_key(|libc| {
        let is_foreign = Some(libc.library.elf.machine) != machine;
        (is_foreign, libc.flavour, libc.library.path.clone())
    })
}

/// Whether a path is in a system library folder, no deeper than `/usr/lib/x86_64-linux-gnu/libc.so.6`.
fn is_in_a_standard_folder(path: &Path) -> bool {
    let tops = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
    tops.iter().any(|top| path.starts_with(top)) && path.iter().count() <= 5
}
