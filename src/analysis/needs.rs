//! The paths that an image needs in order to run. Repairs open these and nothing else.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::context::Context;
use super::home_tools::{only_software, spelled_in_scripts};
use super::java::JavaRuntime;
use super::loading::Loading;
use super::ownership::{Manager, Ownership};
use super::programs::{Program, is_home};
use super::python::interpreters::Python;
use super::r;
use super::startup::environment::Environment;
use super::startup::trace::Startup;
use crate::common::table::table;
use crate::image::rootfs::tree::Rootfs;

#[derive(Deserialize)]
struct Table {
    group: Vec<Group>,
}

/// Folders of which only the folder itself counts as needed, all for one reason.
#[derive(Deserialize)]
struct Group {
    folders: Vec<PathBuf>,
}

static SYSTEM_FOLDERS: LazyLock<Table> = table!("system_folders.toml");

/// Where an installation keeps, beside `bin`, what its programs read and start.
const DATA_FOLDERS: [&str; 3] = ["lib", "libexec", "share"];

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
#[derive(Clone)]
pub struct Need {
    /// The path as the image spells it, with its links unresolved.
    pub path: PathBuf,
    pub extent: Extent,
    /// What needs it, as a message says after "needed by". For a mention, it is the variable's name.
    pub reason: String,
    /// `run` cannot start without it.
    pub is_vital: bool,
    /// It is only mentioned, as by a variable, so it may hold anything.
    pub is_mention: bool,
}

impl Need {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context
            .remember(|context| collect(context, true))
            .as_slice()
    }

    /// Returns the needs without the files that the loader loads. That spares following every import.
    pub fn apart_from_the_loaders(context: &Context) -> Vec<Self> {
        collect(context, false)
    }

    pub fn new(path: &Path, extent: Extent, reason: &str) -> Self {
        Self {
            path: path.into(),
            extent,
            reason: reason.into(),
            is_vital: false,
            is_mention: false,
        }
    }
}

/// Gathers the needs in the order in which findings name them.
struct Collector<'a> {
    context: &'a Context<'a>,
    needs: Vec<Need>,
}

fn collect(context: &Context, asks_the_loader: bool) -> Vec<Need> {
    let mut collector = Collector {
        context,
        needs: Vec::new(),
    };
    collector.add_command();
    collector.add_search_paths();
    collector.add_pythons();
    collector.add_r_and_java();
    collector.add_programs();
    collector.add_tools_in_homes();
    collector.add_named_libraries();
    if asks_the_loader {
        collector.add_loaded_files();
    }
    collector.add_mentions();
    collector.needs
}

