//! The paths that an image needs in order to run. Repairs open these and nothing else.

use std::path::{Path, PathBuf};

use super::Context;

/// A distribution closes some of its own programs on purpose.
const SYSTEM_FOLDERS: [&str; 9] =
    ["/", "/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64"];

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// A variable names it, and it may be anything.
    Mentioned,
    Itself,
    Children,
    Tree,
}

pub struct Need {
    /// As the image spells it, links and all. It exists.
    pub path: PathBuf,
    pub extent: Extent,
    pub reason: String,
    /// `run` cannot start without it.
    pub is_vital: bool,
}

pub fn collect(context: &Context) -> Vec<Need> {
    let (rootfs, environment, startup) = (context.rootfs, context.environment(), context.startup());
    let mut needs = Vec::new();
    let mut add = |path: &Path, extent, reason: &str, is_vital| {
        let Some(real) = rootfs.canonical(path) else { return };
        let is_empty_folder = rootfs.is_directory(&real) && rootfs.names_in(&real).next().is_none();
        let is_home = real == Path::new("/root") || real.parent() == Some(Path::new("/home"));
        // A home on a search path holds much besides software.
        if is_home && extent == Extent::Tree {
            needs.extend(modules_in(context, path).map(|path| Need { path, extent, reason: reason.into(), is_vital }));
        }
        let extent = if is_home || SYSTEM_FOLDERS.iter().any(|folder| real == Path::new(folder)) {
            Extent::Itself
        } else {
            extent
        };
        needs.extend((!is_empty_folder).then(|| Need { path: path.into(), extent, reason: reason.into(), is_vital }));
    };
    for file in &startup.files {
        add(file, Extent::Itself, "the command", startup.programs.contains(file));
        // A Python script imports the files beside it.
        if let Some(folder) = file.parent().filter(|_| file.extension().is_some_and(|end| end == "py")) {
            modules_in(context, folder).for_each(|module| add(&module, Extent::Tree, "the command", false));
        }
    }
    for (variable, extent) in
        [("PATH", Extent::Children), ("LD_LIBRARY_PATH", Extent::Children), ("PYTHONPATH", Extent::Tree)]
    {
        environment.folders(variable).for_each(|folder| add(folder, extent, variable, false));
    }
    // A program on PATH is often a link to somewhere else.
    for folder in
        environment.folders("PATH").filter(|folder| !SYSTEM_FOLDERS.iter().any(|system| *folder == Path::new(system)))
    {
        let links = rootfs
            .names_in(folder)
            .map(|name| folder.join(&*name))
            .filter(|path| rootfs.get_link(path).is_some_and(|inode| inode.file_size().is_none()));
        links.filter(|path| rootfs.is_file(path)).for_each(|path| add(&path, Extent::Itself, "PATH", false));
    }
    for addition in startup.path_additions.iter().filter(|addition| !addition.is_from_profile) {
        add(&addition.folder, Extent::Children, "the entrypoint's PATH", false);
    }
    for python in context.pythons().iter().filter(|python| python.is_used) {
        add(&python.command, Extent::Itself, "Python", false);
        add(&python.prefix.join("pyvenv.cfg"), Extent::Itself, "Python", false);
        python
            .sites
            .iter()
            .chain(&python.standard_library(rootfs))
            .for_each(|folder| add(folder, Extent::Tree, "Python", false));
        python.linked.iter().for_each(|(folder, file)| {
            add(folder, Extent::Tree, &file.file_name().unwrap_or_default().to_string_lossy(), false)
        });
    }
    for (variable, library) in environment.named_libraries() {
        add(Path::new(library), Extent::Itself, variable, false);
    }
    let is_unused = |path: &Path| {
        context
            .pythons()
            .iter()
            .any(|python| !python.is_used && python.prefix.iter().count() > 2 && path.starts_with(&python.prefix))
    };
    for (binary, _) in context.loading().loaded.values().filter(|(binary, _)| !is_unused(&binary.path)) {
        add(&binary.path, Extent::Itself, "the loader", false);
    }
    for (name, value) in
        environment.iter().filter(|(name, value)| value.starts_with('/') && !matches!(*name, "HOME" | "PWD" | "OLDPWD"))
    {
        if Path::new(value) != Path::new("/root")
            && !is_hidden(Path::new(value).file_name().unwrap_or_default().as_ref(), false)
        {
            add(Path::new(value), Extent::Mentioned, name, false);
        }
    }
    needs
}

fn modules_in(context: &Context, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = context.rootfs.names_in(folder).map(move |name| folder.join(&*name));
    paths.filter(|path| {
        path.extension().is_some_and(|end| end == "py" || end == "so")
            || context.rootfs.exists(path.join("__init__.py"))
    })
}

/// Settings and keys live in dot folders. Wheels keep libraries in `.libs`.
pub fn is_hidden(relative: &Path, any_dot_folder: bool) -> bool {
    relative.iter().filter_map(|name| name.to_str()).any(|name| match name {
        ".ssh" | ".gnupg" | ".aws" | ".kube" | ".docker" | ".cache" | ".config" => true,
        _ => any_dot_folder && name.starts_with('.') && name != ".libs",
    })
}
