//! One Python of an image: its version, ABI and folders. The rules and the installer both go by it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use pep508_rs::pep440_rs::Version as PythonVersion;
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder};

use super::in_use::used_commands;
use super::site_folders::{Scheme, SiteLayout, linked_from};
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index, is_interpreter_name};
use crate::analysis::linker::libc::Libc;
use crate::analysis::startup::environment::Environment;
use crate::common::version::Version;
use crate::formats::libc::Flavour;
use crate::formats::oci::platform::Architecture;
use crate::formats::pip::compatibility::SupportedTags;
use crate::formats::wheel_tag::Abi;
use crate::image::rootfs::tree::Rootfs;

/// Stands in for a patch version that the image does not show. A late one passes what excludes early, faulty releases.
const ASSUMED_PATCH: u32 = 99;
/// musl does not always say which it is, and has been at this one since 2020.
const USUAL_MUSL: [u32; 2] = [1, 2];

/// An interpreter with the folders that it imports from. A venv is a Python of its own.
#[derive(Clone, Default)]
pub struct Python {
    /// `None` for a folder of packages that no interpreter in the image reads.
    pub interpreter: Option<Binary>,
    /// The name by which it is started, which for a venv is a link.
    pub command: PathBuf,
    /// Major and minor.
    pub version: Option<(u32, u32)>,
    patch: Option<u32>,
    /// A build without the GIL, which has an ABI of its own.
    pub is_free_threaded: bool,
    pub prefix: PathBuf,
    /// Where its standard library is installed. For a venv, that is not `prefix`.
    pub base_prefix: PathBuf,
    /// Canonical, in import order.
    pub sites: Vec<PathBuf>,
    /// How many of the first `sites` come from PYTHONPATH, and so before the standard library.
    pub sites_from_variable: usize,
    /// The folders that it would read if PYTHONNOUSERSITE were not set, apart from the user's own.
    pub hidden_sites: Vec<PathBuf>,
    pub scheme: Scheme,
    /// What `.pth` files and editable installs point to, each with the file that says so.
    pub linked: Vec<(PathBuf, PathBuf)>,
    /// A venv that shuts out the system's and the user's packages.
    pub is_isolated: bool,
    /// The command or PATH leads to it.
    pub is_used: bool,
}

