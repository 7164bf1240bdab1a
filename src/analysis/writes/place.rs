//! Whether a path lies in the read-only image once the container runs.

use std::path::Path;

use super::table::TABLE;
use crate::analysis::context::Context;

/// What every runtime mounts from the host.
const HOST_FOLDERS: [&str; 5] = ["/tmp", "/var/tmp", "/dev", "/proc", "/sys"];
/// An image has these whether or not anything is in them.
const SYSTEM_FOLDERS: [&str; 8] = [
    "/etc", "/home", "/opt", "/root", "/run", "/srv", "/usr", "/var",
];

/// Where a write to a path ends up.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// On the host, or where the image has told its users to bind a folder.
    Host,
    /// Under a top folder that is empty or absent, such as `/output`. Users may know to bind one there.
    MountPoint,
    Image,
}

impl Place {
    pub fn of(context: &Context, path: &Path) -> Self {
        let Some(resolved) = context.rootfs.resolve(path).filter(|_| path.is_absolute()) else {
            return Self::Host;
        };
        let is_under = |folder: &str| path.starts_with(folder) || resolved.path.starts_with(folder);
        let volumes = context.image.config.map("Volumes");
        if HOST_FOLDERS.into_iter().any(is_under)
            || context.site.binds.iter().any(|bind| is_under(bind))
            || volumes.iter().any(|(volume, _)| is_under(volume))
        {
            return Self::Host;
        }
        let top = resolved.path.iter().nth(1).unwrap_or_default();
        let folder = Path::new("/").join(top);
        let is_a_clusters = TABLE
            .cluster_folders
            .names
            .iter()
            .any(|name| top == name.as_str());
        if is_a_clusters && !context.rootfs.exists(&folder) {
            return Self::Host;
        }
        let is_empty =
            context.rootfs.names_in(&folder).next().is_none() && !context.rootfs.is_file(&folder);
        if is_empty && !SYSTEM_FOLDERS.into_iter().any(is_under) {
            return Self::MountPoint;
        }
        Self::Image
    }
}
