//! The files in which ROCm's libraries keep their GPU code, and which GPUs each file is for.
//!
//! All but a `.kpack` archive are recognised by their paths alone, as in AMD's own packaging.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::cluster::gpu::{Gpu, known_amd_processors};
use crate::cluster::vendor::Vendor;
use crate::common::table::table;
use crate::formats::kpack;
use crate::image::rootfs::tree::Rootfs;
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};
use crate::model::finding::Severity;

const TENSILE_ENDINGS: [&str; 5] = [".dat", ".dat.zlib", ".yaml", ".co", ".hsaco"];
const MIOPEN_ENDINGS: [&str; 4] = [".kdb", ".db.txt", ".fdb.txt", ".model"];

pub const KPACK_TABLES: Interest = Interest {
    wants: |file| file.name.ends_with(".kpack"),
    keep: Keep::FromTable {
        offset: kpack::table_offset,
        read: |_, table| Some(Arc::new(KpackTargets(kpack::targets(table)?))),
    },
};

/// The targets that a `.kpack` archive's own table lists.
#[derive(Debug)]
struct KpackTargets(Vec<String>);

impl Fact for KpackTargets {
    fn retained_bytes(&self) -> usize {
        self.0.iter().map(String::len).sum()
    }
}

/// A row of `src/data/amd_side_files.toml`.
#[derive(Deserialize)]
pub struct Library {
    pub name: String,
    layout: Layout,
    folder: String,
    /// The start of the name of the shared library that reads the files.
    pub file: Option<String>,
    /// The variable that names a folder to read in place of the usual one.
    pub variable: Option<String>,
    pub without: Severity,
    #[serde(default)]
    made_for: Vec<String>,
    pub effect: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Layout {
    /// `FOLDER/[VERSION/]library/`, with the target in a file's name or as a folder.
    Tensile,
    /// `FOLDER/amd-TARGET/`.
    Aotriton,
    /// `FOLDER/db/`, with the target and then the number of compute units at the start of a file's name.
    Miopen,
    /// `FOLDER/GROUP_TARGET.kpack`.
    Kpack,
}

#[derive(Deserialize)]
struct Table {
    library: Vec<Library>,
}

static TABLE: LazyLock<Table> = table!("amd_side_files.toml");

impl Library {
    pub fn named(name: &str) -> Option<&'static Self> {
        TABLE.library.iter().find(|library| library.name == name)
    }

    /// Whether AMD builds it for this GPU at all.
    pub fn is_made_for(&self, gpu: &Gpu) -> bool {
        self.made_for.is_empty() || self.made_for.iter().any(|target| gpu.is_one_of(target))
    }
}

/// The side files of one library in one folder.
pub struct SideFiles {
    pub library: &'static Library,
    /// The library's name, or the group's for `.kpack` archives, such as `blas_lib`.
    pub title: String,
    /// The folder's path, with its links resolved.
    pub folder: PathBuf,
    /// The files that are for certain GPUs. One that names no GPU serves all, and is not listed.
    pub files: Vec<SideFile>,
    /// One index covers all GPUs, so the names do not say which have kernels.
    is_merged: bool,
}

/// A file or link that is of use only on certain GPUs.
pub struct SideFile {
    pub path: PathBuf,
    /// Such as `gfx90a`, the family `gfx11xx` or `gfx9-4-generic`. Variants for `xnack` count as their processor.
    pub targets: Vec<String>,
    /// Whether the library takes the presence of this file for support of the GPU.
    is_index: bool,
}

impl SideFile {
    pub fn serves(&self, gpu: &Gpu) -> bool {
        self.targets.iter().any(|target| gpu.is_one_of(target))
    }
}