impl Python {
    /// The Pythons of the image. The one that the job starts comes first.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(discover).as_slice()
    }

    /// The Python that packages are installed for, unless a command names another.
    pub fn of_the_job<'c>(context: &'c Context) -> Option<&'c Self> {
        Self::all(context)
            .iter()
            .find(|python| python.interpreter.is_some())
    }

    /// The index of the Python that a program is, if it is one.
    pub fn position_of(context: &Context, program: &Path) -> Option<usize> {
        if !is_interpreter_name(program.file_name()?.to_str()?) {
            return None;
        }
        let started = Self::started_by(context, program)?;
        Self::all(context)
            .iter()
            .position(|python| python.identity() == started.identity())
    }

    /// This Python as it starts when it ignores PYTHONPATH.
    pub fn without_path_variable(&self) -> Self {
        Self {
            sites: self.sites[self.sites_from_variable..].to_vec(),
            sites_from_variable: 0,
            ..self.clone()
        }
    }

    /// What tells it from the image's other Pythons.
    fn identity(&self) -> (PathBuf, Option<(u32, u32)>, bool) {
        (self.prefix.clone(), self.version, self.is_free_threaded)
    }

    /// Works out the Python that this program is. `None` where it is no ELF file.
    pub fn started_by(context: &Context, command: &Path) -> Option<Self> {
        let rootfs = context.rootfs;
        let real = rootfs.canonical(command)?;
        let interpreter = Binary::at(rootfs, &real)?;
        let own_prefix = rootfs.canonical(command.parent()?)?.parent()?.to_owned();
        let venv = rootfs.text(own_prefix.join("pyvenv.cfg"));

        let mut base_prefix = real.parent()?.parent()?.to_owned();
        // A venv with a copy of the interpreter finds its base through `home`.
        if base_prefix == own_prefix
            && let Some(home) = venv
                .as_deref()
                .and_then(|settings| setting(settings, "home"))
            && let Some(base) = rootfs.canonical(Path::new(home).join(".."))
        {
            base_prefix = base;
        }

        let shares_packages = |settings: &str| {
            setting(settings, "include-system-site-packages")
                .is_none_or(|value| value.eq_ignore_ascii_case("true"))
        };
        let mut python = Self {
            command: command.into(),
            version: version_of(rootfs, &interpreter, &base_prefix),
            is_isolated: venv
                .as_deref()
                .is_some_and(|settings| !shares_packages(settings)),
            interpreter: Some(interpreter),
            base_prefix,
            ..Self::default()
        };
        python.is_free_threaded =
            real.to_string_lossy().ends_with('t') || python.has_only_free_threaded_library(rootfs);
        python.patch = python.find_patch(context);
        if let Some(home) = python
            .home_in_variable(context)
            .and_then(|home| rootfs.canonical(home))
            && python.has_standard_library_in(rootfs, &home)
        {
            python.base_prefix = home;
        }
        python.prefix = if venv.is_some() {
            own_prefix
        } else {
            python.base_prefix.clone()
        };
        python.find_sites(context);
        Some(python)
    }

    /// The prefix in which PYTHONHOME tells it to look for its standard library.
    pub fn home_in_variable<'c>(&self, context: &'c Context) -> Option<&'c Path> {
        Environment::of(context).folders("PYTHONHOME").next()
    }

    /// Whether a prefix holds a standard library for its version, as files or zipped.
    pub fn has_standard_library_in(&self, rootfs: &Rootfs, prefix: &Path) -> bool {
        let Some(name) = self.folder_name() else {
            return false;
        };
        let landmarks = [
            format!("{name}/os.py"),
            format!("{name}/os.pyc"),
            name.replace('.', "") + ".zip",
        ];
        let has = |lib: &str| {
            landmarks
                .iter()
                .any(|file| rootfs.exists(prefix.join(lib).join(file)))
        };
        has("lib") || has("lib64")
    }

    /// Fills in the folders that `site` puts on the search path, and those that pip installs to.
    fn find_sites(&mut self, context: &Context) {
        let rootfs = context.rootfs;
        let Some(folder_name) = self.folder_name() else {
            return;
        };
        let environment = Environment::of(context);
        let has_user_site = environment
            .get("PYTHONNOUSERSITE")
            .is_none_or(str::is_empty);
        let is_in_lib64 =
            |library: PathBuf| library.parent().is_some_and(|lib| lib.ends_with("lib64"));
        let platlib = if self.standard_library(rootfs).is_some_and(is_in_lib64) {
            "lib64"
        } else {
            "lib"
        };
        let layout_of =
            |prefix: &Path| SiteLayout::of(rootfs, prefix, &folder_name, platlib, has_user_site);

        let base = layout_of(&self.base_prefix);
        self.scheme = base.scheme;
        if self.is_venv(rootfs) {
            let own = layout_of(&self.prefix);
            self.sites = own.sites;
            self.scheme = Scheme {
                headers: self.prefix.join("include/site").join(&folder_name),
                ..own.scheme
            };
        }
        if self.is_isolated {
            return;
        }
        if has_user_site && let Some(user_base) = environment.folders("PYTHONUSERBASE").next() {
            self.sites.extend(self.user_site_in(rootfs, user_base));
        }
        for site in base.sites {
            if !self.sites.contains(&site) {
                self.sites.push(site);
            }
        }
        self.hidden_sites = base.hidden_sites;
    }

    /// The folder that `pip install --user` has filled under a base such as `/root/.local`, if there is one.
    pub fn user_site_in(&self, rootfs: &Rootfs, user_base: &Path) -> Option<PathBuf> {
        let site = rootfs.canonical(
            user_base
                .join("lib")
                .join(self.folder_name()?)
                .join("site-packages"),
        )?;
        let has_files = rootfs.names_in(&site).next().is_some();
        has_files.then_some(site)
    }

    /// Whether the image has its `Python.h`, without which no extension can be compiled.
    pub fn has_headers(&self, rootfs: &Rootfs) -> bool {
        let version = self.version_text().unwrap_or_default();
        ["", "m", "t"].iter().any(|flag| {
            rootfs.is_file(
                self.base_prefix
                    .join(format!("include/python{version}{flag}/Python.h")),
            )
        })
    }

    pub fn is_venv(&self, rootfs: &Rootfs) -> bool {
        rootfs.is_file(self.prefix.join("pyvenv.cfg"))
    }

    /// Reads the patch version from the strings of the interpreter, or of its libpython.
    fn find_patch(&self, context: &Context) -> Option<u32> {
        let (_, minor) = self.version?;
        let program = &self.interpreter.as_ref()?.elf;
        let needed = program
            .needed
            .iter()
            .filter(|name| name.contains("libpython"));
        let names = needed.filter_map(|name| name.rsplit('/').next());
        let mut copies: Vec<&PathBuf> = names
            .flat_map(|name| Index::of(context).copies_of(name))
            .collect();
        // The copy that is nearest to its prefix is the one that it loads.
        copies.sort_by_key(|path| (!path.starts_with(&self.base_prefix), path.iter().count()));
        let library = copies
            .first()
            .and_then(|path| context.rootfs.get(path)?.elf());

        let releases = &library.unwrap_or(program).banner.as_ref()?.python_releases;
        releases
            .iter()
            .find(|(own_minor, _)| *own_minor == minor)
            .map(|(_, patch)| *patch)
    }

    /// A free-threaded Python that is installed alone also goes by the plain name.
    fn has_only_free_threaded_library(&self, rootfs: &Rootfs) -> bool {
        let Some(version) = self.version_text() else {
            return false;
        };
        let has_library = |suffix: &str| {
            rootfs.exists(
                self.base_prefix
                    .join(format!("lib/python{version}{suffix}/os.py")),
            )
        };
        has_library("t") && !has_library("")
    }

    /// Such as `python3.11` or `python3.13t`.
    pub fn folder_name(&self) -> Option<String> {
        let threading = if self.is_free_threaded { "t" } else { "" };
        Some(format!("python{}{threading}", self.version_text()?))
    }

    /// The folder of the standard library, which a venv shares with its base.
    pub fn standard_library(&self, rootfs: &Rootfs) -> Option<PathBuf> {
        self.interpreter.as_ref()?;
        let name = self.folder_name()?;
        ["lib64", "lib"]
            .iter()
            .find_map(|lib| rootfs.canonical(self.base_prefix.join(lib).join(&name)))
    }

    /// The folder that `import name` finds.
    pub fn find_package(&self, rootfs: &Rootfs, name: &str) -> Option<PathBuf> {
        let linked = || self.linked.iter().map(|(folder, _)| folder);
        let inside = self
            .sites
            .iter()
            .chain(linked())
            .map(|folder| folder.join(name));
        let editable = linked().filter(|folder| folder.ends_with(name)).cloned();
        inside
            .chain(editable)
            .find(|folder| rootfs.is_directory(folder))
    }

    /// Where its wheels have put libraries: its sites, and files such as `lib/libmpi.so.12` of its prefix.
    pub fn places_of_wheel_libraries(&self, rootfs: &Rootfs) -> Vec<PathBuf> {
        let mut places = self.sites.clone();
        for site in &self.sites {
            for metadata in rootfs
                .names_in(site)
                .filter(|name| name.ends_with(".dist-info"))
            {
                let record = rootfs
                    .text(site.join(&*metadata).join("RECORD"))
                    .unwrap_or_default();
                let outside = record.lines().filter(|path| path.starts_with("../"));
                places.extend(outside.filter_map(|path| rootfs.canonical(site.join(path))));
            }
        }
        places
    }

    /// Such as `3.11`.
    pub fn version_text(&self) -> Option<String> {
        self.version
            .map(|(major, minor)| format!("{major}.{minor}"))
    }

    /// Such as 3.11.2: what `Requires-Python` and markers are compared with.
    pub fn full_version(&self) -> Option<PythonVersion> {
        let (major, minor) = self.version?;
        Some(PythonVersion::new(
            [major, minor, self.patch.unwrap_or(ASSUMED_PATCH)].map(u64::from),
        ))
    }

    /// Its version for a message, with the patch version where that is known.
    pub fn full_version_text(&self) -> String {
        let patch = self
            .patch
            .map(|patch| format!(".{patch}"))
            .unwrap_or_default();
        self.version_text().unwrap_or_default() + &patch
    }

    /// The ABI of its extension modules. `None` for Python 2, and where the version is not known.
    pub fn abi(&self) -> Option<Abi> {
        let (3, minor) = self.version? else {
            return None;
        };
        Some(Abi {
            minor,
            is_stable: false,
            is_free_threaded: self.is_free_threaded,
        })
    }

    /// The wheels that it can install. `None` where its version or processor is not known.
    pub fn supported_tags(&self, rootfs: &Rootfs) -> Option<SupportedTags> {
        let elf = &self.interpreter.as_ref()?.elf;
        let libc = Libc::of_program(rootfs, elf).and_then(|libc| {
            let usual = (libc.flavour == Flavour::Musl).then(|| Version::from_parts(&USUAL_MUSL));
            let (major, minor) = libc.version.or(usual)?.major_minor();
            Some((libc.flavour, Version::from_parts(&[major, minor])))
        });
        Some(SupportedTags {
            abi: self.abi()?,
            machine: Architecture::of_elf(elf.machine)?.machine,
            libc,
        })
    }

    /// The values of the markers in requirements. `None` where its version is not known.
    pub fn markers(&self) -> Option<MarkerEnvironment> {
        let full_version = self.full_version()?.to_string();
        let architecture = self
            .interpreter
            .as_ref()
            .and_then(|binary| Architecture::of_elf(binary.elf.machine));
        let markers = MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: &full_version,
            os_name: "posix",
            platform_machine: architecture.map_or("x86_64", |architecture| architecture.machine),
            platform_python_implementation: "CPython",
            platform_release: "",
            platform_system: "Linux",
            platform_version: "",
            python_full_version: &full_version,
            python_version: &self.version_text()?,
            sys_platform: "linux",
        };
        MarkerEnvironment::try_from(markers).ok()
    }
}

