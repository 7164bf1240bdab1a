//! Walks one layer as a stream of entries, whether it is a tar, a SquashFS or a folder.

mod folder;
mod read_ahead;

use std::ffi::OsStr;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::{Event, Progress, Resources};
use crate::common::{limits, text};
use crate::formats::compression::Compression;
use crate::formats::entry::{Entry, EntryKind, Visit};
use crate::formats::oci::digest::{Digest, Hasher, Hashing, digest_of_stream};
use crate::formats::squashfs::walk::walk_squashfs;
use crate::formats::tar;

#[derive(Clone, Debug)]
pub enum Storage {
    Tar(Blob),
    SquashFs(Blob),
    Folder(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub content: Storage,
    /// What the stored bytes must hash to.
    pub digest: Option<Digest>,
    /// What the decompressed tar must hash to.
    pub diff_id: Option<Digest>,
    pub dialect: Dialect,
}

/// Which names in a layer are instructions rather than files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// None: a SIF, sandbox or flat tar is a whole file system.
    Literal,
    /// Whiteouts, which begin with `.wh.`.
    Oci,
    /// Whiteouts, and eStargz's table of contents.
    Estargz,
}

/// What a tar layer turned out to be. Both digests are SHA-256.
#[derive(Clone, Debug)]
pub struct Verified {
    pub digest: Digest,
    pub diff_id: Digest,
    pub compression: Compression,
}

impl Layer {
    /// A whole file system, for which no digest vouches.
    pub fn literal(content: Storage) -> Self {
        Self {
            content,
            digest: None,
            diff_id: None,
            dialect: Dialect::Literal,
        }
    }

    pub fn has_digest(&self) -> bool {
        self.digest.is_some() || self.diff_id.is_some()
    }

    pub fn stored_size(&self) -> u64 {
        match &self.content {
            Storage::Tar(blob) | Storage::SquashFs(blob) => blob.size,
            Storage::Folder(_) => 0,
        }
    }

    /// Entries come in the same order on every walk. A tar's digests are checked at its end.
    pub fn walk(&self, resources: &Resources, visit: &mut Visit) -> Result<Option<Verified>> {
        let mut total = 0;
        let mut within_limits = |entry: Entry, body: &mut dyn Read| {
            total += check_limits(&entry)
                .with_context(|| text::shorten(&entry.path.to_string_lossy(), 120))?;
            if total > limits::DECOMPRESSED_BYTES {
                bail!(
                    "it expands beyond the limit of {}",
                    text::size(limits::DECOMPRESSED_BYTES)
                );
            }
            visit(entry, body)
        };
        match &self.content {
            Storage::Tar(blob) => self.walk_tar(blob, resources, &mut within_limits).map(Some),
            Storage::SquashFs(blob) => {
                walk_squashfs(blob, &resources.progress, &mut within_limits).map(|()| None)
            }
            Storage::Folder(root) => folder::walk(root, &mut within_limits).map(|()| None),
        }
    }

    fn walk_tar(&self, blob: &Blob, resources: &Resources, visit: &mut Visit) -> Result<Verified> {
        let compression = Compression::sniff(&blob.head(512)?);
        let is_plain = compression == Compression::None;
        let expected = if is_plain {
            self.diff_id.as_ref().or(self.digest.as_ref())
        } else {
            self.digest.as_ref()
        };
        let reported = Reported {
            inner: blob.reader(),
            progress: &resources.progress,
        };
        let mut stored = Hashing {
            inner: reported,
            hasher: Hasher::new(expected),
        };
        let mut decoded =
            compression.decoder(BufReader::with_capacity(1 << 17, &mut stored), blob.size)?;
        // Older podman and skopeo drop a tar's padding when they write zstd:chunked, and keep its old diff id.
        let is_diff_id_binding = compression != Compression::Zstd || self.digest.is_none();
        let expected_diff_id = self.diff_id.as_ref().filter(|_| is_diff_id_binding);
        let (ending, diff_id) =
            read_ahead::with(&mut decoded, resources.jobs > 1, |plain| -> Result<_> {
                if is_plain {
                    return Ok((tar::walk(plain, visit)?, None));
                }
                let mut plain = Hashing {
                    inner: plain,
                    hasher: Hasher::new(expected_diff_id),
                };
                let ending = tar::walk(&mut plain, visit)?;
                Ok((ending, Some(plain.hasher.finish()?)))
            })?;
        if !self.has_digest() {
            ending.ensure_only_padding()?;
        }
        drop(decoded);
        io::copy(&mut stored, &mut io::sink())?;
        let digest = stored.hasher.finish()?;
        if let Some(named) = self
            .digest
            .as_ref()
            .filter(|named| is_plain && Some(*named) != expected)
        {
            digest_of_stream(blob.reader(), Some(named))?;
        }
        Ok(Verified {
            diff_id: diff_id.unwrap_or_else(|| digest.clone()),
            digest,
            compression,
        })
    }
}

/// Returns the entry's size.
fn check_limits(entry: &Entry) -> Result<u64> {
    if entry.path.as_os_str().len() > limits::PATH_BYTES {
        bail!(
            "the path is longer than the limit of {} bytes",
            limits::PATH_BYTES
        );
    }
    if entry.path.iter().count() > limits::PATH_DEPTH + 1 {
        bail!(
            "the path is deeper than the limit of {} folders",
            limits::PATH_DEPTH
        );
    }
    let name_length = |name: &OsStr| {
        name.as_bytes()
            .strip_prefix(b".wh.")
            .map_or(name.len(), <[u8]>::len)
    };
    if entry
        .path
        .iter()
        .any(|name| name_length(name) > limits::NAME_BYTES)
    {
        bail!(
            "a name is longer than the limit of {} bytes",
            limits::NAME_BYTES
        );
    }
    if entry.path.as_os_str().as_bytes().contains(&0) {
        bail!("the path holds a NUL byte");
    }
    match &entry.kind {
        EntryKind::File { size } if *size > limits::FILE_BYTES => {
            bail!(
                "the file is larger than the limit of {}",
                text::size(limits::FILE_BYTES)
            )
        }
        EntryKind::File { size } => Ok(*size),
        EntryKind::Symlink(target) if target.as_os_str().len() >= limits::PATH_BYTES => {
            bail!(
                "the link's target is longer than the limit of {} bytes",
                limits::PATH_BYTES
            )
        }
        _ => Ok(0),
    }
}

/// Tells the progress bar about the bytes that pass.
pub struct Reported<'a, R> {
    pub inner: R,
    pub progress: &'a Progress,
}

impl<R: Read> Read for Reported<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.progress.tell(Event::Advance(length as u64));
        Ok(length)
    }
}
