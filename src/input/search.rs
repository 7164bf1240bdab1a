//! What a folder of inputs holds.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::name::IMAGE_ENDINGS;
use crate::common::blob::Blob;
use crate::formats::sif::is_sif;

#[derive(PartialEq)]
pub enum FolderKind {
    Image,
    Sandbox,
    Collection,
}

impl FolderKind {
    pub fn of(folder: &Path) -> Self {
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
                contents.images.extend(
                    error
                        .path()
                        .filter(|path| *path != folder)
                        .map(Path::to_owned),
                );
                continue;
            }
        };
        let (path, name) = (
            found.path(),
            found.file_name().to_string_lossy().to_lowercase(),
        );
        let is_image_folder = path.is_dir() && FolderKind::of(path) != FolderKind::Collection;
        let has_sif_header = || {
            Blob::open(path)
                .and_then(|blob| blob.head(64))
                .is_ok_and(|head| is_sif(&head))
        };
        let is_hidden = name.starts_with('.');
        if found.file_type().is_dir() && (is_hidden || is_image_folder) {
            walk.skip_current_dir();
        }
        if is_hidden || (path.is_dir() && !is_image_folder) {
            continue;
        }
        if name.ends_with(".whl") {
            contents.wheels.push(path.into());
        } else if is_image_folder
            || IMAGE_ENDINGS.iter().any(|end| name.ends_with(end))
            || has_sif_header()
        {
            contents.images.push(path.into());
        }
    }
    contents
}

/// A folder of images stands for each of them, and for its loose wheels as one more input.
pub fn expand(typed: &Path) -> Vec<PathBuf> {
    if !typed.is_dir() || FolderKind::of(typed) != FolderKind::Collection {
        return vec![typed.into()];
    }
    let FolderContents { mut images, wheels } = contents(typed);
    if !wheels.is_empty() || images.is_empty() {
        images.push(typed.into());
    }
    images
}
