//! The C library and loader that programs in the image run against.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::analysis::index::Binary;
use crate::common::version::{Version, split_symbol_version};
use crate::formats::elf::file::Elf;
use crate::formats::libc::Flavour;
use crate::formats::oci::platform::Architecture;
use crate::image::rootfs::tree::Rootfs;

/// One C library in the image. It stands for its loader too.
#[derive(Clone)]
pub struct Libc {
    pub flavour: Flavour,
    pub version: Option<Version>,
    pub library: Binary,
    /// The folders that its loader searches last.
    pub default_folders: Vec<PathBuf>,
}

impl Libc {
    /// Finds the C library that a program runs against.
    /// Returns `None` for a static program, or one whose loader or C library is missing.
    pub fn of_program(rootfs: &Rootfs, program: &Elf) -> Option<Self> {
        let interpreter = Path::new(program.interpreter.as_ref()?);
        let loader = rootfs.canonical(interpreter)?;
        if is_musl_loader(interpreter) {
            return Self::at(rootfs, interpreter);
        }
        let triplet = format!(
            "{}-linux-gnu",
            Architecture::of_elf(program.machine)?.machine
        );
        let mut folders = vec![loader.parent()?.to_owned()];
        folders.extend(["/lib", "/usr/lib"].map(|top| Path::new(top).join(&triplet)));
        folders.extend(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(PathBuf::from));
        let mut found = folders
            .iter()
            .filter_map(|folder| Self::at(rootfs, &folder.join("libc.so.6")));
        found.find(|libc| libc.library.elf.can_load(program))
    }

    /// Describes the glibc, or musl's loader, at this path. Returns `None` if the file is neither.
    pub fn at(rootfs: &Rootfs, path: &Path) -> Option<Self> {
        let library = Binary::at(rootfs, path)?;
        let stated_version = library.elf.libc_release.as_deref().and_then(Version::parse);
        if is_musl_loader(path) {
            return Some(Self {
                flavour: Flavour::Musl,
                version: stated_version,
                default_folders: musl_folders(rootfs, &library.elf)?,
                library,
            });
        }
        let defined_version = highest_defined(&library.elf, "GLIBC")?;
        Some(Self {
            flavour: Flavour::Glibc,
            version: stated_version.or(Some(defined_version)),
            default_folders: glibc_folders(path.parent()?),
            library,
        })
    }

    pub fn glibc_version(&self) -> Option<&Version> {
        match self.flavour {
            Flavour::Glibc => self.version.as_ref(),
            Flavour::Musl => None,
        }
    }
}

fn is_musl_loader(path: &Path) -> bool {
    path.to_string_lossy().contains("ld-musl-")
}

/// Returns musl's default folders: those in `/etc/ld-musl-ARCH.path`, or else its built-in list.
fn musl_folders(rootfs: &Rootfs, loader: &Elf) -> Option<Vec<PathBuf>> {
    let machine = Architecture::of_elf(loader.machine)?.machine;
    let configured = rootfs.text(format!("/etc/ld-musl-{machine}.path"));
    let list = configured
        .as_deref()
        .unwrap_or("/lib:/usr/local/lib:/usr/lib");
    let folders = list
        .split([':', '\n'])
        .filter(|folder| folder.starts_with('/'));
    Some(folders.map(PathBuf::from).collect())
}

/// Infers glibc's default folders from the C library's own folder. The distribution builds them into the loader.
fn glibc_folders(own: &Path) -> Vec<PathBuf> {
    let name = own.file_name().unwrap_or_default().to_string_lossy();
    let mut folders = Vec::new();
    if name.contains("-linux-") {
        folders.extend(["/lib", "/usr/lib"].map(|top| Path::new(top).join(&*name)));
    }
    if name == "lib64" {
        folders.extend(["/lib64", "/usr/lib64"].map(PathBuf::from));
    } else {
        folders.extend(["/lib", "/usr/lib"].map(PathBuf::from));
    }
    folders.push(own.to_owned());
    folders
}

/// Returns the highest symbol version of one family, such as `GLIBC`, that a library defines.
pub fn highest_defined(library: &Elf, family: &str) -> Option<Version> {
    let numbered = library
        .version_definitions
        .iter()
        .filter_map(|name| split_symbol_version(name));
    numbered
        .filter(|(defined, _)| *defined == family)
        .map(|(_, version)| version)
        .max()
}

impl fmt::Display for Libc {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.version {
            Some(version) => write!(formatter, "{} {version}", self.flavour.name()),
            None => formatter.write_str(self.flavour.name()),
        }
    }
}
