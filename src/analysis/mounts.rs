//! Which paths of a running container are the host's, and which are the image's.

use std::path::Path;

use super::context::Context;
use super::writes::table::TABLE;
use crate::image::Image;
use crate::image::launcher::paths::HOST_LIBRARIES;

/// The folders that every runtime mounts from the host, and in which an image may have software.
pub const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];
/// The other paths that every runtime fills itself.
const RUNTIME_PATHS: [&str; 6] = [
    "/dev",
    "/proc",
    "/sys",
    "/etc/hosts",
    "/etc/resolv.conf",
    HOST_LIBRARIES,
];
/// An image has these whether or not anything is in them.
const SYSTEM_FOLDERS: [&str; 8] = [
    "/etc", "/home", "/opt", "/root", "/run", "/srv", "/usr", "/var",
];

/// Where a path leads once the container runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    /// Onto the host: the runtime, the site or a VOLUME's user mounts a folder there.
    Host,
    /// Under a top folder that is empty or absent, such as `/output`. Users may know to bind one there.
    MountPoint,
    Image,
}

/// The mounts of one image at one site.
#[derive(Clone, Copy)]
pub struct Mounts<'a> {
    pub image: &'a Image,
    /// The folders and files that the site binds.
    pub site_binds: &'a [String],
}

impl<'a> Mounts<'a> {
    pub fn of(context: &Context<'a>) -> Self {
        Self {
            image: context.image,
            site_binds: &context.site.binds,
        }
    }

    /// The mounts that the image has at any site.
    pub fn anywhere(image: &'a Image) -> Self {
        Self {
            image,
            site_binds: &[],
        }
    }

    /// Whether the runtime or the site mounts something over this path, or over the one that its links lead to.
    pub fn is_mounted_over(&self, path: &Path) -> bool {
        let real = self
            .image
            .rootfs
            .resolve(path)
            .map(|resolved| resolved.path);
        let mut mounted = TEMPORARY_FOLDERS
            .into_iter()
            .chain(RUNTIME_PATHS)
            .chain(self.site_binds.iter().map(String::as_str));
        mounted.any(|folder| {
            path.starts_with(folder) || real.as_ref().is_some_and(|real| real.starts_with(folder))
        })
    }

    /// Where a write to this path ends up. A relative path is in the caller's folder.
    pub fn location(&self, path: &Path) -> Location {
        let rootfs = &self.image.rootfs;
        let Some(resolved) = rootfs.resolve(path).filter(|_| path.is_absolute()) else {
            return Location::Host;
        };
        let is_under = |folder: &str| path.starts_with(folder) || resolved.path.starts_with(folder);
        let volumes = self.image.config.map("Volumes");
        if self.is_mounted_over(path) || volumes.iter().any(|(volume, _)| is_under(volume)) {
            return Location::Host;
        }

        let top = resolved.path.iter().nth(1).unwrap_or_default();
        let folder = Path::new("/").join(top);
        if TABLE.cluster_folders.contains(top) && !rootfs.exists(&folder) {
            return Location::Host;
        }
        let is_empty = rootfs.names_in(&folder).next().is_none() && !rootfs.is_file(&folder);
        if is_empty && !SYSTEM_FOLDERS.into_iter().any(is_under) {
            return Location::MountPoint;
        }
        Location::Image
    }

    /// Whether a file that the image lacks may still be there when the container runs.
    pub fn may_come_from_the_host(&self, path: &Path) -> bool {
        path.starts_with("/home") || self.location(path) != Location::Image
    }
}

/// Whether a path is in a home or a temporary folder, which belong to the user and not to the site.
pub fn is_the_users(path: &Path) -> bool {
    path.starts_with("/home")
        || TEMPORARY_FOLDERS
            .iter()
            .any(|folder| path.starts_with(folder))
}
