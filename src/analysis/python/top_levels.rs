//! What an installed distribution offers for import, and which of that users mean by its name.

use std::collections::BTreeSet;
use std::path::Path;

use super::packages::Package;
use crate::formats::pip::requirement::normalise_name;
use crate::image::rootfs::tree::Rootfs;

/// Folders of a source tree that careless packaging installs beside the package.
const STRAYS: [&str; 12] = [
    "benchmarks",
    "bin",
    "build",
    "conftest",
    "doc",
    "docs",
    "examples",
    "scripts",
    "setup",
    "test",
    "tests",
    "tools",
];

/// Returns the dotted names of a distribution's outermost packages and modules. Within a namespace they have dots, as
/// `orbax.checkpoint`.
pub fn modules_of(rootfs: &Rootfs, package: &Package) -> Vec<String> {
    let mut modules = BTreeSet::new();
    let text = |name: &str| {
        rootfs
            .text(package.metadata.as_ref()?.join(name))
            .map(String::from)
    };
    for path in text("RECORD").unwrap_or_default().lines() {
        modules.extend(module_at(path));
    }
    // An editable install lists only its hook, and a distribution's packages have no RECORD.
    if modules.is_empty() {
        modules.extend(
            text("top_level.txt")
                .unwrap_or_default()
                .lines()
                .map(|name| name.replace('/', ".")),
        );
    }
    if modules.is_empty() {
        modules.insert(package.name.replace('-', "_"));
    }
    modules
        .into_iter()
        .filter(|module| module.split('.').all(is_identifier))
        .collect()
}

/// Returns the module that a line of RECORD's excerpt stands for, if it is one.
fn module_at(path: &str) -> Option<String> {
    if let Some(folder) = path.strip_suffix("/__init__.py") {
        return Some(folder.replace('/', "."));
    }
    let is_module = !path.contains('/')
        && Path::new(path)
            .extension()
            .is_some_and(|ending| ending == "py" || ending == "so");
    let name = path.split('.').next()?;
    (is_module && !name.starts_with("__editable__")).then(|| name.into())
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_alphanumeric() || letter == '_')
}

/// Returns the module whose name is most like the distribution's. The others are helpers, or parts that need more.
pub fn main_module<'a>(package: &Package, modules: &'a [String]) -> Option<&'a str> {
    let likeness = |module: &str| {
        let name = normalise_name(module);
        let is_public = !module.starts_with('_');
        let similarity = (strsim::jaro_winkler(&name, &package.name) * 1000.0) as u32;
        (
            is_public,
            name == package.name,
            package.name.contains(&name),
            similarity,
        )
    };
    let is_meant =
        |module: &&String| !STRAYS.contains(&module.as_str()) || **module == package.name;
    modules
        .iter()
        .filter(is_meant)
        .map(String::as_str)
        .max_by_key(|module| likeness(module))
}