impl SideFiles {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(Self::find).as_slice()
    }

    /// Whether the library has kernels for this GPU. Returns `None` if the files do not tell.
    pub fn supports(&self, gpu: &Gpu) -> Option<bool> {
        if self
            .files
            .iter()
            .any(|file| file.is_index && file.serves(gpu))
        {
            return Some(true);
        }
        // With a merged index, a GPU has no code if other GPUs have files and it has none.
        let is_named = self.files.iter().any(|file| file.serves(gpu));
        if self.is_merged && (is_named || self.files.is_empty()) {
            return None;
        }
        Some(false)
    }

    /// Returns the targets that the library has kernels for.
    pub fn targets(&self) -> BTreeSet<&str> {
        let counted = self
            .files
            .iter()
            .filter(|file| file.is_index || self.is_merged);
        counted
            .flat_map(|file| &file.targets)
            .map(String::as_str)
            .collect()
    }

    /// Returns the folder under which the libraries that read these files are installed.
    pub fn prefix(&self) -> &Path {
        let own = self
            .folder
            .ancestors()
            .find(|folder| folder.ends_with(&self.library.folder));
        let parent = own.and_then(Path::parent).unwrap_or(&self.folder);
        // MIOpen's are under `share`, and the library is under `lib`.
        match parent.parent() {
            Some(above) if parent.ends_with("share") => above,
            _ => parent,
        }
    }

    fn find(context: &Context) -> Vec<Self> {
        let rootfs = context.rootfs;
        let mut folders: BTreeMap<PathBuf, &Library> = BTreeMap::new();
        rootfs.walk_all(|path, id| {
            if rootfs[id].is_directory()
                && let Some(library) = TABLE.library.iter().find(|row| is_folder_of(row, path))
            {
                folders.insert(path.into(), library);
            }
        });
        for library in &TABLE.library {
            if let Some(folder) = named_folder(context, library) {
                folders.insert(folder, library);
            }
        }
        let mut all = Vec::new();
        for (folder, library) in folders {
            all.extend(Self::in_folder(rootfs, library, &folder));
        }
        all
    }

    /// Collects the side files in one folder: one set for each group of `.kpack` archives, and otherwise a single set.
    fn in_folder(rootfs: &Rootfs, library: &'static Library, folder: &Path) -> Vec<Self> {
        let empty = |title: &str| Self {
            library,
            title: title.to_owned(),
            folder: folder.into(),
            files: Vec::new(),
            is_merged: false,
        };
        let mut groups = BTreeMap::new();
        if library.layout == Layout::Tensile {
            groups.insert(library.name.clone(), empty(&library.name));
        }
        let Some(id) = rootfs.find(folder) else {
            return Vec::new();
        };
        rootfs.walk(folder, id, &mut |path, id| {
            let inside = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
            if rootfs[id].is_directory() {
                return true;
            }
            let listed = rootfs
                .get(path)
                .and_then(|file| file.fact::<KpackTargets>());
            let targets = match listed {
                Some(KpackTargets(targets)) => targets.clone(),
                None => Vec::from_iter(target_by_name(library.layout, &inside)),
            };
            let is_index = library.layout != Layout::Tensile || is_tensile_index(&inside);
            let title = match library.layout {
                Layout::Kpack => kpack_group(&inside),
                _ => &library.name,
            };
            if !targets.is_empty() {
                let group = groups
                    .entry(title.to_owned())
                    .or_insert_with(|| empty(title));
                let path = path.into();
                group.files.push(SideFile {
                    path,
                    targets,
                    is_index,
                });
            } else if is_index && let Some(group) = groups.get_mut(title) {
                group.is_merged |= library.layout == Layout::Tensile;
            }
            true
        });
        groups.into_values().collect()
    }
}

/// Returns the folder that the image's variable tells the library to read, if it is set and the folder exists.
pub fn named_folder(context: &Context, library: &Library) -> Option<PathBuf> {
    let value = Environment::of(context).get(library.variable.as_ref()?)?;
    let folder = context.rootfs.canonical(value)?;
    (value.starts_with('/') && folder.parent().is_some()).then_some(folder)
}

/// Returns the GPU that `HSA_OVERRIDE_GFX_VERSION` makes ROCm assume in place of every AMD GPU.
pub fn overriding_gpu(context: &Context) -> Option<Gpu> {
    Gpu::of_gfx_version(Environment::of(context).get("HSA_OVERRIDE_GFX_VERSION")?)
}

/// Returns the site's GPUs as the image's software sees them, with `HSA_OVERRIDE_GFX_VERSION` applied.
pub fn gpus_as_seen(context: &Context) -> Vec<Gpu> {
    let mut seen = Vec::new();
    for gpu in context.site.gpus() {
        let gpu = match overriding_gpu(context) {
            Some(other) if gpu.vendor() == Vendor::Amd => other,
            _ => gpu.clone(),
        };
        if !seen.contains(&gpu) {
            seen.push(gpu);
        }
    }
    seen
}

/// Returns the target that a side file is for, as far as its path alone tells.
pub fn target_of_path(path: &Path) -> Option<String> {
    if !path.to_str()?.contains("gfx") {
        return None;
    }
    for folder in path.ancestors().skip(1) {
        if let Some(library) = TABLE.library.iter().find(|row| is_folder_of(row, folder)) {
            return target_by_name(library.layout, path.strip_prefix(folder).ok()?.to_str()?);
        }
    }
    None
}

