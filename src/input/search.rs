//! Searches a folder for the images and wheels that it holds.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::looks::{is_some_other_manifest, is_some_other_tar};
use super::name::strip_image_ending;
use crate::common::blob::Blob;
use crate::common::globs::Globs;
use crate::common::progress::Progress;
use crate::formats::sif::is_sif;
use crate::formats::squashfs::layout::MAGIC as SQUASHFS_MAGIC;

/// Enough of a file to hold a SIF's launch line and magic number.
const SIF_HEAD_BYTES: usize = 64;

/// What a folder is as an input, going by the names at its top.
#[derive(PartialEq)]
pub enum FolderKind {
    /// An OCI layout, skopeo's `dir:`, or an extracted archive.
    Image,
    /// A root file system.
    Sandbox,
    /// Any other folder, which may hold images and wheels.
    Collection,
}

impl FolderKind {
    pub fn detect(folder: &Path) -> Self {
        let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
        let has_manifest = || match File::open(folder.join("manifest.json")) {
            Ok(file) => !is_some_other_manifest(file),
            Err(_) => has("manifest.json"),
        };
        if has(".singularity.d") || (has("etc") && has("bin") && has("usr")) {
            Self::Sandbox
        } else if has("oci-layout") || has_manifest() || (has("index.json") && has("blobs")) {
            Self::Image
        } else {
            Self::Collection
        }
    }
}

/// What a search meets in a collection and its subfolders.
enum Found {
    File(PathBuf),
    /// An image or a sandbox, or a folder that cannot be listed and so must be reported.
    Input(PathBuf),
    /// A link to another collection, which is not entered.
    LinkedFolder(PathBuf),
}

/// Lists the files, images and sandboxes below a folder, sorted by name.
/// It does not enter an image, a sandbox or a link.
fn search(folder: &Path, exclude: &Globs) -> Vec<Found> {
    let mut all = Vec::new();
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    let mut walk = entries.filter_entry(|entry| !is_left_out(entry, folder, exclude));
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                all.extend(
                    error
                        .path()
                        .filter(|path| *path != folder)
                        .map(|path| Found::Input(path.into())),
                );
                continue;
            }
        };
        let path = entry.path().to_owned();
        if !path.is_dir() {
            all.push(Found::File(path));
        } else if FolderKind::detect(&path) != FolderKind::Collection {
            // The walk never enters a link to a folder, so there is nothing to skip for one.
            if !entry.path_is_symlink() {
                walk.skip_current_dir();
            }
            all.push(Found::Input(path));
        } else if entry.path_is_symlink() {
            all.push(Found::LinkedFolder(path));
        }
    }
    all
}

/// Whether the search skips an entry: a companion file, a runtime's layer cache, `.git`, or a match of `exclude`.
fn is_left_out(entry: &DirEntry, top: &Path, exclude: &Globs) -> bool {
    let path = entry.path();
    let name = entry.file_name().to_string_lossy();
    // What macOS keeps beside a file, and an output that sifready is still writing.
    let is_a_companion =
        name.starts_with("._") || (name.starts_with('.') && name.ends_with(".partial"));
    // The layers that a runtime has downloaded. The images that it made of them lie beside this folder.
    let is_a_layer_cache = path.ends_with("cache/blob");
    let below_top = path.strip_prefix(top).unwrap_or(path);
    let absolute = std::path::absolute(path).unwrap_or_default();
    let spellings = [
        name.clone(),
        below_top.to_string_lossy(),
        path.to_string_lossy(),
        absolute.to_string_lossy(),
    ];
    is_a_companion
        || is_a_layer_cache
        || name == ".git"
        || spellings.iter().any(|text| exclude.matches(text))
}

fn lowercase_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

fn is_wheel(path: &Path) -> bool {
    lowercase_name(path).ends_with(".whl")
}

pub fn wheels_in(folder: &Path, exclude: &Globs) -> Vec<PathBuf> {
    let mut wheels = Vec::new();
    for found in search(folder, exclude) {
        if let Found::File(path) = found
            && is_wheel(&path)
        {
            wheels.push(path);
        }
    }
    without_other_names(wheels)
}

/// Whether a file looks like an image, by its ending or its first bytes.
/// A file with an image's ending counts even if it cannot be read, since it must be reported.
fn is_image(path: &Path) -> bool {
    // Opening a pipe would wait for ever.
    if path.exists() && !path.is_file() {
        return false;
    }
    let name = lowercase_name(path);
    if strip_image_ending(&name).is_some() {
        let is_named_as_a_tar =
            name.contains(".tar") || name.ends_with('z') || name.ends_with("zst");
        return !(is_named_as_a_tar && is_some_other_tar(path));
    }
    // Nextflow names its images `.img`, but disks, overlays and brain scans have that ending too.
    // A text file with that ending is a failed download.
    let may_be_one = name.ends_with(".img");
    match Blob::open(path).and_then(|blob| blob.head(SIF_HEAD_BYTES)) {
        Ok(head) if may_be_one => {
            is_sif(&head)
                || head.starts_with(SQUASHFS_MAGIC)
                || !head.contains(&0) && head.is_ascii()
        }
        Ok(head) => is_sif(&head),
        Err(_) => may_be_one,
    }
}

/// Removes the paths that are further names of one file, and keeps the order. A file's own name is preferred to a link.
fn without_other_names(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let file_id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let own_names = paths.iter().filter(|path| !path.is_symlink());
    let has_own_name: HashSet<_> = own_names.filter_map(|path| file_id(path)).collect();
    let mut seen = HashSet::new();
    paths.retain(|path| match file_id(path) {
        Some(id) if path.is_symlink() && has_own_name.contains(&id) => false,
        Some(id) => seen.insert(id),
        None => true,
    });
    paths
}

/// Expands a folder of images into one input for each, and the folder itself as one more if it has loose wheels or no
/// image. Any other argument is returned as it is.
pub fn expand(argument: &Path, exclude: &Globs, progress: &Progress) -> Vec<PathBuf> {
    if !argument.is_dir() || FolderKind::detect(argument) != FolderKind::Collection {
        return vec![argument.into()];
    }
    let mut inputs = Vec::new();
    let mut has_wheels = false;
    for found in search(argument, exclude) {
        match found {
            Found::File(path) if is_wheel(&path) => has_wheels = true,
            Found::File(path) if is_image(&path) => inputs.push(path),
            Found::Input(path) => inputs.push(path),
            Found::LinkedFolder(link) if leads_out_of(&link, argument) => {
                progress.warn(&format!(
                    "{} is a link to a folder elsewhere; name it to search it too",
                    link.display()
                ));
            }
            Found::File(_) | Found::LinkedFolder(_) => {}
        }
    }
    if has_wheels || inputs.is_empty() {
        inputs.push(argument.into());
    }
    without_other_names(inputs)
}

fn leads_out_of(link: &Path, folder: &Path) -> bool {
    match (link.canonicalize(), folder.canonicalize()) {
        (Ok(target), Ok(folder)) => !target.starts_with(folder),
        _ => true,
    }
}
