//! What keeps an ordinary user from the paths that an image needs, and how freely each obstacle may be opened.

mod content;
pub mod mode;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::context::Context;
use super::index::Index;
use super::needs::{Extent, Need};
use crate::image::rootfs::tree::{Id, Inode, Rootfs};
use content::{has_private_name, is_code, is_credential, is_key_variable, is_private_folder};

/// When a closed file or folder may be opened to everyone. Later variants are stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opening {
    /// It is code, or its group could read it already.
    ByDefault,
    /// It is data that only its owner could read.
    OnRequest,
    /// It is a credential, or setuid.
    Never,
}

/// One closed file or folder.
pub struct Obstacle {
    pub path: PathBuf,
    pub id: Id,
    pub opening: Opening,
}

/// Lists the closed folders on the way to a needed path, and what is closed at or below it, from the outermost inwards.
pub fn obstacles(context: &Context, need: &Need) -> Vec<Obstacle> {
    let rootfs = context.rootfs;
    let mut on_the_way = Vec::new();
    let resolved = rootfs.trace(&need.path, true, &mut |folder, id| {
        if rootfs[id].meta.mode & mode::OTHERS_EXECUTE == 0 {
            on_the_way.push((folder.to_owned(), id));
        }
    });
    let Some(resolved) = resolved else {
        return Vec::new();
    };
    let Some(target) = resolved.id else {
        return Vec::new();
    };
    let real = &resolved.path;
    let inside = obstacles_inside(context, need, real);
    if on_the_way.is_empty() {
        return inside;
    }

    let is_private = is_credential(&rootfs[target]) || real.ancestors().any(is_private_folder);
    let is_software = !need.is_mention || any_at_or_below(rootfs, real, target, is_code);
    let mut obstacles = Vec::new();
    let mut strictest = Opening::ByDefault;
    for (path, id) in on_the_way {
        let group_could_enter = rootfs[id].meta.mode & mode::GROUP_EXECUTE != 0;
        let opening = if is_private {
            Opening::Never
        } else if is_software || group_could_enter {
            Opening::ByDefault
        } else {
            Opening::OnRequest
        };
        strictest = strictest.max(opening);
        obstacles.push(Obstacle { path, id, opening });
    }
    // Opening a path is useless while a folder above it stays closed, so it takes that folder's terms.
    for mut obstacle in inside {
        obstacle.opening = obstacle.opening.max(strictest);
        obstacles.push(obstacle);
    }
    obstacles
}

/// Lists what is closed and needed at or below `real`, which is the needed path with its links replaced.
fn obstacles_inside(context: &Context, need: &Need, real: &Path) -> Vec<Obstacle> {
    let rootfs = context.rootfs;
    let mut obstacles = Vec::new();
    let mut closed_folders: HashMap<&Path, Opening> = HashMap::new();
    for (path, id) in Index::of(context).closed_under(real) {
        // The needed path itself comes first, if it is closed.
        let is_below = path != real;
        if is_below && need.extent == Extent::Itself {
            break;
        }
        let mut opening = opening_of(rootfs, need, path, *id);
        if is_below && (opening == Opening::Never || !is_needed(rootfs, need, real, path, *id)) {
            continue;
        }
        let enclosing = path
            .ancestors()
            .find_map(|folder| closed_folders.get(folder));
        if let Some(&enclosing) = enclosing {
            opening = opening.max(enclosing);
        }
        if rootfs[*id].is_directory() {
            closed_folders.insert(path, opening);
        }
        obstacles.push(Obstacle {
            path: path.clone(),
            id: *id,
            opening,
        });
    }
    obstacles
}

/// Whether a need extends to a `path` that lies below its `real` path.
fn is_needed(rootfs: &Rootfs, need: &Need, real: &Path, path: &Path, id: Id) -> bool {
    let relative = path.strip_prefix(real).unwrap_or(path);
    if relative.iter().any(is_settings_or_cache) {
        return false;
    }
    match need.extent {
        Extent::Itself => false,
        Extent::Children => relative.iter().count() == 1 && !rootfs[id].is_directory(),
        Extent::Tree | Extent::Software => any_at_or_below(rootfs, path, id, |_, inode| {
            inode.file_size().is_some() && !is_credential(inode)
        }),
    }
}

/// Whether a name is that of settings or a cache: a dot name, or conda's `pkgs`.
/// `.libs` is not, since wheels keep libraries there.
fn is_settings_or_cache(name: &OsStr) -> bool {
    let is_hidden = name.as_encoded_bytes().starts_with(b".");
    name == "pkgs" || (is_hidden && name != ".libs")
}

/// Decides when one file or folder may be opened, without regard to the closed folders around it.
fn opening_of(rootfs: &Rootfs, need: &Need, path: &Path, id: Id) -> Opening {
    let inode = &rootfs[id];
    let is_setuid = !inode.is_directory() && inode.meta.mode & mode::SETUID_OR_SETGID != 0;
    if is_setuid || is_credential(inode) || path.ancestors().any(is_private_folder) {
        return Opening::Never;
    }
    let is_named_as_a_key = need.is_mention && is_key_variable(&need.reason);
    if is_named_as_a_key || has_private_name(path, inode) {
        return Opening::OnRequest;
    }
    let group_could_read = inode.meta.mode & mode::GROUP_READ != 0;
    let is_executable = inode.file_size().is_some() && inode.meta.mode & mode::OWNER_EXECUTE != 0;
    let is_program = is_executable && need.extent == Extent::Children;
    let is_known_software = is_program || need.is_vital || need.extent == Extent::Software;
    if group_could_read || is_known_software || any_at_or_below(rootfs, path, id, is_code) {
        return Opening::ByDefault;
    }
    Opening::OnRequest
}

/// Whether anything at or below a path passes the test.
fn any_at_or_below(
    rootfs: &Rootfs,
    path: &Path,
    id: Id,
    test: impl Fn(&Path, &Inode) -> bool,
) -> bool {
    let mut is_found = test(path, &rootfs[id]);
    rootfs.walk(path, id, &mut |path, id| {
        is_found = is_found || test(path, &rootfs[id]);
        !is_found
    });
    is_found
}

/// Lists the credentials and private files that only this folder's mode hides from other users.
pub fn shielded_by(rootfs: &Rootfs, folder: &Path, id: Id) -> Vec<PathBuf> {
    let mut shielded = Vec::new();
    rootfs.walk(folder, id, &mut |path, id| {
        let inode = &rootfs[id];
        // A closed folder further in shields its own content.
        if inode.meta.mode & mode::ANY_FOR_GROUP_OR_OTHERS == 0 {
            return false;
        }
        let is_private = if inode.is_directory() {
            is_private_folder(path)
        } else {
            is_credential(inode) || has_private_name(path, inode)
        };
        if is_private {
            shielded.push(path.to_owned());
        }
        true
    });
    shielded
}
