//! The command that installs a missing library, in the words of the image's own distribution.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::ownership::distribution::Family;
use crate::common::table::table;
use crate::formats::shell::quote::quote_if_needed;

#[derive(Deserialize)]
struct Table {
    /// By soname.
    packages: HashMap<String, String>,
}

static DEBIAN: LazyLock<Table> = table!("debian_libraries.toml");

/// An image whose distribution is not known gets Debian's, which most are built on.
pub fn install_command(context: &Context, libraries: &BTreeSet<&str>) -> String {
    let words = |spell: fn(&str) -> String| {
        let quoted: Vec<String> = libraries
            .iter()
            .map(|name| quote_if_needed(&spell(name)))
            .collect();
        quoted.join(" ")
    };
    match Family::of(context.rootfs) {
        Some(Family::Dnf) => format!("`dnf install {}`", words(rpm_capability)),
        Some(Family::Zypper) => format!("`zypper install {}`", words(rpm_capability)),
        Some(Family::Apk) => format!("`apk add {}`", words(|name| format!("so:{name}"))),
        Some(Family::Apt) => apt_command(libraries),
        None => format!("on Debian or Ubuntu, {}", apt_command(libraries)),
    }
}

/// Such a distribution finds the package by the library's name.
fn rpm_capability(library: &str) -> String {
    format!("{library}()(64bit)")
}

fn apt_command(libraries: &BTreeSet<&str>) -> String {
    let packages: BTreeSet<&str> = libraries
        .iter()
        .filter_map(|name| DEBIAN.packages.get(*name))
        .map(String::as_str)
        .collect();
    let mut steps = Vec::new();
    if !packages.is_empty() {
        steps.push(format!(
            "`apt-get install {}`",
            Vec::from_iter(packages).join(" ")
        ));
    }
    if let Some(other) = libraries
        .iter()
        .find(|name| !DEBIAN.packages.contains_key(**name))
    {
        steps.push(format!(
            "install the package that `apt-file search {}` names",
            quote_if_needed(other)
        ));
    }
    steps.join(", and ")
}

pub fn is_in_conda(context: &Context, file: &Path) -> bool {
    let prefixes = &Index::of(context).conda_prefixes;
    prefixes.iter().any(|prefix| file.starts_with(prefix))
}

/// Whether Debian is known to have a package with this very library.
pub fn is_packaged(library: &str) -> bool {
    DEBIAN.packages.contains_key(library)
}
