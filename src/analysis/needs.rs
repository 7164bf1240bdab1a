//! The paths that an image needs in order to run. Repairs open these and nothing else.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::context::Context;
use super::loading::Loading;
use super::python::interpreters::Python;
use super::startup::environment::Environment;
use super::startup::trace::Startup;
use crate::image::rootfs::tree::Rootfs;

/// A distribution closes some of its own files on purpose, so only the folder itself counts as needed.
const SYSTEM_FOLDERS: [&str; 18] = [
    "/",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local",
    "/usr/share",
    "/etc",
    "/home",
    "/opt",
    "/run",
    "/tmp",
    "/var",
];

/// How much of what lies below a needed path is needed too.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Itself,
    /// The files directly in it, as on PATH.
    Children,
    /// Everything, which may be code and data mixed.
    Tree,
    /// Everything, and an installer put it all there.
    Software,
}

/// One path that exists, and why it is needed.
pub struct Need {
    /// As the image spells it, links and all.
    pub path: PathBuf,
    pub extent: Extent,
    pub reason: String,
    /// `run` cannot start without it.
    pub is_vital: bool,
    /// A variable names it, and it may be anything.
    pub is_mention: bool,
}

impl Need {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(collect).as_slice()
    }

    fn new(path: &Path, extent: Extent, reason: &str) -> Self {
        Self {
            path: path.into(),
            extent,
            reason: reason.into(),
            is_vital: false,
            is_mention: false,
        }
    }
}

struct Collector<'a> {
    context: &'a Context<'a>,
    needs: Vec<Need>,
}

fn collect(context: &Context) -> Vec<Need> {
    let mut collector = Collector {
        context,
        needs: Vec::new(),
    };
    collector.add_command();
    collector.add_search_paths();
    collector.add_pythons();
    collector.add_libraries();
    collector.add_mentions();
    collector.needs
}

fn is_system_folder(path: &Path) -> bool {
    SYSTEM_FOLDERS
        .iter()
        .any(|folder| path == Path::new(folder))
}

impl Collector<'_> {
    fn add(&mut self, mut need: Need) {
        let rootfs = self.context.rootfs;
        let Some(real) = rootfs.canonical(&need.path) else {
            return;
        };
        if rootfs.is_directory(&real) && rootfs.names_in(&real).next().is_none() {
            return;
        }
        // A home on a search path holds much besides software.
        let is_home = real == Path::new("/root") || real.parent() == Some(Path::new("/home"));
        if is_home && need.extent == Extent::Tree && !need.is_mention {
            for module in modules_in(rootfs, &need.path) {
                self.needs
                    .push(Need::new(&module, Extent::Tree, &need.reason));
            }
        }
        if is_home || is_system_folder(&real) || (need.is_mention && real.starts_with("/etc")) {
            need.extent = Extent::Itself;
        }
        self.needs.push(need);
    }

    fn add_command(&mut self) {
        let startup = Startup::of(self.context);
        for file in &startup.files {
            self.add(Need {
                is_vital: startup.programs.contains(file),
                ..Need::new(file, Extent::Itself, "the command")
            });
            // A Python script imports the files beside it.
            if file.extension().is_some_and(|end| end == "py")
                && let Some(folder) = file.parent()
            {
                for module in modules_in(self.context.rootfs, folder) {
                    self.add(Need::new(&module, Extent::Tree, "the command"));
                }
            }
        }
    }

    fn add_search_paths(&mut self) {
        let rootfs = self.context.rootfs;
        let environment = Environment::of(self.context);
        for (variable, extent) in [
            ("PATH", Extent::Children),
            ("LD_LIBRARY_PATH", Extent::Children),
            ("PYTHONPATH", Extent::Tree),
        ] {
            for folder in environment.folders(variable) {
                self.add(Need::new(folder, extent, variable));
            }
        }
        // A program on PATH is often a link to somewhere else.
        for folder in environment
            .folders("PATH")
            .filter(|folder| !is_system_folder(folder))
        {
            for path in rootfs.names_in(folder).map(|name| folder.join(&*name)) {
                let is_link = rootfs
                    .get_link(&path)
                    .is_some_and(|inode| inode.file_size().is_none());
                if is_link && rootfs.is_file(&path) {
                    self.add(Need::new(&path, Extent::Itself, "PATH"));
                }
            }
        }
        for addition in &Startup::of(self.context).path_additions {
            if !addition.is_from_profile {
                self.add(Need::new(
                    &addition.folder,
                    Extent::Children,
                    "the entrypoint's PATH",
                ));
            }
        }
    }

    fn add_pythons(&mut self) {
        for python in Python::all(self.context)
            .iter()
            .filter(|python| python.is_used)
        {
            self.add(Need::new(&python.command, Extent::Itself, "Python"));
            self.add(Need::new(
                &python.prefix.join("pyvenv.cfg"),
                Extent::Itself,
                "Python",
            ));
            if let Some(folder) = python.standard_library(self.context.rootfs) {
                self.add(Need::new(&folder, Extent::Software, "Python"));
            }
            for site in &python.sites {
                let is_installers = site.to_string_lossy().ends_with("-packages");
                self.add(Need::new(
                    site,
                    if is_installers {
                        Extent::Software
                    } else {
                        Extent::Tree
                    },
                    "Python",
                ));
            }
            for (folder, file) in &python.linked {
                self.add(Need::new(
                    folder,
                    Extent::Tree,
                    &file.file_name().unwrap_or_default().to_string_lossy(),
                ));
            }
        }
    }

    fn add_libraries(&mut self) {
        let context = self.context;
        for (variable, library) in Environment::of(context).named_libraries() {
            self.add(Need::new(Path::new(library), Extent::Itself, variable));
        }
        let unused = Python::all(context)
            .iter()
            .filter(|python| !python.is_used && python.prefix.iter().count() > 2);
        let unused_prefixes: HashSet<&Path> =
            unused.map(|python| python.prefix.as_path()).collect();
        for (binary, _) in Loading::of(context).loaded.values() {
            if !binary
                .path
                .ancestors()
                .any(|folder| unused_prefixes.contains(folder))
            {
                self.add(Need::new(&binary.path, Extent::Itself, "the loader"));
            }
        }
    }

    fn add_mentions(&mut self) {
        for (name, value) in Environment::of(self.context).iter() {
            let path = Path::new(value);
            let is_whole_home =
                matches!(name, "HOME" | "PWD" | "OLDPWD") || path == Path::new("/root");
            let is_settings_folder = path.ends_with(".cache") || path.ends_with(".config");
            if path.is_absolute() && !is_whole_home && !is_settings_folder {
                self.add(Need {
                    is_mention: true,
                    ..Need::new(path, Extent::Tree, name)
                });
            }
        }
    }
}

fn modules_in(rootfs: &Rootfs, folder: &Path) -> Vec<PathBuf> {
    let is_module = |path: &PathBuf| {
        path.extension()
            .is_some_and(|end| end == "py" || end == "so")
            || rootfs.exists(path.join("__init__.py"))
    };
    rootfs
        .names_in(folder)
        .map(|name| folder.join(&*name))
        .filter(is_module)
        .collect()
}