/// Whether a path is the folder in which this library keeps its side files.
fn is_folder_of(library: &Library, path: &Path) -> bool {
    let is_below = |levels| {
        let above = path.ancestors().nth(levels);
        above.is_some_and(|folder| folder.ends_with(&library.folder))
    };
    let is_in_a_version = || {
        let name = path.parent().and_then(Path::file_name).unwrap_or_default();
        name.as_encoded_bytes()
            .first()
            .is_some_and(u8::is_ascii_digit)
    };
    match library.layout {
        Layout::Tensile => {
            path.ends_with("library") && (is_below(1) || is_below(2) && is_in_a_version())
        }
        Layout::Miopen => path.ends_with("db") && is_below(1),
        Layout::Aotriton | Layout::Kpack => is_below(0),
    }
}

/// Reads the target from a side file's name. `inside` is the file's path below the folder of side files.
fn target_by_name(layout: Layout, inside: &str) -> Option<String> {
    static TARGET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"gfx(?:[0-9]+(?:-[0-9]+)?-generic|[0-9][0-9a-fxX]*)").expect("valid")
    });
    let first_target = |text| Some(TARGET.find(text)?.as_str().to_lowercase());
    let has_ending = |endings: &[&str]| endings.iter().any(|ending| inside.ends_with(ending));
    let top_folder = inside.split_once('/').map_or("", |(folder, _)| folder);
    match layout {
        Layout::Tensile if top_folder.starts_with("gfx") => first_target(top_folder),
        Layout::Tensile if has_ending(&TENSILE_ENDINGS) => first_target(inside),
        Layout::Aotriton if top_folder.starts_with("amd-gfx") => first_target(top_folder),
        Layout::Kpack if has_ending(&[".kpack"]) => first_target(inside),
        Layout::Miopen if is_miopens_default_model(inside) => None,
        // `gfx90878` is a gfx908 with 0x78 compute units.
        Layout::Miopen if has_ending(&MIOPEN_ENDINGS) => known_amd_processors()
            .find(|processor| inside.starts_with(processor))
            .map(str::to_owned),
        _ => None,
    }
}

/// Whether the file is gfx908's model.
/// MIOpen's heuristic loads that on every GPU that has none of its own, and throws without it.
fn is_miopens_default_model(name: &str) -> bool {
    name.starts_with("gfx908") && name.ends_with(".model")
}

/// Whether the file is a Tensile index: `TensileLibrary_lazy_gfx90a.dat`, the older `TensileLibrary_gfx90a.dat`, or the
/// merged `TensileLibrary.dat`.
fn is_tensile_index(inside: &str) -> bool {
    static INDEX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|/)TensileLibrary(?:_lazy)?(?:_gfx[^_/]+)?\.(?:dat|dat\.zlib|yaml)$")
            .expect("valid")
    });
    INDEX.is_match(inside)
}

/// Returns the group of an archive: `blas_lib` for `blas_lib_gfx942.kpack`.
fn kpack_group(name: &str) -> &str {
    let stem = name.trim_end_matches(".kpack");
    let before_target = stem.split("gfx").next().unwrap_or(stem);
    before_target.trim_end_matches(['_', '-'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_files_target_from_its_path() {
        use Layout::*;
        let cases = [
            (Tensile, "TensileLibrary_lazy_gfx90a.dat.zlib", "gfx90a"),
            (Tensile, "Kernels.so-000-gfx90a-xnack-.hsaco", "gfx90a"),
            (Tensile, "TensileLibrary_Type_HH_CU104_gfx90a.co", "gfx90a"),
            (
                Tensile,
                "Kernels.so-000-gfx11-generic.hsaco",
                "gfx11-generic",
            ),
            (Tensile, "gfx942/TensileManifest.txt", "gfx942"),
            (Tensile, "TensileLibrary_Type_DD_fallback.dat", ""),
            (Tensile, "notes-on-gfx90a.txt", ""),
            (Aotriton, "amd-gfx11xx/flash/attn_fwd/a.aks2", "gfx11xx"),
            (Miopen, "gfx90878.HIP.fdb.txt", "gfx908"),
            (Miopen, "gfx942130.db.txt", "gfx942"),
            (Miopen, "gfx1030_36.db.txt", "gfx1030"),
            (Miopen, "gfx7777.db.txt", ""),
            (Kpack, "blas_lib_gfx120X.kpack", "gfx120x"),
        ];
        for (layout, path, target) in cases {
            assert_eq!(
                target_by_name(layout, path).unwrap_or_default(),
                target,
                "{path}"
            );
        }
    }
}
