//! The manylinux policies: which symbol versions and outside libraries each tag allows.

use std::sync::LazyLock;

use object::elf::{EM_AARCH64, EM_X86_64};
use serde::Deserialize;

use super::packages::Package;
use crate::analysis::index::Binary;
use crate::common::table::table;
use crate::common::version::{Version, split_symbol_version};
use crate::formats::elf::file::{VersionNeed, library_stem};
use crate::formats::libc::Flavour;
use crate::formats::oci::platform::Architecture;

#[derive(Deserialize)]
struct Table {
    symbol_versions: SymbolVersions,
    system_libraries: SystemLibraries,
}

#[derive(Deserialize)]
struct SymbolVersions {
    /// Oldest first.
    policies: Vec<ManylinuxPolicy>,
}

/// The highest symbol versions that every mainstream distribution with this glibc has.
#[derive(Deserialize)]
struct ManylinuxPolicy {
    glibc: Version,
    glibcxx: Version,
    cxxabi: Version,
    gcc: Version,
}

#[derive(Deserialize)]
struct SystemLibraries {
    names: Vec<String>,
}

static TABLE: LazyLock<Table> = table!("manylinux.toml");

/// Whether a wheel may count on the system for this library.
pub fn is_system_library(name: &str) -> bool {
    let loaders = ["ld-linux", "ld64", "ld-musl", "libc.musl"];
    let is_loader = loaders.iter().any(|start| name.starts_with(start));
    is_loader
        || TABLE
            .system_libraries
            .names
            .iter()
            .any(|known| known == library_stem(name))
}

/// The glibc release that has this version of the C library's own symbols.
pub fn glibc_needed(need: &VersionNeed) -> Option<Version> {
    match split_symbol_version(&need.version) {
        Some(("GLIBC", version)) => Some(version),
        _ => (need.version == "GLIBC_ABI_DT_RELR").then(|| Version::from_parts(&[2, 36])),
    }
}

/// `None` for a glibc that is older or newer than every policy.
fn policy_for(glibc: &Version) -> Option<&'static ManylinuxPolicy> {
    let policies = &TABLE.symbol_versions.policies;
    if glibc.part(1) > policies.last()?.glibc.part(1) {
        return None;
    }
    policies.iter().rfind(|policy| policy.glibc <= *glibc)
}

/// Whether every mainstream distribution with this glibc has what is needed.
fn allows(glibc: &Version, machine: u16, need: &VersionNeed) -> bool {
    // The policies for aarch64 differ in two places.
    let is_aarch64 = machine == EM_AARCH64.0;
    if let Some(needed) = glibc_needed(need) {
        let is_excepted = is_aarch64 && glibc.part(1) == 17 && needed.part(1) == 18;
        return needed <= *glibc || is_excepted;
    }
    let policy = if is_aarch64 && glibc.part(1) == 26 {
        policy_for(&Version::from_parts(&[2, 27]))
    } else {
        policy_for(glibc)
    };
    let Some(policy) = policy else {
        return true;
    };
    match split_symbol_version(&need.version) {
        Some(("GLIBCXX", version)) => version <= policy.glibcxx,
        Some(("CXXABI", version)) => version <= policy.cxxabi,
        // Other machines number libgcc's versions differently.
        Some(("GCC", version)) if machine == EM_X86_64.0 => version <= policy.gcc,
        _ => true,
    }
}

/// What a system with this glibc cannot be counted on for, the highest need of the C library last.
pub fn needs_beyond<'a>(
    package: &'a Package,
    glibc: &Version,
) -> Vec<(&'a Binary, &'a VersionNeed)> {
    let mut beyond = package.outside_needs();
    beyond.retain(|(binary, need)| !allows(glibc, binary.elf.machine, need));
    beyond.sort_by_key(|(_, need)| (glibc_needed(need), split_symbol_version(&need.version)));
    beyond
}

/// The highest version of each family, the C library's first.
pub fn highest_of_each<'a>(needs: &[(&Binary, &'a VersionNeed)]) -> Vec<&'a str> {
    let mut names: Vec<&str> = needs
        .iter()
        .rev()
        .map(|(_, need)| need.version.as_str())
        .collect();
    names.dedup_by_key(|name| name.split('_').next().map(str::to_owned));
    names
}

/// The lowest tag that its symbol versions allow. Outside libraries do not count: ROCm's and CUDA's are normal.
pub fn earned_tag(package: &Package) -> Option<String> {
    let machine = Architecture::of_elf(package.main_binaries().first()?.elf.machine)?;
    if package.flavour() == Some(Flavour::Musl) {
        return Some(format!("musllinux_1_2_{}", machine.machine));
    }
    let needs = package.outside_needs();
    let oldest = if matches!(machine.oci, "amd64" | "386") {
        5
    } else {
        17
    };
    let mut minors: Vec<u32> = TABLE
        .symbol_versions
        .policies
        .iter()
        .map(|policy| policy.glibc.part(1))
        .collect();
    minors.extend(minors.last()? + 1..60);
    for minor in minors.into_iter().filter(|&minor| minor >= oldest) {
        let glibc = Version::from_parts(&[2, minor]);
        if needs
            .iter()
            .all(|(binary, need)| allows(&glibc, binary.elf.machine, need))
        {
            return Some(format!("manylinux_2_{minor}_{}", machine.machine));
        }
    }
    None
}
