//! What lies outside the interpreter: files, variables, installed packages and the loader.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::module::top_level;
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::analysis::linker::{Load, Process};
use crate::analysis::python::failure::Cause;
use crate::analysis::python::finder::Finder;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Packages;
use crate::analysis::startup::environment::Environment;
use crate::formats::pip::requirement::normalise_name;
use crate::image::rootfs::tree::{Id, Rootfs};

/// A container inherits variables that begin so from a login or a job, so the image does not decide them.
const FROM_THE_HOST: [&str; 23] = [
    "APPTAINER",
    "CUDA_VISIBLE",
    "DISPLAY",
    "HIP_VISIBLE",
    "HOME",
    "HOSTNAME",
    "LANG",
    "LC_",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "OMPI_",
    "OMP_",
    "PBS_",
    "PMI",
    "PWD",
    "ROCR_VISIBLE",
    "SHELL",
    "SINGULARITY",
    "SLURM_",
    "TERM",
    "TMPDIR",
    "USER",
    "XDG_",
];

/// What came of asking the loader for a file.
pub enum LoadResult {
    Loads,
    Fails(Cause),
    /// The host supplies it, or it is built for another processor.
    Unknown,
}

/// What the walk has seen on its way, apart from failures.
#[derive(Default)]
pub struct Observed {
    /// The binaries that some import opens, whether or not they load.
    pub opened: HashSet<Id>,
    /// The top-level packages that certainly load something by a name that they compute.
    pub computed_loads: HashSet<String>,
    pub modules_read: usize,
    pub has_numpy_2: bool,
    /// Source that an import reaches, and that was too large, too long-running or not understood.
    pub unread_files: BTreeSet<PathBuf>,
    /// The image's variables that were read.
    pub variables: BTreeMap<String, Option<String>>,
}

/// The image as one Python sees it.
pub struct World<'a> {
    context: &'a Context<'a>,
    python: &'a Python,
    pub rootfs: &'a Rootfs,
    pub version: (u32, u32),
    /// As `uname -m` prints it.
    pub processor: Option<&'static str>,
    pub finder: Finder<'a>,
    pub observed: Observed,
    /// The command sets a search path that is unknown, or the site binds a part of it.
    pub has_unknown_path: bool,
    /// The folders that the code or the command has put before the others in `sys.path`.
    pub front_folders: Vec<PathBuf>,
    process: Option<Process<'a>>,
    /// The SONAMEs of what has been opened by hand. Those libraries are found from then on, wherever they lie.
    preloaded: HashSet<String>,
    /// The top-level packages that have loaded native code.
    native_packages: HashSet<String>,
    /// Variables that the code has set.
    changed_variables: HashSet<String>,
    /// The code has set a variable whose name is unknown.
    has_changed_any_variable: bool,
    /// The code has removed a variable whose name is unknown.
    has_removed_any_variable: bool,
    /// For a folder, the names of the modules anywhere below it.
    module_names: HashMap<PathBuf, HashSet<String>>,
}

impl<'a> World<'a> {
    pub fn new(context: &'a Context<'a>, python: &'a Python, version: (u32, u32)) -> Self {
        let mut process = Process::running(context, python.interpreter.as_ref());
        if let Some(process) = &mut process {
            process.allow_preloading_from(&python.places_of_wheel_libraries(context.rootfs));
        }
        let is_bound = |folder: &Path| {
            context
                .site
                .binds
                .iter()
                .any(|bound| folder.starts_with(bound))
        };
        Self {
            context,
            python,
            rootfs: context.rootfs,
            version,
            processor: context
                .image
                .architecture()
                .map(|architecture| architecture.machine),
            finder: Finder::new(context.rootfs, python, version),
            observed: Observed::default(),
            has_unknown_path: Environment::of(context).folders("PYTHONPATH").any(is_bound),
            front_folders: Vec::new(),
            process,
            preloaded: HashSet::new(),
            native_packages: HashSet::new(),
            changed_variables: HashSet::new(),
            has_changed_any_variable: false,
            has_removed_any_variable: false,
            module_names: HashMap::new(),
        }
    }

