//! Which files of the user's folder a project is built from.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::common::error::{Result, bail};

/// The folders that tools leave anywhere in a project.
const LEFT_BY_TOOLS: [&str; 9] = [
    ".git",
    "__pycache__",
    ".tox",
    ".nox",
    ".pixi",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    "node_modules",
];
/// A folder with one of these is an environment, or holds what an earlier build compiled.
const SIGNS_OF_AN_OUTPUT: [&str; 4] = [
    "pyvenv.cfg",
    "conda-meta",
    "CMakeCache.txt",
    "meson-private",
];
/// The files that say how a project is built.
const BUILD_FILES: [&str; 6] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "CMakeLists.txt",
    "meson.build",
    "Cargo.toml",
];

/// Outputs, by their paths in the project. An old `build/lib` would put deleted files into the wheel.
static OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(dist|build/(lib|(lib|temp|bdist|scripts)[.-][^/]*)|pylock[^/]*\.toml)$|\.(sif|egg-info)$|\.sifready[^/]*$").expect("valid")
});
static PATH_OUTSIDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\.\./|["']\.\.["']|parent\.parent|parents\["#).expect("valid"));
static VERSION_FROM_GIT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("setuptools[-_]scm|hatch[-_]vcs|use_scm_version").expect("valid"));

/// The files of a project's folder, by their paths in it, without what tools have left there.
pub fn files_of(folder: &Path) -> Result<Vec<PathBuf>> {
    let relative = |found: &DirEntry| {
        found
            .path()
            .strip_prefix(folder)
            .unwrap_or(found.path())
            .to_owned()
    };
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name();
    let is_kept = |found: &DirEntry| found.depth() == 0 || !is_left_over(found, &relative(found));

    let mut files = Vec::new();
    for found in walk.into_iter().filter_entry(is_kept) {
        match found {
            Ok(found) => files.extend(found.file_type().is_file().then(|| relative(&found))),
            Err(error) if is_a_useless_link(&error) => {}
            Err(error) => bail!("{error}"),
        }
    }
    Ok(files)
}

fn is_left_over(found: &DirEntry, relative: &Path) -> bool {
    let has_sign = |sign: &&str| found.path().join(sign).exists();
    LEFT_BY_TOOLS.iter().any(|name| found.file_name() == *name)
        || OUTPUT.is_match(&relative.to_string_lossy())
        || (found.file_type().is_dir() && SIGNS_OF_AN_OUTPUT.iter().any(has_sign))
}

/// Whether a walk has met a link that leads nowhere, or in a circle.
fn is_a_useless_link(error: &walkdir::Error) -> bool {
    error.depth() > 0
        && error
            .io_error()
            .is_none_or(|cause| cause.kind() == io::ErrorKind::NotFound)
}

/// Whether a project's build reads files above its folder, as the bindings in a larger repository do.
pub fn reaches_outside(project: &Path) -> bool {
    build_files_match(project, &PATH_OUTSIDE)
}

/// Whether a project's build asks git for its version, and often for its list of files too.
pub fn asks_git(project: &Path) -> bool {
    build_files_match(project, &VERSION_FROM_GIT)
}

fn build_files_match(project: &Path, pattern: &Regex) -> bool {
    let mut texts = BUILD_FILES
        .iter()
        .filter_map(|name| fs::read_to_string(project.join(name)).ok());
    texts.any(|text| pattern.is_match(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_tools_left_is_no_part_of_a_project() {
        let folder = tempfile::tempdir().unwrap();
        let kept = ["a/dist/b.py", "a/lib.py", "build/build.py", "setup.py"];
        let left = [
            ".git/HEAD",
            ".venv/pyvenv.cfg",
            "a.egg-info/PKG-INFO",
            "a/__pycache__/b.pyc",
            "build/lib/a/old.py",
            "build/lib.linux-x86_64/a.so",
            "cmake/CMakeCache.txt",
            "dist/a.whl",
            "out.sif",
            "pylock.toml",
        ];
        for name in kept.iter().chain(&left) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        std::os::unix::fs::symlink("nowhere", folder.path().join("dangling")).unwrap();
        std::os::unix::fs::symlink("..", folder.path().join("a/circle")).unwrap();
        assert_eq!(files_of(folder.path()).unwrap(), kept.map(PathBuf::from));
    }
}
