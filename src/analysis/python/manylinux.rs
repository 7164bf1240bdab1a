//! The manylinux policies: which symbol versions and outside libraries each tag allows.

use super::packages::Package;
use crate::analysis::index::Binary;
use crate::analysis::linker::libc::Flavour;
use crate::common::version::{Version, split_symbol_version};
use crate::formats::elf::file::VersionNeed;
use crate::formats::oci::platform::Architecture;

/// The glibc minor version of a tag, and its highest GLIBCXX 3.4.x, CXXABI 1.3.x and GCC on x86_64.
/// The figures are those of auditwheel 6.8.2's policy file.
const POLICIES: [(u32, u32, u32, [u32; 2]); 16] = [
    (5, 8, 1, [4, 2]),
    (12, 13, 3, [4, 3]),
    (17, 19, 7, [4, 8]),
    (24, 22, 10, [4, 8]),
    (26, 22, 10, [4, 8]),
    (27, 24, 11, [7, 0]),
    (28, 24, 11, [7, 0]),
    (31, 28, 12, [7, 0]),
    (34, 29, 13, [7, 0]),
    (35, 30, 13, [12, 0]),
    (36, 30, 13, [12, 0]),
    (37, 30, 13, [12, 0]),
    (38, 30, 13, [12, 0]),
    (39, 33, 15, [14, 0]),
    (40, 33, 15, [14, 0]),
    (41, 33, 15, [14, 0]),
];

const SYSTEM_LIBRARIES: &str = "libc libm libmvec libdl librt libpthread libutil libnsl libanl libresolv libgcc_s libstdc++ \
    libatomic libz libexpat libGL libX11 libXext libXrender libICE libSM libglib-2.0 libgobject-2.0 libgthread-2.0";

/// Whether a wheel may count on the system for this library.
pub fn is_system_library(name: &str) -> bool {
    let stem = name.split(".so").next().unwrap_or(name);
    ["ld-linux", "ld64", "ld-musl", "libc.musl"]
        .iter()
        .any(|start| stem.starts_with(start))
        || SYSTEM_LIBRARIES.split(' ').any(|known| known == stem)
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlatformTag<'a> {
    pub text: &'a str,
    pub flavour: Flavour,
    pub version: Version,
    pub machine: &'a str,
}

impl<'a> PlatformTag<'a> {
    /// Nothing for `any` and plain `linux_*`, which promise nothing.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (flavour, rest) = text
            .strip_prefix("manylinux")
            .map(|rest| (Flavour::Glibc, rest))
            .or(text
                .strip_prefix("musllinux")
                .map(|rest| (Flavour::Musl, rest)))?;
        let legacy = [("1_", 5), ("2010_", 12), ("2014_", 17)]
            .iter()
            .find_map(|(year, minor)| Some(([2, *minor], rest.strip_prefix(year)?)));
        let (version, machine) = legacy.or_else(|| {
            let mut parts = rest.strip_prefix('_')?.splitn(3, '_');
            Some((
                [parts.next()?.parse().ok()?, parts.next()?.parse().ok()?],
                parts.next()?,
            ))
        })?;
        Some(Self {
            text,
            flavour,
            version: Version::of(&version),
            machine,
        })
    }

    /// A wheel with several tags must honour the lowest.
    pub fn lowest_of(package: &'a Package) -> Option<Self> {
        package
            .tags
            .iter()
            .filter_map(|tag| Self::parse(&tag.platform))
            .min_by(|a, b| a.version.cmp(&b.version))
    }
}

/// The glibc release that has this version of the C library's own symbols.
pub fn glibc_needed(need: &VersionNeed) -> Option<Version> {
    match split_symbol_version(&need.version) {
        Some(("GLIBC", version)) => Some(version),
        _ => (need.version == "GLIBC_ABI_DT_RELR").then(|| Version::of(&[2, 36])),
    }
}

/// Whether every mainstream distribution with this glibc has what is needed.
fn allows(glibc: &Version, machine: u16, need: &VersionNeed) -> bool {
    let is_aarch64 = Architecture::of_elf(machine).is_some_and(|known| known.oci == "arm64");
    let minor = glibc.part(1);
    if let Some(needed) = glibc_needed(need) {
        return needed <= *glibc || (is_aarch64 && (minor, needed.part(1)) == (17, 18));
    }
    let row = if is_aarch64 && minor == 26 { 27 } else { minor };
    let Some(&(_, glibcxx, cxxabi, gcc)) = POLICIES
        .iter()
        .rfind(|policy| policy.0 <= row)
        .filter(|_| minor <= 41)
    else {
        return true;
    };
    match split_symbol_version(&need.version) {
        Some(("GLIBCXX", version)) => version <= Version::of(&[3, 4, glibcxx]),
        Some(("CXXABI", version)) => version <= Version::of(&[1, 3, cxxabi]),
        // Other machines number libgcc's versions differently.
        Some(("GCC", version)) => machine != 62 || version <= Version::of(&gcc),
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
    let first = if matches!(machine.oci, "amd64" | "386") {
        5
    } else {
        17
    };
    let mut minors = POLICIES
        .iter()
        .map(|policy| policy.0)
        .chain(42..60)
        .filter(|&minor| minor >= first);
    let minor = minors.find(|&minor| {
        needs
            .iter()
            .all(|(binary, need)| allows(&Version::of(&[2, minor]), binary.elf.machine, need))
    })?;
    Some(format!("manylinux_2_{minor}_{}", machine.machine))
}