    /// Returns a variable's value if it is set. The outer `None` means that this is unknown.
    pub fn variable(&mut self, name: &str) -> Option<Option<&'a str>> {
        if self.has_changed_any_variable
            || self.changed_variables.contains(name)
            || FROM_THE_HOST.iter().any(|start| name.starts_with(start))
        {
            return None;
        }
        let value = Environment::of(self.context).get(name);
        if value.is_some() && self.has_removed_any_variable {
            return None;
        }
        self.observed
            .variables
            .insert(name.into(), value.map(String::from));
        Some(value)
    }

    /// Notes that the code has removed a variable. With `None` it may have been any, but one that is not set stays so.
    pub fn remove_variable(&mut self, name: Option<&str>) {
        self.has_removed_any_variable |= name.is_none();
        self.changed_variables.extend(name.map(String::from));
    }

    /// Notes that the code has changed a variable. With `None`, it may have been any.
    pub fn forget_variable(&mut self, name: Option<&str>) {
        self.has_changed_any_variable |= name.is_none();
        self.changed_variables.extend(name.map(String::from));
    }

    /// Whether a part of the search path cannot be seen into.
    pub fn may_have_any_module(&self) -> bool {
        self.has_unknown_path || self.finder.has_blind_spot()
    }

    /// Whether the path lies among Python's own files, where no bind or other program makes one appear.
    pub fn is_installed_with_python(&self, path: &Path) -> bool {
        let sites = self.python.sites[self.python.sites_from_variable..].iter();
        // Packages look for their files in `lib/python3.N` too, since that is where a checkout's top folder would be.
        let is_pythons = |folder: &&Path| {
            folder
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
        };
        let mut folders = sites.map(|site| site.parent().filter(is_pythons).unwrap_or(site));
        self.finder.is_standard(path) || folders.any(|folder| path.starts_with(folder))
    }

    /// Whether a file or folder of this name lies anywhere below `folder`.
    pub fn holds_module(&mut self, folder: &Path, name: &str) -> bool {
        let rootfs = self.rootfs;
        let names = self.module_names.entry(folder.into()).or_insert_with(|| {
            let mut names = HashSet::new();
            if let Some(id) = rootfs.find(folder) {
                rootfs.walk(folder, id, &mut |path, _| {
                    names.insert(
                        path.file_prefix()
                            .unwrap_or_default()
                            .to_string_lossy()
                            .into_owned(),
                    );
                    true
                });
            }
            names
        });
        names.contains(name)
    }

    /// Returns a distribution's version if it is installed. The outer `None` means that this is unknown.
    pub fn distribution_version(&self, name: &str) -> Option<Option<&'a str>> {
        match Packages::of(self.context).installed(self.python, &normalise_name(name)) {
            Some(package) => Some(Some(&package.version)),
            // An editable install may keep its metadata with its source.
            None if self.may_have_any_module() || self.finder.has_linked_folders() => None,
            None => Some(None),
        }
    }

    /// Whether NumPy 2 is installed, which has its extension in `_core`.
    pub fn has_numpy_2(&self) -> bool {
        self.has_extension(&["numpy", "_core"], "_multiarray_umath")
    }

    /// Whether protobuf has its native implementation, and no variable switches that off.
    pub fn uses_native_protobuf(&mut self) -> bool {
        let choice = self.variable("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION");
        choice.is_some_and(|choice| choice != Some("python"))
            && self.has_extension(&["google", "_upb"], "_message")
    }

    /// Whether `name` is an extension module in this chain of packages.
    fn has_extension(&self, packages: &[&str], name: &str) -> bool {
        let mut folders = self.finder.path.clone();
        for package in packages {
            folders = self
                .finder
                .in_folders(&folders, package)
                .map(|found| found.folders)
                .unwrap_or_default();
        }
        self.finder
            .in_folders(&folders, name)
            .is_some_and(|found| found.is_extension())
    }

    /// Whether a library with this SONAME has been opened, so that the loader need not find it.
    pub fn is_preloaded(&self, name: &str) -> bool {
        self.preloaded.contains(name)
    }

    /// Whether a top-level package has loaded native code so far.
    pub fn has_native_code(&self, package: &str) -> bool {
        self.native_packages.contains(package)
    }

    /// Opens an extension module, or a library for the module with this name.
    pub fn load(&mut self, binary: &Binary, module: &str) -> LoadResult {
        self.native_packages.insert(top_level(module).into());
        self.observed.opened.insert(binary.id);
        let Some(process) = self
            .process
            .as_ref()
            .filter(|process| process.is_native(binary))
        else {
            return LoadResult::Unknown;
        };
        let load = process.open(binary);
        let mut missing = load
            .own
            .libraries
            .iter()
            .chain(&load.closure.problems.libraries)
            .peekable();
        let lacks_libraries = missing.peek().is_some();
        let may_be_there =
            missing.all(|library| library.is_from_host || self.preloaded.contains(&library.name));
        if lacks_libraries && may_be_there && !load.lacks_a_version() {
            return LoadResult::Unknown;
        }
        if load.fails() {
            return LoadResult::Fails(Cause::Unloadable(binary.clone()));
        }
        self.preloaded.extend(binary.elf.soname.clone());
        self.preloaded.extend(
            load.closure
                .objects
                .iter()
                .filter_map(|object| object.binary.elf.soname.clone()),
        );
        LoadResult::Loads
    }

    /// Opens a library by its name or path, for the module with this name.
    pub fn dlopen(&mut self, name: &str, module: &str) -> LoadResult {
        let path = Path::new(name);
        if name.contains('/') {
            return match Binary::at(self.rootfs, path) {
                Some(binary) if path.is_absolute() => self.load(&binary, module),
                None if self.is_installed_with_python(path) && !self.rootfs.exists(path) => {
                    LoadResult::Fails(Cause::NoLibrary(name.into()))
                }
                _ => LoadResult::Unknown,
            };
        }
        let Some(load) = self.open_by_name(name) else {
            return LoadResult::Unknown;
        };
        match &load.opened {
            Some(binary) => self.load(binary, module),
            None if load.fails() && !name.is_empty() && !self.preloaded.contains(name) => {
                LoadResult::Fails(Cause::NoLibrary(name.into()))
            }
            None => LoadResult::Unknown,
        }
    }

    /// Asks the loader for a library. The call comes from ctypes' extension, whose RPATH leads to a conda environment's
    /// libraries as Python's does.
    fn open_by_name(&self, name: &str) -> Option<Load> {
        Some(
            self.process
                .as_ref()?
                .open_by_name(name, self.python.interpreter.as_ref()?),
        )
    }

    /// Whether `find_library` could find any version of a library, such as `libmagic.so`. It has several ways to look.
    pub fn may_have_library(&self, name: &str) -> bool {
        let is_from_host =
            |soname: &str| self.open_by_name(soname).is_none_or(|load| !load.fails());
        self.versions_of(name).next().is_some()
            || is_from_host(name)
            || is_from_host(&format!("{name}.1"))
    }

    /// Returns what `find_library` answers, or `None` unless the loader's cache makes that certain.
    pub fn soname_for(&self, name: &str) -> Option<String> {
        let mut sonames = BTreeSet::new();
        for file_name in self.versions_of(name) {
            let library = self.open_by_name(file_name)?.opened?;
            sonames.insert(library.elf.soname.clone()?);
        }
        let is_in_cache = |soname: &String| {
            Index::of(self.context)
                .copies_of(soname)
                .iter()
                .any(|path| path.starts_with("/usr/lib"))
        };
        sonames
            .pop_first()
            .filter(|soname| sonames.is_empty() && is_in_cache(soname))
    }

    /// Returns the names in the image that `find_library`'s pattern matches, such as `libz.so.1` and `libz.1.so` for
    /// `libz.so`.
    fn versions_of(&self, name: &str) -> impl Iterator<Item = &'a String> + use<'a> {
        let start = name.strip_suffix("so").unwrap_or(name).to_owned();
        let names = Index::of(self.context)
            .libraries
            .range(start.clone()..)
            .map(|(name, _)| name);
        names.take_while(move |name| name.starts_with(&start))
    }
}
