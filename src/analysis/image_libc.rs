//! Which C library counts as the image's own.

use std::path::PathBuf;

use super::context::Context;
use super::index::Index;
use super::linker::libc::Libc;
use super::python::interpreters::Python;

/// That of the Python in use, else of the shell, else of the standard folders.
pub fn image_libc<'c>(context: &'c Context) -> Option<&'c Libc> {
    context.remember(find).as_ref()
}

/// The C library that a Python's extension modules run against.
pub fn libc_of(context: &Context, python: &Python) -> Option<Libc> {
    let own = python
        .interpreter
        .as_ref()
        .and_then(|binary| Libc::of_program(context.rootfs, &binary.elf));
    own.or_else(|| image_libc(context).cloned())
}

fn find(context: &Context) -> Option<Libc> {
    let rootfs = context.rootfs;
    let python = Python::all(context)
        .first()
        .and_then(|python| python.interpreter.as_ref())
        .map(|binary| &*binary.elf);
    let by_program = python
        .into_iter()
        .chain(rootfs.get("/bin/sh").and_then(|shell| shell.elf()))
        .find_map(|elf| Libc::of_program(rootfs, elf));
    by_program.or_else(|| {
        let is_standard = |path: &&PathBuf| {
            ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
                .iter()
                .any(|top| path.starts_with(top))
                && path.iter().count() <= 5
        };
        let musl = Index::of(context)
            .libraries
            .iter()
            .filter(|(name, _)| name.starts_with("ld-musl-"))
            .flat_map(|(_, paths)| paths);
        let found = Index::of(context)
            .copies_of("libc.so.6")
            .iter()
            .chain(musl)
            .filter(is_standard)
            .filter_map(|path| Libc::at(rootfs, path));
        let machine = context
            .image
            .architecture()
            .map(|architecture| architecture.elf_machine);
        found.min_by_key(|libc| {
            (
                Some(libc.library.elf.machine) != machine,
                libc.flavour,
                libc.library.path.clone(),
            )
        })
    })
}
