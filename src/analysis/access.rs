//! What keeps an ordinary user from the paths that an image needs, and how freely each obstacle may be opened.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::context::Context;
use super::index::Index;
use super::needs::{Extent, Need};
use super::secrets::credential::Credential;
use super::startup::script::Script;
use crate::formats::elf::file::Elf;
use crate::image::rootfs::tree::{Id, Inode, Rootfs};

const PRIVATE_FOLDERS: [&str; 7] = [
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", "gcloud",
];
const PRIVATE_WORDS: [&str; 7] = [
    "secret",
    "secrets",
    "credentials",
    "token",
    "password",
    "env",
    "history",
];
const PRIVATE_ENDINGS: [&str; 5] = ["key", "p12", "pfx", "jks", "keytab"];
const CODE_ENDINGS: [&str; 12] = [
    "py", "pyc", "pyi", "pth", "so", "sh", "pl", "pm", "R", "jl", "jar", "class",
];
const KEY_VARIABLE_WORDS: [&str; 6] = ["KEY", "SECRET", "PASS", "TOKEN", "CRED", "CERT"];

/// When a closed file or folder may be opened to everyone.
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

fn is_code(path: &Path, inode: &Inode) -> bool {
    let has_code_ending = path
        .extension()
        .is_some_and(|ending| CODE_ENDINGS.iter().any(|known| ending == *known));
    let is_metadata = path
        .parent()
        .and_then(Path::extension)
        .is_some_and(|end| end == "dist-info" || end == "egg-info");
    inode.file_size().is_some()
        && (has_code_ending || is_metadata || inode.has::<Elf>() || inode.has::<Script>())
}

fn is_private_folder(path: &Path) -> bool {
    PRIVATE_FOLDERS.iter().any(|name| path.ends_with(name)) && !is_in_a_library(path)
}

fn is_in_a_library(path: &Path) -> bool {
    path.iter().any(|name| {
        ["site-packages", "dist-packages", "node_modules", "lib"]
            .iter()
            .any(|known| name == *known)
    })
}

/// Such as `secrets.yaml`, `prod.env` and `.bash_history`.
fn has_private_name(path: &Path, inode: &Inode) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let is_named_so = name
        .split(['.', '_', '-'])
        .any(|word| PRIVATE_WORDS.contains(&word))
        || name
            .rsplit_once('.')
            .is_some_and(|(_, ending)| PRIVATE_ENDINGS.contains(&ending));
    is_named_so && inode.file_size().is_some() && !is_code(path, inode) && !is_in_a_library(path)
}

fn is_credential(inode: &Inode) -> bool {
    inode.has::<Credential>()
}

/// Whether any file at or below a path passes the test.
fn holds(rootfs: &Rootfs, path: &Path, id: Id, test: impl Fn(&Path, &Inode) -> bool) -> bool {
    let mut is_found = test(path, &rootfs[id]);
    rootfs.walk(path, id, &mut |path, id| {
        is_found = is_found || test(path, &rootfs[id]);
        !is_found
    });
    is_found
}

/// From the outermost inwards.
pub fn obstacles(context: &Context, need: &Need) -> Vec<Obstacle> {
    let rootfs = context.rootfs;
    let mut on_the_way = Vec::new();
    let found = rootfs.trace(&need.path, true, &mut |path, id| {
        if rootfs[id].meta.mode & 0o001 == 0 {
            on_the_way.push((path.to_owned(), id));
        }
    });
    let Some((real, id)) = found.and_then(|found| Some((found.path, found.id?))) else {
        return Vec::new();
    };
    let inside = obstacles_inside(context, need, &real);
    if on_the_way.is_empty() {
        return inside;
    }

    let is_software = !need.is_mention || holds(rootfs, &real, id, is_code);
    let mut obstacles = Vec::new();
    for (path, folder) in on_the_way {
        let opening = if is_credential(&rootfs[id]) || real.ancestors().any(is_private_folder) {
            Opening::Never
        } else if is_software || rootfs[folder].meta.mode & 0o010 != 0 {
            Opening::ByDefault
        } else {
            Opening::OnRequest
        };
        obstacles.push(Obstacle {
            path,
            id: folder,
            opening,
        });
    }
    // What lies behind a folder that stays closed gains nothing from being opened.
    let strictest = obstacles
        .iter()
        .map(|obstacle| obstacle.opening)
        .max()
        .unwrap_or(Opening::ByDefault);
    obstacles.extend(inside.into_iter().map(|inner| Obstacle {
        opening: inner.opening.max(strictest),
        ..inner
    }));
    obstacles
}

