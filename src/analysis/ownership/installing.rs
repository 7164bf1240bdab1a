//! The command that installs a missing library or program, in the words of the image's own distribution.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;

use super::distribution::DistroFamily;
use crate::common::table::table;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::rootfs::tree::Rootfs;

#[derive(Deserialize)]
struct Table {
    /// By soname.
    packages: HashMap<String, String>,
}

/// A row of `system_programs.toml`.
#[derive(Deserialize)]
struct ProgramPackages {
    apt: String,
    apk: String,
    dnf: String,
    zypper: String,
}

static DEBIAN: LazyLock<Table> = table!("debian_libraries.toml");
static DEBIAN_PERL: LazyLock<HashMap<String, Vec<String>>> = table!("debian_perl.toml");
static PROGRAMS: LazyLock<HashMap<String, ProgramPackages>> = table!("system_programs.toml");

/// Something that a distribution's package provides.
#[derive(Clone, Debug, PartialEq)]
pub enum SystemNeed {
    /// By its soname.
    Library(String),
    Program(String),
    /// The headers of this Python, such as `3.11`.
    PythonHeaders(String),
    /// The `tkinter` of this Python, which distributions package apart from its standard library.
    PythonTk(String),
    /// A Java runtime of at least this release.
    Java(u16),
    /// A module for the distribution's Perl, such as `JSON::XS`.
    PerlModule(String),
}

/// What the image lacks, and how its package manager would bring that.
#[derive(Clone, Debug, PartialEq)]
pub struct SystemInstall {
    pub needs: Vec<SystemNeed>,
    /// A line for `%post`. `None` where the package manager must first be asked which package provides a file.
    pub command: Option<String>,
}

impl SystemInstall {
    /// An image whose distribution is not known gets Debian's command, since most are built on it.
    pub fn of(rootfs: &Rootfs, needs: impl IntoIterator<Item = SystemNeed>) -> Self {
        let family = DistroFamily::of(rootfs).unwrap_or(DistroFamily::Apt);
        let needs: Vec<SystemNeed> = needs.into_iter().collect();
        let packages: Option<BTreeSet<String>> =
            needs.iter().map(|need| need.package(family)).collect();
        let command = packages.map(|packages| {
            format!(
                "{} {}",
                install_command(rootfs, family),
                Vec::from_iter(packages).join(" ")
            )
        });
        Self { needs, command }
    }
}

impl fmt::Display for SystemNeed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Library(name) | Self::Program(name) => formatter.write_str(name),
            Self::Java(least) => write!(formatter, "Java {least}"),
            Self::PerlModule(name) => write!(formatter, "the Perl module {name}"),
            Self::PythonHeaders(version) => write!(formatter, "the headers of Python {version}"),
            Self::PythonTk(version) => write!(formatter, "the tkinter of Python {version}"),
        }
    }
}

impl SystemNeed {
    /// The words by which this family's package manager knows it, quoted for a shell. `None` where they are not known.
    pub fn package(&self, family: DistroFamily) -> Option<String> {
        Some(match (self, family) {
            (Self::Library(soname), DistroFamily::Apt) => DEBIAN.packages.get(soname)?.clone(),
            (Self::Library(soname), DistroFamily::Apk) => quote_if_needed(&format!("so:{soname}")),
            (Self::Library(soname), DistroFamily::Dnf | DistroFamily::Zypper) => format!(
                "\"{}()(64bit)\"",
                Some(soname).filter(|name| quote_if_needed(name) == **name)?
            ),
            (Self::PythonHeaders(version), DistroFamily::Apt) => format!("libpython{version}-dev"),
            (Self::PythonHeaders(_), DistroFamily::Apk) => "python3-dev".into(),
            (Self::PythonHeaders(version), DistroFamily::Dnf | DistroFamily::Zypper) => {
                format!("/usr/include/python{version}/Python.h")
            }
            (Self::PythonTk(version), DistroFamily::Apt) => format!("python{version}-tk"),
            (Self::PythonTk(_), DistroFamily::Apk) => "python3-tkinter".into(),
            (Self::PythonTk(version), DistroFamily::Dnf | DistroFamily::Zypper) => {
                format!("/usr/lib64/python{version}/tkinter/__init__.py")
            }
            (Self::Java(least), _) => java_package(*least, family)?,
            (Self::PerlModule(name), DistroFamily::Apt) => DEBIAN_PERL
                .iter()
                .find(|(_, modules)| modules.contains(name))?
                .0
                .clone(),
            (Self::PerlModule(_), DistroFamily::Apk) => return None,
            (Self::PerlModule(name), DistroFamily::Dnf | DistroFamily::Zypper) => {
                quote_if_needed(&format!("perl({name})"))
            }
            (Self::Program(name), _) => match (PROGRAMS.get(name), family) {
                (Some(row), DistroFamily::Apt) => row.apt.clone(),
                (Some(row), DistroFamily::Apk) => row.apk.clone(),
                (Some(row), DistroFamily::Dnf) => row.dnf.clone(),
                (Some(row), DistroFamily::Zypper) => row.zypper.clone(),
                (None, DistroFamily::Apk) => quote_if_needed(&format!("cmd:{name}")),
                (None, DistroFamily::Dnf | DistroFamily::Zypper) => {
                    quote_if_needed(&format!("/usr/bin/{name}"))
                }
                (None, DistroFamily::Apt) => return None,
            },
        })
    }
}

/// The package of the first Java with long-term support that is at least this release.
fn java_package(least: u16, family: DistroFamily) -> Option<String> {
    let release = [11, 17, 21, 25]
        .into_iter()
        .find(|release| *release >= least)?;
    Some(match family {
        DistroFamily::Apt => format!("openjdk-{release}-jre-headless"),
        DistroFamily::Apk => format!("openjdk{release}-jre-headless"),
        DistroFamily::Dnf | DistroFamily::Zypper => format!("java-{release}-openjdk-headless"),
    })
}

/// The start of a line that installs packages without asking.
pub fn install_command(rootfs: &Rootfs, family: DistroFamily) -> &'static str {
    match family {
        DistroFamily::Apt => "apt-get update && apt-get install -y --no-install-recommends",
        DistroFamily::Apk => "apk add",
        DistroFamily::Zypper => "zypper -n install",
        DistroFamily::Dnf if rootfs.exists("/usr/bin/dnf") => "dnf install -y",
        DistroFamily::Dnf if rootfs.exists("/usr/bin/microdnf") => "microdnf install -y",
        DistroFamily::Dnf if rootfs.exists("/usr/bin/yum") => "yum install -y",
        DistroFamily::Dnf => "dnf install -y",
    }
}

/// Whether Debian is known to have a package with this very library.
pub fn is_packaged(library: &str) -> bool {
    DEBIAN.packages.contains_key(library)
}
