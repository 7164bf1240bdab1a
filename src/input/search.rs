//! What a folder of inputs holds.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::name::strip_image_ending;
use crate::common::blob::Blob;
use crate::formats::sif::is_sif;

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
        if has(".singularity.d") || (has("etc") && has("bin") && has("usr")) {
            Self::Sandbox
        } else if has("oci-layout") || has("manifest.json") || (has("index.json") && has("blobs")) {
            Self::Image
        } else {
            Self::Collection
        }
    }
}

/// The inputs in a collection and its subfolders, in the order of their names.
#[derive(Default)]
pub struct FolderContents {
    pub images: Vec<PathBuf>,
    pub wheels: Vec<PathBuf>,
}

/// A file with an image's ending, or a folder that cannot be listed, counts even if unreadable: it must be reported.
pub fn contents(folder: &Path) -> FolderContents {
    let mut contents = FolderContents::default();
    let mut walk = WalkDir::new(folder)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    while let Some(found) = walk.next() {
        let found = match found {
            Ok(found) => found,
            Err(error) => {
                if let Some(path) = error.path()
                    && path != folder
                {
                    contents.images.push(path.into());
                }
                continue;
            }
        };
        let path = found.path();
        let name = found.file_name().to_string_lossy().to_lowercase();
        let is_hidden = name.starts_with('.');
        let is_folder = path.is_dir();
        let is_image_folder = is_folder && FolderKind::detect(path) != FolderKind::Collection;
        // The walk never enters a link to a folder, so there is nothing to skip for one.
        if found.file_type().is_dir() && (is_hidden || is_image_folder) {
            walk.skip_current_dir();
        }
        if is_hidden || (is_folder && !is_image_folder) {
            continue;
        }
        if name.ends_with(".whl") {
            contents.wheels.push(path.into());
        } else if is_image_folder || strip_image_ending(&name).is_some() || has_sif_header(path) {
            contents.images.push(path.into());
        }
    }
    contents
}

fn has_sif_header(path: &Path) -> bool {
    Blob::open(path)
        .and_then(|blob| blob.head(SIF_HEAD_BYTES))
        .is_ok_and(|head| is_sif(&head))
}

/// A folder of images stands for each of them, and for its loose wheels as one more input.
pub fn expand(argument: &Path) -> Vec<PathBuf> {
    if !argument.is_dir() || FolderKind::detect(argument) != FolderKind::Collection {
        return vec![argument.into()];
    }
    let FolderContents { mut images, wheels } = contents(argument);
    if !wheels.is_empty() || images.is_empty() {
        images.push(argument.into());
    }
    images
}