fn obstacles_inside(context: &Context, need: &Need, real: &Path) -> Vec<Obstacle> {
    let rootfs = context.rootfs;
    let mut closed = Index::of(context).private_under(real);
    if need.extent == Extent::Itself {
        closed = &closed[..usize::from(closed.first().is_some_and(|(path, _)| path == real))];
    }
    let mut obstacles = Vec::new();
    let mut folders: HashMap<&Path, Opening> = HashMap::new();
    for (path, id) in closed {
        let mut opening = opening_of(rootfs, need, path, *id);
        if path != real && (opening == Opening::Never || !is_part_of(rootfs, need, path, real, *id))
        {
            continue;
        }
        if let Some(&of_folder) = path.ancestors().find_map(|folder| folders.get(folder)) {
            opening = opening.max(of_folder);
        }
        if rootfs[*id].is_directory() {
            folders.insert(path, opening);
        }
        obstacles.push(Obstacle {
            path: path.clone(),
            id: *id,
            opening,
        });
    }
    obstacles
}

fn is_part_of(rootfs: &Rootfs, need: &Need, path: &Path, real: &Path, id: Id) -> bool {
    let relative = path.strip_prefix(real).unwrap_or(path);
    // Settings and caches live in dot folders, and conda's in `pkgs`. Wheels keep libraries in `.libs`.
    let is_aside = |name: &std::ffi::OsStr| {
        name == "pkgs" || (name.as_encoded_bytes().starts_with(b".") && name != ".libs")
    };
    if relative.iter().any(is_aside) {
        return false;
    }
    match need.extent {
        Extent::Itself => false,
        Extent::Children => relative.iter().count() == 1 && !rootfs[id].is_directory(),
        Extent::Tree | Extent::Software => holds(rootfs, path, id, |_, inode| {
            inode.file_size().is_some() && !is_credential(inode)
        }),
    }
}

fn opening_of(rootfs: &Rootfs, need: &Need, path: &Path, id: Id) -> Opening {
    let inode = &rootfs[id];
    let is_setuid = !inode.is_directory() && inode.meta.mode & 0o6000 != 0;
    if is_setuid || is_credential(inode) || path.ancestors().any(is_private_folder) {
        return Opening::Never;
    }
    let names_a_key = need.is_mention
        && KEY_VARIABLE_WORDS
            .iter()
            .any(|word| need.reason.contains(word));
    if names_a_key || has_private_name(path, inode) {
        return Opening::OnRequest;
    }
    let group_could_read = inode.meta.mode & 0o040 != 0;
    let is_program = inode.file_size().is_some()
        && inode.meta.mode & 0o100 != 0
        && need.extent == Extent::Children;
    if group_could_read
        || is_program
        || need.is_vital
        || need.extent == Extent::Software
        || holds(rootfs, path, id, is_code)
    {
        Opening::ByDefault
    } else {
        Opening::OnRequest
    }
}

/// The credentials that only this folder's mode keeps from everyone.
pub fn shielded_by(rootfs: &Rootfs, folder: &Path, id: Id) -> Vec<PathBuf> {
    let mut shielded = Vec::new();
    rootfs.walk(folder, id, &mut |path, id| {
        let inode = &rootfs[id];
        // A closed folder further in shields its own content.
        if inode.meta.mode & 0o077 == 0 {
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
