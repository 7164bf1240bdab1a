//! The installed packages as lines of a pip constraints file.

use std::collections::BTreeMap;

use pep508_rs::PackageName;
use pep508_rs::pep440_rs::Version;

use super::interpreters::Python;
use super::packages::Packages;
use crate::analysis::context::Context;

/// The version of each package that this Python imports. One whose name or version pip would refuse is left out.
pub fn pins(context: &Context, python: &Python) -> BTreeMap<String, Version> {
    let mut pins = BTreeMap::new();
    for (_, package) in Packages::of(context).visible_to(python) {
        if package.name.parse::<PackageName>().is_ok()
            && let Ok(version) = package.version.parse()
        {
            pins.entry(package.name.clone()).or_insert(version);
        }
    }
    pins
}

pub fn pin_lines(pins: &BTreeMap<String, Version>) -> Vec<String> {
    pins.iter()
        .map(|(name, version)| format!("{name}=={version}"))
        .collect()
}
