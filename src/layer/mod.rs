//! Walks one layer as a stream of entries, whether it is a tar, a SquashFS or a folder.

pub mod compression;
mod folder;
mod read_ahead;
pub mod squashfs;
pub mod tar;

use std::ffi::OsStr;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::blob::Blob;
use crate::error::{Doing, Result, bail};
use crate::image::digest::{Digest, Hasher, Hashing, digest_of_stream};
use crate::resources::{Event, Progress, Resources};
use crate::{limits, text};
use compression::Compression;

pub type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Permission, setuid, setgid and sticky bits.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub mtime: u32,
    pub xattrs: Xattrs,
}

impl Meta {
    pub fn with_mode(mode: u16) -> Self {
        Self { mode, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Character { major: u32, minor: u32 },
    Block { major: u32, minor: u32 },
    Fifo,
    Socket,
}

impl Special {
    /// Linux's 32-bit device number, which SquashFS stores too.
    pub fn split_device(number: u32) -> (u32, u32) {
        (number >> 8 & 0xfff, number & 0xff | number >> 12 & 0xf_ff00)
    }

    pub fn join_device(major: u32, minor: u32) -> u32 {
        (major & 0xfff) << 8 | minor & 0xff | (minor & 0xf_ff00) << 12
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File {
        size: u64,
    },
    Directory,
    Symlink(PathBuf),
    Hardlink(PathBuf),
    Special(Special),
    /// Something in a folder that this user may not read, and why.
    Unreadable(String),
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// Absolute, with no `.` or `..`.
    pub path: PathBuf,
    pub kind: EntryKind,
    pub meta: Meta,
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Makes a path absolute by text alone; `..` never leaves the root.
pub fn clean_path(path: &Path) -> PathBuf {
    let mut clean = PathBuf::with_capacity(path.as_os_str().len() + 1);
    clean.push("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    clean
}

#[derive(Clone, Debug)]
pub enum Content {
    Tar(Blob),
    SquashFs(Blob),
    Folder(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub content: Content,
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

/// Receives each entry with its bytes, and may leave them unread.
pub type Visit<'a> = dyn FnMut(Entry, &mut dyn Read) -> Result<()> + 'a;

impl Layer {
    /// A whole file system, for which no digest vouches.
    pub fn literal(content: Content) -> Self {
        Self { content, digest: None, diff_id: None, dialect: Dialect::Literal }
    }

    pub fn has_digest(&self) -> bool {
        self.digest.is_some() || self.diff_id.is_some()
    }

    pub fn stored_size(&self) -> u64 {
        match &self.content {
            Content::Tar(blob) | Content::SquashFs(blob) => blob.size,
            Content::Folder(_) => 0,
        }
    }

    /// Entries come in the same order on every walk. A tar's digests are checked at its end.
    pub fn walk(&self, resources: &Resources, visit: &mut Visit) -> Result<Option<Verified>> {
        let mut total = 0;
        let mut within_limits = |entry: Entry, body: &mut dyn Read| {
            total += check_limits(&entry).doing(|| text::shorten(&entry.path.to_string_lossy(), 120))?;
            if total > limits::DECOMPRESSED_BYTES {
                bail!("it expands beyond the limit of {}", text::size(limits::DECOMPRESSED_BYTES));
            }
            visit(entry, body)
        };
        match &self.content {
            Content::Tar(blob) => self.walk_tar(blob, resources, &mut within_limits).map(Some),
            Content::SquashFs(blob) => squashfs::walk(blob, &resources.progress, &mut within_limits).map(|()| None),
            Content::Folder(root) => folder::walk(root, &mut within_limits).map(|()| None),
        }
    }

    fn walk_tar(&self, blob: &Blob, resources: &Resources, visit: &mut Visit) -> Result<Verified> {
        let compression = Compression::sniff(&blob.head(512)?);
        let is_plain = compression == Compression::None;
        let expected = if is_plain { self.diff_id.as_ref().or(self.digest.as_ref()) } else { self.digest.as_ref() };
        let reported = Reported { inner: blob.reader(), progress: &resources.progress };
        let mut stored = Hashing { inner: reported, hasher: Hasher::new(expected) };
        let mut decoded = compression.decoder(BufReader::with_capacity(1 << 17, &mut stored), blob.size)?;
        // Older podman and skopeo drop a tar's padding when they write zstd:chunked, and keep its old diff id.
        let is_diff_id_binding = compression != Compression::Zstd || self.digest.is_none();
        let expected_diff_id = self.diff_id.as_ref().filter(|_| is_diff_id_binding);
        let (ending, diff_id) = read_ahead::with(&mut decoded, resources.jobs > 1, |plain| -> Result<_> {
            if is_plain {
                return Ok((tar::walk(plain, visit)?, None));
            }
            let mut plain = Hashing { inner: plain, hasher: Hasher::new(expected_diff_id) };
            let ending = tar::walk(&mut plain, visit)?;
            Ok((ending, Some(plain.hasher.finish()?)))
        })?;
        if !self.has_digest() {
            ending.ensure_only_padding()?;
        }
        drop(decoded);
        io::copy(&mut stored, &mut io::sink())?;
        let digest = stored.hasher.finish()?;
        if let Some(named) = self.digest.as_ref().filter(|named| is_plain && Some(*named) != expected) {
            digest_of_stream(blob.reader(), Some(named))?;
        }
        Ok(Verified { diff_id: diff_id.unwrap_or_else(|| digest.clone()), digest, compression })
    }
}

/// Returns the entry's size.
fn check_limits(entry: &Entry) -> Result<u64> {
    if entry.path.as_os_str().len() > limits::PATH_BYTES {
        bail!("the path is longer than the limit of {} bytes", limits::PATH_BYTES);
    }
    if entry.path.iter().count() > limits::PATH_DEPTH + 1 {
        bail!("the path is deeper than the limit of {} folders", limits::PATH_DEPTH);
    }
    let name_length = |name: &OsStr| name.as_bytes().strip_prefix(b".wh.").map_or(name.len(), <[u8]>::len);
    if entry.path.iter().any(|name| name_length(name) > limits::NAME_BYTES) {
        bail!("a name is longer than the limit of {} bytes", limits::NAME_BYTES);
    }
    if entry.path.as_os_str().as_bytes().contains(&0) {
        bail!("the path holds a NUL byte");
    }
    match &entry.kind {
        EntryKind::File { size } if *size > limits::FILE_BYTES => {
            bail!("the file is larger than the limit of {}", text::size(limits::FILE_BYTES))
        }
        EntryKind::File { size } => Ok(*size),
        EntryKind::Symlink(target) if target.as_os_str().len() >= limits::PATH_BYTES => {
            bail!("the link's target is longer than the limit of {} bytes", limits::PATH_BYTES)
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