impl Collector<'_> {
    fn add(&mut self, path: &Path, extent: Extent, reason: &str) {
        self.add_need(Need::new(path, extent, reason));
    }

    /// Adds a need, unless its path is missing or an empty folder.
    /// For a folder that holds much else, only the folder itself is needed.
    fn add_need(&mut self, mut need: Need) {
        let rootfs = self.context.rootfs;
        let Some(real) = rootfs.canonical(&need.path) else {
            return;
        };
        if rootfs.is_directory(&real) && rootfs.names_in(&real).next().is_none() {
            return;
        }
        // A home on a search path holds much besides software.
        let is_home = is_home(&real);
        if is_home && need.extent == Extent::Tree && !need.is_mention {
            for module in python_modules_in(rootfs, &need.path) {
                self.needs
                    .push(Need::new(&module, Extent::Tree, &need.reason));
            }
        }
        if is_home || is_system_folder(&real) || (need.is_mention && real.starts_with("/etc")) {
            need.extent = Extent::Itself;
        }
        self.needs.push(need);
    }

    /// Adds the files that the command reads or starts.
    fn add_command(&mut self) {
        let startup = Startup::of(self.context);
        let certain = startup.invocations.iter().filter(|start| start.is_certain);
        let vital: HashSet<&PathBuf> = certain.map(|start| &start.program).collect();
        for file in &startup.files {
            self.add_need(Need {
                is_vital: vital.contains(file),
                ..Need::new(file, Extent::Itself, "the command")
            });
            // A Python script imports the files beside it.
            if file.extension().is_some_and(|ending| ending == "py")
                && let Some(folder) = file.parent()
            {
                for module in python_modules_in(self.context.rootfs, folder) {
                    self.add(&module, Extent::Tree, "the command");
                }
            }
        }
    }

    /// Adds the folders of PATH, LD_LIBRARY_PATH and PYTHONPATH, and those that the entrypoint or the
    /// command adds to PATH.
    fn add_search_paths(&mut self) {
        let environment = Environment::of(self.context);
        for (variable, extent) in [
            ("PATH", Extent::Children),
            ("LD_LIBRARY_PATH", Extent::Children),
            ("PYTHONPATH", Extent::Tree),
        ] {
            for folder in environment.folders(variable) {
                self.add(folder, extent, variable);
            }
        }
        for folder in environment.folders("PATH") {
            if !is_system_folder(folder) {
                self.add_linked_programs(folder);
            }
        }
        let startup = Startup::of(self.context);
        for change in startup
            .set_by_entrypoint
            .iter()
            .chain(&startup.set_by_command)
            .filter(|change| change.name == "PATH")
        {
            for folder in change.folders() {
                self.add(Path::new(folder), Extent::Children, "the entrypoint's PATH");
            }
        }
    }

    /// Adds each link to a file in a folder on PATH, since a program there is often a link to somewhere else.
    fn add_linked_programs(&mut self, folder: &Path) {
        let rootfs = self.context.rootfs;
        for name in rootfs.names_in(folder) {
            let path = folder.join(&*name);
            let is_link = rootfs
                .get_link(&path)
                .is_some_and(|inode| inode.file_size().is_none());
            if is_link && rootfs.is_file(&path) {
                self.add(&path, Extent::Itself, "PATH");
            }
        }
    }

    fn add_pythons(&mut self) {
        for python in Python::all(self.context) {
            if python.is_used {
                self.add_python(python);
            }
        }
    }

    fn add_python(&mut self, python: &Python) {
        self.add(&python.command, Extent::Itself, "Python");
        self.add(&python.prefix.join("pyvenv.cfg"), Extent::Itself, "Python");
        if let Some(folder) = python.standard_library(self.context.rootfs) {
            self.add(&folder, Extent::Software, "Python");
        }
        for site in &python.sites {
            let extent = if site.to_string_lossy().ends_with("-packages") {
                Extent::Software
            } else {
                Extent::Tree
            };
            self.add(site, extent, "Python");
        }
        for (folder, linked_by) in &python.linked {
            let file_name = linked_by.file_name().unwrap_or_default();
            self.add(folder, Extent::Tree, &file_name.to_string_lossy());
        }
    }

    fn add_r_and_java(&mut self) {
        for r in r::Installation::all(self.context) {
            self.add(&r.home, Extent::Software, "R");
            let libraries: BTreeSet<&PathBuf> =
                r.packages.iter().map(|package| &package.library).collect();
            for library in libraries {
                self.add(library, Extent::Software, "R");
            }
        }
        for java in JavaRuntime::all(self.context) {
            self.add(&java.home.join("lib"), Extent::Software, "Java");
        }
    }

    /// Adds the programs that users start by name, what they start in turn, and the data that is installed beside them.
    fn add_programs(&mut self) {
        let context = self.context;
        let mut prefixes = BTreeSet::new();
        for program in Program::all(context) {
            if !program.is_wanted || program.is_from_distribution {
                continue;
            }
            for file in program.trace.files.iter().chain([&program.path]) {
                self.add(file, Extent::Itself, "a program");
            }
            let started = program.trace.invocations.iter().map(|start| &start.program);
            for path in started.chain([&program.path]) {
                prefixes.extend(prefix_of(context.rootfs, path));
            }
        }
        for prefix in prefixes {
            for folder in DATA_FOLDERS {
                self.add_need(Need {
                    is_mention: true,
                    ..Need::new(&prefix.join(folder), Extent::Tree, "a program")
                });
            }
        }
    }

    /// Adds the programs in a home that are called by their full paths, with what is installed beside them.
    fn add_tools_in_homes(&mut self) {
        const REASON: &str = "a call by its full path";
        let context = self.context;
        let mut programs = spelled_in_scripts(context);
        programs.extend(only_software(context));
        for program in &programs {
            self.add(program, Extent::Itself, REASON);
        }
        let started = Startup::of(context)
            .programs
            .iter()
            .filter(|path| path.ancestors().any(is_home));
        for prefix in programs
            .iter()
            .chain(started)
            .filter_map(|path| prefix_of(context.rootfs, path))
        {
            for folder in DATA_FOLDERS {
                self.add_need(Need {
                    is_mention: true,
                    ..Need::new(&prefix.join(folder), Extent::Tree, REASON)
                });
            }
        }
    }

    /// Adds the libraries that variables name.
    fn add_named_libraries(&mut self) {
        for (variable, library) in Environment::of(self.context).named_libraries() {
            self.add(Path::new(library), Extent::Itself, variable);
        }
    }

    /// Adds the files that the loader loads, except a distribution's programs and an unused Python's files.
    fn add_loaded_files(&mut self) {
        let context = self.context;
        let unused = prefixes_of_unused_pythons(context);
        for (binary, _) in Loading::of(context).loaded.values() {
            let is_unused = binary
                .path
                .ancestors()
                .any(|folder| unused.contains(folder));
            // A distribution closes some of its programs on purpose.
            let owner = Ownership::of(context).owner(binary.id);
            let is_distributions =
                owner.is_some_and(|package| package.manager == Manager::Distribution);
            if !is_unused && !is_distributions {
                self.add(&binary.path, Extent::Itself, "the loader");
            }
        }
    }

    /// Adds the absolute paths in the values of variables, as mentions.
    fn add_mentions(&mut self) {
        for (name, value) in Environment::of(self.context).iter() {
            let is_a_list = name.ends_with("PATH") || name.contains("LIB");
            let is_judged_already = matches!(name, "PATH" | "LD_LIBRARY_PATH" | "PYTHONPATH");
            if is_a_list && !is_judged_already {
                for element in value.split(':') {
                    self.add_mention(name, Path::new(element.trim_end_matches('*')));
                }
            } else {
                self.add_mention(name, Path::new(value));
            }
        }
    }

    fn add_mention(&mut self, name: &str, path: &Path) {
        let is_whole_home = matches!(name, "HOME" | "PWD" | "OLDPWD") || path == Path::new("/root");
        let is_settings_folder = path.ends_with(".cache") || path.ends_with(".config");
        if path.is_absolute() && !is_whole_home && !is_settings_folder {
            self.add_need(Need {
                is_mention: true,
                ..Need::new(path, Extent::Tree, name)
            });
        }
    }
}

