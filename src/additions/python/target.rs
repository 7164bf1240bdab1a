//! The Python that packages are installed for, and the packages that it has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pep508_rs::MarkerEnvironment;
use pep508_rs::pep440_rs::Version;

use super::scheme::{Scheme, is_venv};
use crate::analysis::context::Context;
use crate::analysis::image_libc::libc_of;
use crate::analysis::linker::libc::Flavour;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Packages;
use crate::analysis::python::requirements::markers_for;
use crate::analysis::startup::environment::Environment;
use crate::common::error::{Result, bail};
use crate::formats::oci::platform::Architecture;
use crate::formats::pip::compatibility::{Interpreter, LibcVersion};

/// musl does not always say which it is, and has been at this one since 2020.
const USUAL_MUSL: (u32, u32) = (1, 2);

/// What an installer would ask the interpreter. It borrows nothing, so that the image can change while it is used.
pub struct TargetPython {
    /// What scripts are started with.
    pub command: PathBuf,
    pub interpreter: Interpreter,
    pub markers: MarkerEnvironment,
    pub scheme: Scheme,
    /// By normalised name, the one that an import would find.
    pub installed: BTreeMap<String, InstalledPackage>,
}

/// One package that the image has.
pub struct InstalledPackage {
    /// As its metadata spells it.
    pub version_text: String,
    /// Its `Requires-Dist` lines.
    pub requires: Vec<String>,
    pub site: PathBuf,
    /// Otherwise it belongs to the distribution or to a venv's base, and a new version only goes in front of it.
    pub is_removable: bool,
}

impl InstalledPackage {
    /// Distributions have versions such as `0.23ubuntu1`, of which only the numbers count.
    pub fn version(&self) -> Version {
        let text = &self.version_text;
        let end = text.find(|next: char| !next.is_ascii_digit() && next != '.');
        let numbers = text[..end.unwrap_or(text.len())].trim_end_matches('.');
        let parsed = text.parse().or_else(|_| numbers.parse());
        parsed.unwrap_or_else(|_| Version::new([0]))
    }
}

impl TargetPython {
    /// The one that the image's command or PATH leads to, or else the first that it has.
    pub fn in_use(context: &Context) -> Result<Self> {
        let mut pythons = Python::all(context).iter();
        let Some(python) = pythons.find(|python| python.interpreter.is_some()) else {
            bail!("the image has no Python to install packages for")
        };
        Self::of(context, python)
    }

    /// The one that starts when this program of the image is run.
    pub fn started_by(context: &Context, program: &Path) -> Result<Self> {
        let rootfs = context.rootfs;
        // A script, such as pyenv's shim, chooses one itself.
        if rootfs.get(program).is_some_and(|file| file.elf().is_none()) {
            return Self::in_use(context);
        }
        let home = program
            .parent()
            .and_then(|bin| rootfs.canonical(bin.join("..")));
        let venv = home.filter(|home| is_venv(rootfs, home));
        let binary = rootfs.canonical(program);
        for python in Python::all(context) {
            let own_binary = python.interpreter.as_ref().map(|binary| &binary.path);
            let is_same = match &venv {
                Some(prefix) => python.prefix == *prefix,
                None => own_binary == binary.as_ref() && !is_venv(rootfs, &python.prefix),
            };
            if is_same {
                return Self::of(context, python);
            }
        }
        bail!(
            "{} is not a Python that packages can be installed for",
            program.display()
        )
    }

    fn of(context: &Context, python: &Python) -> Result<Self> {
        let shown = python.command.display();
        let (Some(binary), Some(version)) = (&python.interpreter, python.version) else {
            bail!("the version of {shown} is not known, so no package can be installed for it")
        };
        let Some(architecture) = Architecture::of_elf(binary.elf.machine) else {
            bail!("{shown} is for an unknown processor")
        };
        let interpreter = Interpreter {
            version,
            is_free_threaded: binary.path.to_string_lossy().ends_with('t'),
            machine: architecture.machine,
            libc: libc_version(context, python),
        };
        let Some(markers) = markers_for(context, python) else {
            bail!("the version of {shown} is not valid")
        };
        let flags = if interpreter.is_free_threaded {
            "t"
        } else {
            ""
        };
        let folder = format!("python{}{flags}", interpreter.version_text());
        let scheme = Scheme::of(context.rootfs, python, &folder);
        Ok(Self {
            command: python.command.clone(),
            installed: installed_packages(context, python, &scheme),
            interpreter,
            markers,
            scheme,
        })
    }

    /// What to say where no wheel of a package fits.
    pub fn mismatch(&self) -> String {
        format!(
            "the image has {}, which takes wheels tagged {}",
            self.interpreter,
            self.interpreter.what_fits()
        )
    }
}

fn libc_version(context: &Context, python: &Python) -> LibcVersion {
    let Some(libc) = libc_of(context, python) else {
        return LibcVersion::Unknown;
    };
    let version = libc.version.as_ref().map(|version| version.major_minor());
    match (libc.flavour, version) {
        (Flavour::Glibc, Some((major, minor))) => LibcVersion::Glibc(major, minor),
        (Flavour::Glibc, None) => LibcVersion::Unknown,
        (Flavour::Musl, version) => {
            let (major, minor) = version.unwrap_or(USUAL_MUSL);
            LibcVersion::Musl(major, minor)
        }
    }
}

fn installed_packages(
    context: &Context,
    python: &Python,
    scheme: &Scheme,
) -> BTreeMap<String, InstalledPackage> {
    // What is on PYTHONPATH would hide a new version, so it must go too.
    let mut removable = vec![scheme.purelib.as_path(), scheme.platlib.as_path()];
    removable.extend(Environment::of(context).folders("PYTHONPATH"));
    let removable: Vec<PathBuf> = removable
        .into_iter()
        .filter_map(|folder| context.rootfs.canonical(folder))
        .collect();

    let mut installed = BTreeMap::new();
    for (_, package) in Packages::of(context).visible_to(python) {
        if package.version.is_empty() || installed.contains_key(&package.name) {
            continue;
        }
        let site = package.location().to_owned();
        let found = InstalledPackage {
            version_text: package.version.clone(),
            requires: package.requires.clone(),
            is_removable: removable.contains(&site),
            site,
        };
        installed.insert(package.name.clone(), found);
    }
    installed
}
