//! The named members of an image archive or folder. No name or link leads outside it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::entry::{EntryKind, clean_path};
use crate::formats::tar;

pub enum Member {
    File(Blob),
    Link(PathBuf),
    Folder,
}

pub enum Store {
    Tar {
        members: HashMap<PathBuf, Member>,
        has_dot_entry: bool,
        has_dot_prefix: bool,
        has_end_marker: bool,
        root: PathBuf,
    },
    /// A canonical path.
    Folder(PathBuf),
}

/// Image archives are shallow; leaving deeper names out keeps the index of a flat root file system small.
const DEEPEST_MEMBER: usize = 5;

impl Store {
    pub fn of_tar(blob: &Blob) -> Result<Self> {
        let (mut members, mut has_dot_entry, mut has_dot_prefix, mut count) =
            (HashMap::new(), false, false, 0);
        let has_end_marker = tar::index(blob, |header, body| {
            let path = header.entry.path;
            count += 1;
            if count > limits::ENTRIES {
                bail!("it has more entries than the limit of {}", limits::ENTRIES);
            }
            has_dot_entry |= path.parent().is_none();
            has_dot_prefix |= header.raw_path.starts_with(b"./");
            let member = match header.entry.kind {
                _ if path.iter().count() > DEEPEST_MEMBER || path.as_os_str().len() > 512 => {
                    return Ok(());
                }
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
        Ok(Self::Tar {
            root: image_root(&members),
            members,
            has_dot_entry,
            has_dot_prefix,
            has_end_marker,
        })
    }

    /// Nothing where the member is absent.
    pub fn get(&self, name: &str) -> Result<Option<Blob>> {
        let inside = clean_path(Path::new(name));
        let inside = inside.strip_prefix("/").unwrap_or(&inside);
        match self {
            Self::Tar { members, root, .. } => {
                let mut path = &root.join(inside);
                for _ in 0..limits::LINK_HOPS {
                    match members.get(path) {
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
            Self::Folder(root) => match root.join(inside).canonicalize() {
                Ok(path) if path.starts_with(root) => Blob::closed(&path).map(Some),
                Ok(_) => bail!(
                    "{name} is a link that leads out of the image's folder; copy the image with `cp -rL`"
                ),
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
                Err(cause) => Err(cause).with_context(|| name),
            },
        }
    }

    pub fn document(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.get(name)?
            .map(|blob| blob.document().with_context(|| name))
            .transpose()
    }

    /// A tar with no manifest is a root file system, unless it is what is left of an image archive.
    pub fn ensure_root_file_system(&self) -> Result<()> {
        let Self::Tar {
            members,
            has_end_marker,
            ..
        } = self
        else {
            return Ok(());
        };
        let is_image_part = |path: &PathBuf| {
            let top = path.iter().nth(1).unwrap_or_default().to_string_lossy();
            let stem = top
                .trim_start_matches("sha256:")
                .split('.')
                .next()
                .unwrap_or_default();
            matches!(&*top, "blobs" | "oci-layout" | "repositories")
                || (stem.len() == 64 && stem.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        if !has_end_marker {
            bail!("it is truncated: it has no manifest, and the tar has no end marker");
        }
        if members.keys().any(is_image_part) {
            bail!(
                "it holds layers but no manifest.json or index.json; an archive from before Docker 1.10 must be saved again"
            );
        }
        Ok(())
    }
}

/// `tar -cf image.tar folder` puts everything one level down.
fn image_root(members: &HashMap<PathBuf, Member>) -> PathBuf {
    let mut tops = members
        .keys()
        .filter_map(|path| path.iter().nth(1))
        .filter(|top| !top.as_encoded_bytes().starts_with(b"._"));
    let only_top = tops
        .next()
        .filter(|first| tops.all(|top| top == *first))
        .map(|top| Path::new("/").join(top));
    let holds_an_image = |top: &PathBuf| {
        ["oci-layout", "manifest.json"]
            .iter()
            .any(|name| members.contains_key(&top.join(name)))
    };
    only_top
        .filter(holds_an_image)
        .unwrap_or_else(|| "/".into())
}