/// Returns the folder whose `bin` holds a program, or `None` if that folder is shared with the system or with a
/// user's own files.
fn prefix_of(rootfs: &Rootfs, program: &Path) -> Option<PathBuf> {
    let real = rootfs.canonical(program)?;
    let folder = real.parent()?;
    let prefix = folder.parent()?;
    let is_shared = is_home(prefix)
        || prefix.ends_with(".local")
        || prefix == Path::new("/usr")
        || prefix == Path::new("/");
    (folder.ends_with("bin") && !is_shared).then(|| prefix.to_owned())
}

fn is_system_folder(path: &Path) -> bool {
    let mut folders = SYSTEM_FOLDERS.group.iter().flat_map(|group| &group.folders);
    folders.any(|folder| folder == path)
}

/// Returns the prefixes of the Pythons that the job does not use.
/// It leaves out `/` and folders directly in it, such as `/usr`, which hold other programs' libraries too.
fn prefixes_of_unused_pythons<'c>(context: &'c Context) -> HashSet<&'c Path> {
    Python::all(context)
        .iter()
        .filter(|python| !python.is_used && python.prefix.iter().count() > 2)
        .map(|python| python.prefix.as_path())
        .collect()
}

/// Lists the modules and packages that Python could import from a folder.
fn python_modules_in(rootfs: &Rootfs, folder: &Path) -> Vec<PathBuf> {
    let mut modules = Vec::new();
    for name in rootfs.names_in(folder) {
        let path = folder.join(&*name);
        let is_module = path
            .extension()
            .is_some_and(|ending| ending == "py" || ending == "so");
        if is_module || rootfs.exists(path.join("__init__.py")) {
            modules.push(path);
        }
    }
    modules
}
