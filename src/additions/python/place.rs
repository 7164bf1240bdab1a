//! Where the files are that a requirement names: on this machine for a flag, and in the image for `%post`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use url::Url;

use crate::analysis::mounts::Mounts;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::Resources;
use crate::common::text::read_text_file;
use crate::formats::entry::clean_path;
use crate::image::Image;
use crate::image::contents::read_files;
use crate::image::rootfs::tree::Id;

/// The file system that paths are looked up in.
pub enum FileSystem<'a> {
    Host,
    Image(ImageFiles<'a>),
}

/// An image's files, which are copied out as they are needed, since uv reads only from this machine.
pub struct ImageFiles<'a> {
    pub image: &'a Image,
    pub resources: &'a Resources,
    pub current_folder: &'a Path,
    /// The copies lie below it, by their paths in the image.
    pub copies: &'a Path,
}

/// The path that a location names. `None` for a URL on the network.
pub fn path_in(location: &str) -> Option<PathBuf> {
    if location.starts_with("file:") {
        return Url::parse(location).ok()?.to_file_path().ok();
    }
    if location.contains("://") {
        return None;
    }
    Some(location.into())
}

pub fn file_url(path: &Path) -> Result<String> {
    let Ok(url) = Url::from_file_path(std::path::absolute(path)?) else {
        bail!("{} cannot be written as a URL", path.display())
    };
    Ok(url.into())
}

impl FileSystem<'_> {
    pub fn exists(&self, path: &Path) -> bool {
        match self {
            Self::Host => path.exists(),
            Self::Image(files) => files.image.rootfs.exists(files.current_folder.join(path)),
        }
    }

    /// Whether something other than a folder is at the path.
    pub fn is_file(&self, path: &Path) -> bool {
        match self {
            Self::Host => path.exists() && !path.is_dir(),
            Self::Image(files) => files.image.rootfs.is_file(files.current_folder.join(path)),
        }
    }

    /// An absolute path on this machine with all that is in this folder.
    pub fn local_folder(&self, path: &Path) -> Result<PathBuf> {
        match self {
            Self::Host => path
                .canonicalize()
                .with_context(|| format!("cannot read {}", path.display())),
            Self::Image(files) => {
                files.copy_folder_out(&clean_path(&files.current_folder.join(path)))
            }
        }
    }

    /// An absolute path on this machine with the same content. Of a folder, only the wheels count.
    pub fn local_path(&self, path: &Path) -> Result<PathBuf> {
        match self {
            Self::Host => {
                path.metadata()
                    .with_context(|| format!("cannot read {}", path.display()))?;
                Ok(std::path::absolute(path)?)
            }
            Self::Image(files) => files.copy_out(&clean_path(&files.current_folder.join(path))),
        }
    }
}

impl ImageFiles<'_> {
    /// The text of a file. `None` where the image has no such file.
    pub fn text(&self, path: &Path) -> Result<Option<String>> {
        if !self.image.rootfs.is_file(path) {
            return Ok(None);
        }
        read_text_file(&self.copy_out(&clean_path(path))?).map(Some)
    }

    /// Copies a whole folder, with the files that its links lead to.
    fn copy_folder_out(&self, path: &Path) -> Result<PathBuf> {
        let rootfs = &self.image.rootfs;
        let copy = self.copy_out(path)?;
        if path.parent().is_none() {
            bail!("the root of the image is not a project; `cd` to its folder first");
        }
        let mut files = Vec::new();
        rootfs.walk(
            path,
            rootfs.find(path).unwrap_or_default(),
            &mut |below, _| {
                files.extend(rootfs.is_file(below).then(|| below.to_owned()));
                true
            },
        );
        let mut by_file: HashMap<Option<Id>, Vec<&PathBuf>> = HashMap::new();
        for file in &files {
            by_file.entry(rootfs.find(file)).or_default().push(file);
        }
        read_files(self.image, &files, self.resources, &mut |index, body| {
            let (mut bytes, id) = (Vec::new(), rootfs.find(&files[index]));
            body.read_to_end(&mut bytes)?;
            for name in by_file.remove(&id).unwrap_or_default() {
                let target = self.copy_of(name);
                fs::create_dir_all(target.parent().unwrap_or(&target))?;
                fs::write(&target, &bytes)?;
                fs::set_permissions(
                    target,
                    fs::Permissions::from_mode(
                        id.map_or(0, |id| u32::from(rootfs[id].meta.mode)) & 0o777 | 0o600,
                    ),
                )?;
            }
            Ok(())
        })?;
        Ok(copy)
    }

    fn copy_out(&self, path: &Path) -> Result<PathBuf> {
        let rootfs = &self.image.rootfs;
        if Mounts::anywhere(self.image).is_mounted_over(path) {
            bail!(
                "%post sees the host's {}, and not the image's; copy the file to a folder such as /opt",
                path.display()
            );
        }
        let mut wanted = Vec::new();
        if rootfs.is_file(path) {
            wanted.push(path.to_owned());
        } else if rootfs.is_directory(path) {
            fs::create_dir_all(self.copy_of(path))?;
            let wheels = rootfs.names_in(path).filter(|name| name.ends_with(".whl"));
            wanted.extend(wheels.map(|name| path.join(&*name)));
        } else {
            bail!(
                "{} is not in the image; copy it there with %files",
                path.display()
            );
        }
        read_files(self.image, &wanted, self.resources, &mut |index, body| {
            let copy = self.copy_of(&wanted[index]);
            fs::create_dir_all(copy.parent().unwrap_or(self.copies))?;
            io::copy(body, &mut File::create(copy)?)?;
            Ok(())
        })?;
        Ok(self.copy_of(path))
    }

    /// `path` is clean, so the copy lies inside the folder of copies.
    fn copy_of(&self, path: &Path) -> PathBuf {
        self.copies.join(path.strip_prefix("/").unwrap_or(path))
    }
}
