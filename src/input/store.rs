//! The named members of an image archive or folder. No name or link leads outside it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::entry::{EntryKind, clean_path};
use crate::formats::tar;

/// Image archives are shallow; leaving deeper names out keeps the index of a flat root file system small.
const DEEPEST_MEMBER: usize = 5;
const LONGEST_MEMBER_NAME: usize = 512;
const SHA256_DIGITS: usize = 64;

/// Gives an image's files by name, so that every form is read alike whether it is packed or not.
#[derive(Clone, Copy)]
pub enum Store<'a> {
    Tar(&'a TarIndex),
    /// A folder, by its canonical path.
    Folder(&'a Path),
}

impl Store<'_> {
    pub fn is_tar(self) -> bool {
        matches!(self, Self::Tar(_))
    }

    /// Returns a member, with links followed, or `None` if it is absent.
    pub fn get(self, name: &str) -> Result<Option<Blob>> {
        match self {
            Self::Tar(index) => index.get(name),
            Self::Folder(root) => get_from_folder(root, name),
        }
    }

    /// Reads the whole of a small member, such as a manifest. Returns `None` if it is absent.
    pub fn document(self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(blob) = self.get(name)? else {
            return Ok(None);
        };
        blob.document().with_context(|| name).map(Some)
    }
}

/// Joins a member's name to `root`. Neither a leading `/` nor `..` leads out of `root`.
fn path_under(root: &Path, name: &str) -> PathBuf {
    let absolute = clean_path(Path::new(name));
    root.join(absolute.strip_prefix("/").unwrap_or(&absolute))
}

/// Opens a member of a folder. Fails if a link leads out of the folder.
fn get_from_folder(root: &Path, name: &str) -> Result<Option<Blob>> {
    match path_under(root, name).canonicalize() {
        Ok(path) if path.starts_with(root) => Blob::closed(&path).map(Some),
        Ok(_) => bail!(
            "{name} is a link that leads out of the image's folder; copy the image with `cp -rL`"
        ),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause).with_context(|| name),
    }
}

/// Where each member of an uncompressed tar is, and how the tar was packed.
pub struct TarIndex {
    /// The members, by absolute path.
    members: HashMap<PathBuf, Member>,
    /// The folder that holds the image.
    root: PathBuf,
    /// It has an entry for `.` itself.
    pub has_dot_entry: bool,
    /// Some name starts with `./`.
    pub has_dot_prefix: bool,
    has_end_marker: bool,
}

enum Member {
    File(Blob),
    /// A symlink or hard link, with the absolute path of its target.
    Link(PathBuf),
    Folder,
}

impl TarIndex {
    pub fn read(blob: &Blob) -> Result<Self> {
        let mut members = HashMap::new();
        let mut has_dot_entry = false;
        let mut has_dot_prefix = false;
        let mut count = 0;
        let has_end_marker = tar::index(blob, |header, body| {
            count += 1;
            if count > limits::ENTRIES {
                bail!("it has more entries than the limit of {}", limits::ENTRIES);
            }
            let path = header.entry.path;
            has_dot_entry |= path.parent().is_none();
            has_dot_prefix |= header.raw_path.starts_with(b"./");
            if path.iter().count() > DEEPEST_MEMBER || path.as_os_str().len() > LONGEST_MEMBER_NAME
            {
                return Ok(());
            }
            let member = match header.entry.kind {
                EntryKind::File { .. } => Member::File(body),
                EntryKind::Symlink(target) => {
                    Member::Link(clean_path(&path.with_file_name(target)))
                }
                EntryKind::Hardlink(target) => Member::Link(target),
                _ => Member::Folder,
            };
            members.insert(path, member);
            Ok(())
        })?;
        Ok(Self {
            root: enclosing_folder(&members).unwrap_or_else(|| "/".into()),
            members,
            has_dot_entry,
            has_dot_prefix,
            has_end_marker,
        })
    }

    fn get(&self, name: &str) -> Result<Option<Blob>> {
        let mut path = &path_under(&self.root, name);
        for _ in 0..limits::LINK_HOPS {
            match self.members.get(path) {
                Some(Member::File(blob)) => return Ok(Some(blob.clone())),
                Some(Member::Link(target)) => path = target,
                Some(Member::Folder) | None => return Ok(None),
            }
        }
        bail!(
            "{name} is behind more than the limit of {} links",
            limits::LINK_HOPS
        )
    }

    /// Whether the tar has an entry of any kind by this name.
    pub fn has_entry(&self, name: &str) -> bool {
        self.members.contains_key(&path_under(&self.root, name))
    }

    /// Whether the image is one level down, and not at the top of the tar.
    pub fn has_enclosing_folder(&self) -> bool {
        self.root.parent().is_some()
    }

    /// Checks that a tar with no manifest can be taken for a root file system.
    /// Fails if it is truncated, or holds the remains of an image archive.
    pub fn ensure_root_file_system(&self) -> Result<()> {
        if !self.has_end_marker {
            bail!("it is truncated: it has no manifest, and the tar has no end marker");
        }
        if self.members.keys().any(|path| is_part_of_an_image(path)) {
            bail!(
                "it holds layers but no manifest.json or index.json; an archive from before Docker 1.10 must be saved again"
            );
        }
        Ok(())
    }
}

/// Returns the first name of an absolute path.
fn top_name(path: &Path) -> Option<&OsStr> {
    path.iter().nth(1)
}

/// Whether an absolute path is one that an image archive has: a blob, a layer, a config or a marker file.
pub fn is_part_of_an_image(path: &Path) -> bool {
    let top = top_name(path).unwrap_or_default().to_string_lossy();
    if matches!(&*top, "blobs" | "oci-layout" | "repositories") {
        return true;
    }
    // Layers and configs are named by a digest.
    let name = top.trim_start_matches("sha256:");
    let stem = name.split('.').next().unwrap_or_default();
    stem.len() == SHA256_DIGITS && stem.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns the one top folder that holds the image, as after `tar -cf image.tar folder`.
/// Returns `None` if the tar is not of that shape.
fn enclosing_folder(members: &HashMap<PathBuf, Member>) -> Option<PathBuf> {
    // The tar of macOS adds a `._NAME` beside a member, for its metadata.
    let mut tops = members
        .keys()
        .filter_map(|path| top_name(path))
        .filter(|top| !top.as_encoded_bytes().starts_with(b"._"));
    let first = tops.next()?;
    if tops.any(|top| top != first) {
        return None;
    }
    let folder = Path::new("/").join(first);
    let holds = |name: &str| members.contains_key(&folder.join(name));
    if holds("oci-layout") || holds("manifest.json") {
        Some(folder)
    } else {
        None
    }
}
