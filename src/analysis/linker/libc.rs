//! The C library and loader that programs in the image run against.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::analysis::index::Binary;
use crate::common::version::{Version, split_symbol_version};
use crate::formats::elf::file::Elf;
use crate::formats::oci::platform::Architecture;
use crate::image::rootfs::tree::Rootfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flavour {
    Glibc,
    Musl,
}

impl Flavour {
    /// Nothing for a static binary, or one that needs no C library.
    pub fn of(elf: &Elf) -> Option<Self> {
        let mut names = elf.needed.iter().chain(&elf.interpreter);
        if names.any(|name| name.contains("musl-") || name == "libc.so") {
            Some(Self::Musl)
        } else {
            elf.version_needs
                .iter()
                .any(|need| {
                    need.version.starts_with("GLIBC_") && !need.library.starts_with("libgcc_s")
                })
                .then_some(Self::Glibc)
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Glibc { "glibc" } else { "musl" }
    }
}

#[derive(Clone)]
pub struct Libc {
    pub flavour: Flavour,
    pub version: Option<Version>,
    pub library: Binary,
    /// Where its loader looks last.
    pub default_folders: Vec<PathBuf>,
}

impl Libc {
    /// Nothing for a static program, or one whose loader is missing.
    pub fn of_program(rootfs: &Rootfs, program: &Elf) -> Option<Self> {
        let named = Path::new(program.interpreter.as_ref()?);
        let loader = rootfs.canonical(named)?;
        if named.to_string_lossy().contains("ld-musl-") {
            return Self::at(rootfs, named);
        }
        let multiarch = format!(
            "{}-linux-gnu",
            Architecture::of_elf(program.machine)?.machine
        );
        let multiarch = ["/lib", "/usr/lib"].map(|top| Path::new(top).join(&multiarch));
        let folders = [
            loader.parent()?,
            &multiarch[0],
            &multiarch[1],
            Path::new("/lib64"),
            Path::new("/usr/lib64"),
            Path::new("/lib"),
            Path::new("/usr/lib"),
        ];
        folders
            .iter()
            .filter_map(|folder| Self::at(rootfs, &folder.join("libc.so.6")))
            .find(|libc| libc.library.elf.can_load(program))
    }

    pub fn at(rootfs: &Rootfs, path: &Path) -> Option<Self> {
        let library = Binary::at(rootfs, path)?;
        let stated = library.elf.libc_release.as_deref().and_then(Version::parse);
        if path.to_string_lossy().contains("ld-musl-") {
            let listed = rootfs.text(format!(
                "/etc/ld-musl-{}.path",
                Architecture::of_elf(library.elf.machine)?.machine
            ));
            let listed = listed.as_deref().unwrap_or("/lib:/usr/local/lib:/usr/lib");
            let default_folders = listed
                .split([':', '\n'])
                .filter(|folder| folder.starts_with('/'))
                .map(PathBuf::from)
                .collect();
            return Some(Self {
                flavour: Flavour::Musl,
                version: stated,
                library,
                default_folders,
            });
        }
        let defined = highest_defined(&library.elf, "GLIBC")?;
        // The built-in folders are set by the distribution: Debian's have the machine's name in them.
        let own = path.parent()?;
        let others = match own
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|name| name.contains("-linux-"))
        {
            Some(triplet) => {
                vec![
                    format!("/lib/{triplet}"),
                    format!("/usr/lib/{triplet}"),
                    "/lib".into(),
                    "/usr/lib".into(),
                ]
            }
            None if own.ends_with("lib64") => vec!["/lib64".into(), "/usr/lib64".into()],
            None => vec!["/lib".into(), "/usr/lib".into()],
        };
        let default_folders = others
            .into_iter()
            .map(PathBuf::from)
            .chain([own.to_owned()])
            .collect();
        Some(Self {
            flavour: Flavour::Glibc,
            version: stated.or(Some(defined)),
            library,
            default_folders,
        })
    }

    pub fn glibc_version(&self) -> Option<&Version> {
        self.version
            .as_ref()
            .filter(|_| self.flavour == Flavour::Glibc)
    }
}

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
        formatter.write_str(self.flavour.name())?;
        self.version
            .iter()
            .try_for_each(|version| write!(formatter, " {version}"))
    }
}
