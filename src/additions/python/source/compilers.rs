//! Whether a project needs a compiler, and which one an image lacks.

use std::path::{Path, PathBuf};

use crate::analysis::ownership::installing::{SystemInstall, SystemNeed};
use crate::analysis::python::interpreters::Python;
use crate::analysis::startup::environment::Environment;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::Image;

/// Each of these can drive a compiler.
const BUILD_FILES: [&str; 4] = ["setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml"];
/// The folders whose code is not built into a wheel.
const ASIDES: [&str; 6] = ["test", "tests", "doc", "docs", "examples", "benchmarks"];

/// A compiler that a system's package manager installs.
pub struct Compiler {
    /// The usual one comes first.
    programs: [&'static str; 3],
    /// The endings of the files that it compiles.
    endings: &'static [&'static str],
    /// The words by which a build that has failed asks for it.
    signs: &'static [&'static str],
}

/// Rust's linker is the C compiler.
static COMPILERS: [Compiler; 3] = [
    Compiler {
        programs: ["gcc", "cc", "clang"],
        endings: &["c", "pyx", "rs"],
        signs: &["gcc", "cc'", "C compiler"],
    },
    Compiler {
        programs: ["g++", "c++", "clang++"],
        endings: &["cc", "cpp", "cxx", "cu"],
        signs: &["g++", "c++", "cc1plus", "CXX"],
    },
    Compiler {
        programs: ["gfortran", "flang", "f95"],
        endings: &["f", "F", "f90", "F90"],
        signs: &["gfortran", "Fortran compiler"],
    },
];

/// The compilers that a project with these files probably runs. A pure project has none.
pub fn compilers_for(files: &[PathBuf]) -> Vec<&'static Compiler> {
    if !files
        .iter()
        .any(|path| BUILD_FILES.iter().any(|name| path == Path::new(name)))
    {
        return Vec::new();
    }
    let is_an_aside = |path: &Path| {
        path.iter()
            .any(|name| ASIDES.iter().any(|aside| name == *aside))
    };
    let sources = files.iter().filter(|path| !is_an_aside(path));
    let endings: Vec<&str> = sources
        .filter_map(|path| path.extension()?.to_str())
        .collect();
    let is_used = |compiler: &&Compiler| {
        compiler
            .endings
            .iter()
            .any(|ending| endings.contains(ending))
    };
    COMPILERS.iter().filter(is_used).collect()
}

/// Says which `--post` line brings the compilers and headers that a failed build lacked. `None` where the image has them.
/// `expected` are those that the project's files call for, and `printed` is the build's output.
pub fn advice(
    image: &Image,
    python: &Python,
    expected: &[&Compiler],
    printed: &str,
) -> Option<String> {
    let environment = Environment::evaluate(image);
    let has = |name: &&str| {
        environment
            .folders("PATH")
            .any(|folder| image.rootfs.is_file(folder.join(name)))
    };
    let is_wanted = |compiler: &&Compiler| {
        expected.iter().any(|own| own.programs == compiler.programs)
            || compiler.signs.iter().any(|sign| printed.contains(sign))
    };
    let lacking = COMPILERS
        .iter()
        .filter(is_wanted)
        .filter(|compiler| !compiler.programs.iter().any(has));
    let mut names: Vec<&str> = lacking.map(|compiler| compiler.programs[0]).collect();
    let mut needs: Vec<SystemNeed> = names
        .iter()
        .map(|name| SystemNeed::Program((*name).into()))
        .collect();
    if !python.has_headers(&image.rootfs) && (!needs.is_empty() || printed.contains("Python.h")) {
        names.push("Python's headers");
        needs.extend(python.version_text().map(SystemNeed::PythonHeaders));
    }
    if needs.is_empty() {
        return None;
    }
    let command = SystemInstall::of(&image.rootfs, needs).command?;
    Some(format!(
        "The image lacks {}. Add: --post {}",
        names.join(" and "),
        quote_if_needed(&command)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiled_code_counts_only_with_a_file_that_builds_it() {
        let names = |files: &str| {
            let files: Vec<PathBuf> = files.split(' ').map(PathBuf::from).collect();
            Vec::from_iter(
                compilers_for(&files)
                    .iter()
                    .map(|compiler| compiler.programs[0]),
            )
            .join(" ")
        };
        assert_eq!(names("setup.py src/a.pyx src/b.F90"), "gcc gfortran");
        assert_eq!(names("CMakeLists.txt a.cpp"), "g++");
        assert_eq!(names("setup.py tests/a.c"), "");
        assert_eq!(names("pyproject.toml a/template.c"), "");
    }
}
