//! The programs and libraries that were compiled for this image, and so perhaps for the machine that built it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::context::Context;
use super::index::Binary;
use super::linker::Via;
use super::loading::Loading;
use super::ownership::Ownership;
use super::python::packages::Package;
use super::startup::trace::Startup;

/// Returns the files that something loads and no package manager owns, except those that are chosen to
/// suit the processor.
pub fn built_in_place<'c>(context: &'c Context) -> Vec<&'c Binary> {
    let loaded = &Loading::of(context).loaded;
    let mut published = HashSet::new();
    for package in Package::all(context) {
        if !is_built_by_pip(package) {
            published.extend(package.binaries.iter().map(|binary| binary.id));
        }
    }
    let mut needed_by_a_chooser = HashSet::new();
    for (binary, _) in loaded.values() {
        if binary
            .elf
            .instructions
            .as_ref()
            .is_some_and(|found| found.asks_the_processor)
        {
            needed_by_a_chooser.extend(&binary.elf.needed);
        }
    }
    let mut found = Vec::new();
    for (path, (binary, via)) in loaded {
        let is_owned = published.contains(&binary.id)
            || is_in_conda_lib(context, path)
            || Ownership::of(context).owner(binary.id).is_some();
        let is_chosen = (is_one_of_several_builds(path) && !is_named_by_the_job(context, binary))
            || (*via != Via::Opened
                && binary
                    .elf
                    .soname
                    .as_ref()
                    .is_some_and(|name| needed_by_a_chooser.contains(name)));
        if !is_owned && !is_chosen {
            found.push(binary);
        }
    }
    found
}

/// Whether a package was built where it is installed: it has no version, or a plain `linux_` tag, which PyPI refuses.
fn is_built_by_pip(package: &Package) -> bool {
    package.version.is_empty()
        || package
            .tags
            .iter()
            .any(|tag| tag.to_string().contains("-linux_"))
}

fn is_in_conda_lib(context: &Context, path: &Path) -> bool {
    let mut folders = path.ancestors().filter(|folder| folder.ends_with("lib"));
    folders.any(|lib| context.rootfs.exists(lib.with_file_name("conda-meta")))
}

/// Whether the path names a build for one kind of processor, such as `bwa-mem2.avx512bw` or `bin.AVX2_256/gmx`.
/// A wrapper or the loader chooses among such builds.
pub fn is_one_of_several_builds(path: &Path) -> bool {
    static VARIANT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i)avx|sse[234]|bmi2|hwcaps|x86.64.v[234]|haswell|skylake|icelake|znver|zen[2-5]",
        )
        .expect("valid")
    });
    VARIANT.is_match(&path.to_string_lossy())
}

fn is_named_by_the_job(context: &Context, binary: &Binary) -> bool {
    let mut starts = Startup::of(context).invocations.iter();
    starts.any(|start| {
        start.is_job && start.is_certain && context.rootfs.find(&start.program) == Some(binary.id)
    })
}
