//! Builds the wheel of a project from its folder, its repository or its source release. That runs the project's code.

mod build;
mod compilers;
pub mod folder;
mod git;
mod tree;

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use self::build::{Build, Built, VERSION_VARIABLES};
use self::tree::{SourceOrigin, SourceTree};
use super::download::Downloader;
use crate::additions::python::indexes::ResolveOptions;
use crate::additions::python::request::ProjectSource;
use crate::additions::python::selection::Selection;
use crate::additions::python::wheel_file::WheelFile;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::formats::oci::digest::Digest;
use crate::http::cache::Cache;
use crate::http::settings::files_with_extension;
use crate::image::Image;
use crate::running::runner::Permission;

/// Builds wheels for one Python of one image, and keeps them in the cache by their source.
pub struct WheelBuilder<'a, 'p> {
    pub image: &'a Image,
    pub permission: &'a mut Permission<'p>,
    pub downloader: &'a Downloader<'a>,
    pub options: &'a ResolveOptions,
}

impl WheelBuilder<'_, '_> {
    /// Whether the user has allowed a build.
    pub fn may_run(&self) -> bool {
        self.permission.may_run
    }

    /// The wheel of a source, from the cache if that source has been built before.
    pub fn wheel_of(&mut self, source: &ProjectSource, selection: &Selection) -> Result<WheelFile> {
        if !self.may_run() {
            return Err(Error::needs_running(format!(
                "{source} has to be built, which runs its code and so needs --run"
            )));
        }
        self.build(source, selection)
            .with_context(|| format!("cannot build {source}"))
    }

    fn build(&mut self, source: &ProjectSource, selection: &Selection) -> Result<WheelFile> {
        if let Some(origin) = SourceOrigin::if_pinned(source)
            && let Some(wheel) = self.cache_folders(&origin, selection).wheel()
        {
            return open_built(&wheel, origin, selection);
        }

        let Downloader {
            settings,
            resources,
            ..
        } = *self.downloader;
        resources.progress.begin_stage("building a wheel", 0);
        let scratch = resources.scratch_folder()?;
        let tree = SourceTree::fetch(source, scratch.path(), self.downloader)?;
        let cache = self.cache_folders(&tree.origin, selection);
        if let Some(wheel) = cache.wheel() {
            return open_built(&wheel, tree.origin, selection);
        }

        let build = Build {
            tree: &tree,
            folder: scratch.path(),
            selection,
            options: self.options,
            settings,
        };
        let wheel = match build.run(self.image, self.permission)? {
            Built::Pure(wheel) => keep(&wheel, &cache.pure)?,
            Built::ForThisImage(wheel) => keep(&wheel, &cache.for_this_image)?,
        };
        open_built(&wheel, tree.origin, selection)
    }

    /// Names the folders by all that decides what a build gives.
    fn cache_folders(&self, origin: &SourceOrigin, selection: &Selection) -> CacheFolders {
        let Downloader {
            settings,
            resources,
            ..
        } = *self.downloader;
        let wheels = Cache::locate(settings, resources).wheels();
        let versions = Vec::from_iter(
            settings
                .environment
                .iter()
                .filter(|(name, _)| name.starts_with(VERSION_VARIABLES)),
        );
        let source = format!(
            "{} {versions:?} {}",
            origin.identity, self.options.no_build_isolation
        );
        let folder_for =
            |target: String| wheels.join(Digest::of(format!("{source} {target}").as_bytes()).hex);
        CacheFolders {
            pure: folder_for(selection.tags.abi.minor.to_string()),
            for_this_image: folder_for(format!(
                "{} {}",
                selection.tags,
                image_identity(self.image)
            )),
        }
    }
}

/// Where the cache keeps the wheel of one source.
struct CacheFolders {
    pure: PathBuf,
    for_this_image: PathBuf,
}

impl CacheFolders {
    /// The wheel that an earlier build has left.
    fn wheel(&self) -> Option<PathBuf> {
        [&self.pure, &self.for_this_image]
            .into_iter()
            .find_map(|folder| files_with_extension(folder, "whl").pop())
    }
}

/// Reads a built wheel, and refuses one that the image's Python cannot use.
fn open_built(path: &Path, origin: SourceOrigin, selection: &Selection) -> Result<WheelFile> {
    let wheel = WheelFile::open(path)?;
    if selection.tags.fit(&wheel.file_name).is_none() {
        bail!(
            "{} does not fit: {}",
            wheel.file_name,
            selection.tags.mismatch()
        );
    }

    Ok(WheelFile {
        built_from: Some(origin.record),
        restricted_original: None,
        ..wheel
    })
}

/// A hash of the names and sizes of the image's programs and libraries, on which a compiled wheel depends.
fn image_identity(image: &Image) -> String {
    let mut hasher = blake3::Hasher::new();
    image.rootfs.walk_all(|path, id| {
        let file = &image.rootfs[id];
        if let Some(size) = file.file_size().filter(|_| file.elf().is_some()) {
            hasher.update(format!("{} {size}\n", path.display()).as_bytes());
        }
    });
    hasher.finalize().to_string()
}

/// Copies a wheel into a folder of the cache, where it appears whole or not at all.
fn keep(wheel: &Path, folder: &Path) -> Result<PathBuf> {
    let kept = folder.join(wheel.file_name().unwrap_or_default());
    let store = || -> io::Result<()> {
        // The source may be private.
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let mut partial = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut File::open(wheel)?, &mut partial)?;
        partial
            .persist(&kept)
            .map(drop)
            .map_err(|error| error.error)
    };
    store().with_context(|| {
        format!(
            "cannot use the cache in {} (set SIFREADY_CACHEDIR)",
            folder.display()
        )
    })?;
    Ok(kept)
}
