//! The two C libraries, and which of them an ELF file is built for.

use super::elf::file::{Elf, VersionNeed};

/// The two C libraries, whose loaders search differently and cannot load each other's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flavour {
    Glibc,
    Musl,
}

impl Flavour {
    /// Returns the C library that a file is linked against, or `None` for a static binary or one that
    /// needs no C library.
    pub fn of(elf: &Elf) -> Option<Self> {
        let mut names = elf.needed.iter().chain(&elf.interpreter);
        if names.any(|name| name.contains("musl-") || name == "libc.so") {
            return Some(Self::Musl);
        }
        // libgcc_s has versions named GLIBC_ on musl too.
        let is_glibcs = |need: &VersionNeed| {
            need.version.starts_with("GLIBC_") && !need.library.starts_with("libgcc_s")
        };
        elf.version_needs
            .iter()
            .any(is_glibcs)
            .then_some(Self::Glibc)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Musl => "musl",
        }
    }
}
