//! The Python installations of an image.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::site_folders::{linked_from, sites_of};
use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index, is_interpreter_name};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::lookup::find_program;
use crate::analysis::startup::trace::Startup;
use crate::common::version::Version;
use crate::image::rootfs::tree::Rootfs;

/// An interpreter with the folders that it imports from. A venv is a Python of its own.
#[derive(Default)]
pub struct Python {
    /// Nothing for a folder of packages that no interpreter in the image reads.
    pub interpreter: Option<Binary>,
    /// The name by which it is started, which for a venv is a link.
    pub command: PathBuf,
    pub version: Option<(u32, u32)>,
    /// A build without the GIL, which has an ABI of its own.
    pub is_free_threaded: bool,
    pub prefix: PathBuf,
    /// Where its standard library is installed. For a venv, that is not `prefix`.
    pub base_prefix: PathBuf,
    /// Canonical, in import order.
    pub sites: Vec<PathBuf>,
    /// How many of the first `sites` come from PYTHONPATH, and so before the standard library.
    pub sites_from_variable: usize,
    /// What `.pth` files and editable installs point to, each with the file that says so.
    pub linked: Vec<(PathBuf, PathBuf)>,
    /// A venv that shuts out the system's and the user's packages.
    pub is_isolated: bool,
    /// The command or PATH leads to it.
    pub is_used: bool,
}

/// Of a name such as `python3.11`.
fn version_in(name: &str) -> Option<(u32, u32)> {
    let version = Version::leading(name.strip_prefix("python")?)?;
    (version.parts() > 1).then(|| version.major_minor())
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
        if let Some(python) = Python::started_by(rootfs, command)
            && seen.insert((
                python.prefix.clone(),
                python.version,
                python.is_free_threaded,
            ))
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

/// The interpreters that the command starts, and then those that PATH leads to.
fn used_commands(context: &Context) -> Vec<PathBuf> {
    let startup = Startup::of(context);
    let mut used = Vec::new();
    for program in &startup.programs {
        if is_interpreter_name(&program.file_name().unwrap_or_default().to_string_lossy()) {
            used.push(program.clone());
        }
    }
    for addition in &startup.path_additions {
        used.push(addition.folder.join("python3"));
    }
    for name in ["python3", "python"] {
        let Some(found) = find_program(context, name) else {
            continue;
        };
        // A pyenv shim is a script that picks one of the versions beside it.
        if let Some(shims) = found.parent().filter(|folder| folder.ends_with("shims")) {
            let versions = shims.with_file_name("versions");
            let interpreters = Index::of(context).interpreters.iter();
            used.extend(
                interpreters
                    .filter(|path| path.starts_with(&versions))
                    .cloned(),
            );
        }
        used.push(found);
    }
    used
}

/// Makes a Python without an interpreter of each folder of packages that none reads.
fn add_unread_sites(context: &Context, pythons: &mut Vec<Python>) {
    let read: HashSet<PathBuf> = pythons
        .iter()
        .flat_map(|python| python.sites.clone())
        .collect();
    for site in &Index::of(context).sites {
        if read.contains(site) {
            continue;
        }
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

/// A value of `pyvenv.cfg`.
fn setting<'a>(settings: &'a str, wanted: &str) -> Option<&'a str> {
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))?;
    Some(value.trim())
}

impl Python {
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

    /// The one that the image starts comes first.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(discover).as_slice()
    }

    /// The index of the Python that a program is, if it is one.
    pub fn position_of(context: &Context, program: &Path) -> Option<usize> {
        if !is_interpreter_name(program.file_name()?.to_str()?) {
            return None;
        }
        let started = Self::started_by(context.rootfs, program)?;
        let mut pythons = Self::all(context).iter();
        pythons
            .position(|python| python.prefix == started.prefix && python.version == started.version)
    }

    fn started_by(rootfs: &Rootfs, command: &Path) -> Option<Self> {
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
        let prefix = if venv.is_some() {
            own_prefix
        } else {
            base_prefix.clone()
        };

        let file_name = real.file_name()?.to_string_lossy();
        let newest_folder = || {
            rootfs
                .names_in(prefix.join("lib"))
                .filter_map(|name| version_in(&name))
                .max()
        };
        let shares_packages = |settings: &str| {
            setting(settings, "include-system-site-packages")
                .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        let mut python = Self {
            command: command.into(),
            version: version_in(&file_name).or_else(newest_folder),
            is_isolated: venv
                .as_deref()
                .is_some_and(|settings| !shares_packages(settings)),
            interpreter: Some(interpreter),
            prefix,
            base_prefix,
            ..Self::default()
        };
        python.is_free_threaded =
            file_name.ends_with('t') || python.has_only_free_threaded_library(rootfs);
        if let Some(folder_name) = python.folder_name() {
            python.sites = sites_of(rootfs, &python.prefix, &folder_name);
            if venv.is_some() && !python.is_isolated {
                python
                    .sites
                    .extend(sites_of(rootfs, &python.base_prefix, &folder_name));
            }
        }
        Some(python)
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
    fn folder_name(&self) -> Option<String> {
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

    pub fn version_text(&self) -> Option<String> {
        self.version
            .map(|(major, minor)| format!("{major}.{minor}"))
    }
}
