//! The installations of R, and the packages that have compiled code.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::index::{Binary, Index, is_in_a_cache};
use super::linker::library_path_of;
use super::programs::{is_home, is_left_in_a_home};
use super::python::source::has_interpreter;
use super::shell::value::SearchPath;
use super::startup::trace::Startup;
use crate::input::inspect::interest::{Interest, Keep};

/// R's launcher sources this file to set LD_LIBRARY_PATH.
pub const R_LIBRARY_PATHS: Interest = Interest {
    wants: |file| file.name == "ldpaths",
    keep: Keep::Content,
};

/// A script's text shows which packages the job uses.
pub const R_SCRIPTS: Interest = Interest {
    wants: |file| {
        file.name.ends_with(".R")
            || file.name.ends_with(".r")
            || has_interpreter(file.head, "Rscript")
    },
    keep: Keep::Stashed,
};

/// One R.
pub struct Installation {
    pub home: PathBuf,
    /// What the launcher script starts in the end.
    pub interpreter: Binary,
    /// The command starts `R` or `Rscript`.
    pub is_command: bool,
    pub packages: Vec<CompiledPackage>,
}

/// A package whose `library()` opens a shared object.
pub struct CompiledPackage {
    pub name: String,
    /// The folder of packages that it is in.
    pub library: PathBuf,
    pub object: Binary,
}

pub fn is_interpreter(path: &Path) -> bool {
    path.ends_with("bin/exec/R")
}

impl Installation {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(discover).as_slice()
    }

    /// Returns the prefix that R is installed in: `/opt/conda` for `/opt/conda/lib/R`.
    fn prefix(&self) -> &Path {
        self.home.ancestors().nth(2).unwrap_or(&self.home)
    }

    /// Returns the LD_LIBRARY_PATH that R's launcher sets: R's own libraries, the configured folders and Java's, before
    /// the inherited ones.
    pub fn library_path(&self, context: &Context) -> SearchPath {
        let mut folders = vec![self.home.join("lib").display().to_string()];
        let settings = context
            .rootfs
            .text(self.home.join("etc/ldpaths"))
            .unwrap_or_default();
        for line in settings
            .lines()
            .filter(|line| line.contains("R_LD_LIBRARY_PATH"))
        {
            let words = line
                .split([':', '=', '"', ' '])
                .map(|word| word.trim_end_matches('}'));
            folders.extend(
                words
                    .filter(|word| word.starts_with('/'))
                    .map(str::to_owned),
            );
        }
        for jvm in Index::of(context).copies_of("libjvm.so") {
            folders.extend(jvm.parent().map(|folder| folder.display().to_string()));
        }
        let inherited = library_path_of(context, None);
        folders.push(inherited.folders.clone());
        SearchPath {
            folders: folders.join(":"),
            ..*inherited
        }
    }
}

fn discover(context: &Context) -> Vec<Installation> {
    let index = Index::of(context);
    let mut installations = Vec::new();
    for binary in &index.binaries {
        if is_interpreter(&binary.path)
            && !is_in_a_cache(context.rootfs, &binary.path)
            && let Some(home) = binary.path.ancestors().nth(3)
        {
            installations.push(Installation {
                home: home.into(),
                interpreter: binary.clone(),
                is_command: false,
                packages: Vec::new(),
            });
        }
    }
    installations.retain(|r| !is_left_in_a_home(context, r.prefix()));
    if installations.is_empty() {
        return installations;
    }
    for invocation in &Startup::of(context).invocations {
        if invocation.is_certain
            && (invocation.program.ends_with("R") || invocation.program.ends_with("Rscript"))
        {
            let real = context
                .rootfs
                .canonical(&invocation.program)
                .unwrap_or_default();
            let position = nearest(&installations, &real);
            installations[position].is_command = true;
        }
    }
    for package in index
        .binaries
        .iter()
        .filter_map(|binary| package_of(context, binary))
    {
        let position = nearest(&installations, &package.library);
        let r = &mut installations[position];
        // A personal library is read only with that home, which a job does not have.
        if package.library.starts_with(r.prefix()) || !package.library.ancestors().any(is_home) {
            r.packages.push(package);
        }
    }
    installations
}

/// Returns the index of the installation whose prefix holds the path most closely, or else 0.
fn nearest(installations: &[Installation], path: &Path) -> usize {
    let around = (0..installations.len())
        .filter(|&position| path.starts_with(installations[position].prefix()));
    let closest = around.max_by_key(|&position| installations[position].prefix().as_os_str().len());
    closest.unwrap_or(0)
}

/// Returns the installed package whose shared object this is, at `LIBRARY/NAME/libs/NAME.so`.
/// Dots and underscores are ignored, since `data.table` has `data_table.so`.
fn package_of(context: &Context, binary: &Binary) -> Option<CompiledPackage> {
    let libs = binary.path.parent()?;
    let folder = libs.parent()?;
    if !libs.ends_with("libs") || !context.rootfs.exists(folder.join("Meta/package.rds")) {
        return None;
    }
    let name = folder.file_name()?.to_string_lossy();
    let stem = binary.path.file_stem()?.to_string_lossy();
    let simplified = |text: &str| text.replace(['.', '_'], "").to_lowercase();
    if simplified(&stem) != simplified(&name) || is_in_a_cache(context.rootfs, folder) {
        return None;
    }
    Some(CompiledPackage {
        name: name.into(),
        library: folder.parent()?.into(),
        object: binary.clone(),
    })
}