/// The version in a name such as `python3.11`, `platform-python3.6` or `libpython3.9.so.1.0`.
fn version_in(name: &str) -> Option<(u32, u32)> {
    let (_, rest) = name.rsplit_once("python")?;
    let version = Version::leading(rest)?;
    (version.parts() > 1).then(|| version.major_minor())
}

/// An interpreter's version: by its name, its libpython, or else the newest standard library under its prefix.
fn version_of(rootfs: &Rootfs, interpreter: &Binary, prefix: &Path) -> Option<(u32, u32)> {
    let of_libpython = || {
        interpreter
            .elf
            .needed
            .iter()
            .find_map(|name| version_in(name))
    };
    let newest_folder = || {
        rootfs
            .names_in(prefix.join("lib"))
            .filter_map(|name| version_in(&name))
            .max()
    };
    version_in(&interpreter.path.file_name()?.to_string_lossy())
        .or_else(of_libpython)
        .or_else(newest_folder)
}

/// A value of `pyvenv.cfg`.
fn setting<'a>(settings: &'a str, wanted: &str) -> Option<&'a str> {
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))?;
    Some(value.trim())
}

fn discover(context: &Context) -> Vec<Python> {
    let rootfs = context.rootfs;
    let used = used_commands(context);
    let mut pythons: Vec<Python> = Vec::new();
    let mut seen = HashSet::new();
    for (position, command) in used
        .iter()
        .chain(&Index::of(context).interpreters)
        .enumerate()
    {
        if let Some(python) = Python::started_by(context, command)
            && seen.insert(python.identity())
        {
            pythons.push(Python {
                is_used: position < used.len(),
                ..python
            });
        }
    }

    if let Some(first) = pythons.first_mut() {
        let named = Environment::of(context).folders("PYTHONPATH");
        let folders: Vec<PathBuf> = named
            .filter_map(|folder| rootfs.canonical(folder))
            .collect();
        first.sites_from_variable = folders.len();
        first.sites.splice(0..0, folders);
    }
    add_unread_sites(context, &mut pythons);
    for python in &mut pythons {
        python.linked = python
            .sites
            .iter()
            .flat_map(|site| linked_from(rootfs, site))
            .collect();
    }
    pythons
}

/// Makes a Python without an interpreter of each folder of packages that none reads.
fn add_unread_sites(context: &Context, pythons: &mut Vec<Python>) {
    let read: HashSet<PathBuf> = pythons
        .iter()
        .flat_map(|python| python.sites.clone())
        .collect();
    for site in Index::of(context)
        .sites
        .iter()
        .filter(|site| !read.contains(*site))
    {
        let folder_name = site
            .parent()
            .and_then(Path::file_name)
            .unwrap_or_default()
            .to_string_lossy();
        let version = version_in(&folder_name);
        pythons.push(Python {
            version,
            is_free_threaded: version.is_some() && folder_name.ends_with('t'),
            prefix: site.clone(),
            sites: vec![site.clone()],
            ..Python::default()
        });
    }
}
