//! Writes one layer of additions, which is the same for the same names and contents on any machine.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::common::error::{Error, Result, bail};
use crate::common::resources::Resources;
use crate::formats::entry::{Meta, WHITEOUT_PREFIX};
use crate::formats::oci::digest::{Digest, Hasher};
use crate::image::rootfs::tree::{Inode, Rootfs};
use crate::output::archive::layer_writer::LayerWriter;

/// 2 January 1980. A zip file cannot hold an earlier year, and programs do pack up their own files.
const FIXED_TIME: u32 = 315_619_200;
const FILE_MODE: u16 = 0o644;
const PROGRAM_MODE: u16 = 0o755;
const FOLDER_MODE: u16 = 0o755;
const LINK_MODE: u16 = 0o777;

/// The bytes of a file that is to be added.
pub struct FileBody<'a> {
    pub size: u64,
    pub is_executable: bool,
    pub bytes: &'a mut dyn Read,
}

/// A layer that is being written. All that it adds belongs to root and is readable by all.
///
/// It follows the image's links as `cp` would, so that a folder which goes to `/lib` does not replace that link.
pub struct NewLayer<'a> {
    rootfs: &'a Rootfs,
    writer: LayerWriter<'a>,
    resources: &'a Resources,
    /// The paths that it has written, each with whether it is a folder.
    written: HashMap<PathBuf, bool>,
}

impl<'a> NewLayer<'a> {
    pub fn new(rootfs: &'a Rootfs, file: &'a File, resources: &'a Resources) -> Self {
        Self {
            rootfs,
            writer: LayerWriter::new(file),
            resources,
            written: HashMap::new(),
        }
    }

    /// One that is there already keeps its owner and mode.
    pub fn folder(&mut self, path: &Path) -> Result<()> {
        let real = self.real_path(path)?;
        self.folders_down_to(&real)
    }

    /// Replaces a file or link of that name, and returns the digest of the bytes.
    pub fn file(&mut self, path: &Path, body: FileBody) -> Result<Digest> {
        let path = self.make_room_for(path)?;
        let mode = if body.is_executable {
            PROGRAM_MODE
        } else {
            FILE_MODE
        };
        let mut source = CheckedSource {
            bytes: body.bytes,
            remaining: body.size,
            hasher: Hasher::new(None),
            has_failed: false,
        };
        match self.writer.file(&path, &meta(mode), body.size, &mut source) {
            Ok(()) => source.hasher.finish(),
            Err(cause) if source.has_failed => Err(cause.into()),
            Err(cause) => Err(cannot_write(self.resources, cause)),
        }
    }

    pub fn symlink(&mut self, path: &Path, target: &Path) -> Result<()> {
        let path = self.make_room_for(path)?;
        let written = self.writer.symlink(&path, &meta(LINK_MODE), target);
        written.map_err(|cause| cannot_write(self.resources, cause))
    }

    /// `path` holds no links.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        self.folders_down_to(path.parent().unwrap_or(path))?;
        let written = self.writer.whiteout(path);
        written.map_err(|cause| cannot_write(self.resources, cause))
    }

    pub fn finish(self) -> Result<()> {
        let written = self.writer.finish();
        written.map_err(|cause| cannot_write(self.resources, cause))
    }

    /// With every link of the image replaced. It need not exist.
    pub fn real_path(&self, path: &Path) -> Result<PathBuf> {
        let Some(resolved) = self.rootfs.resolve(path) else {
            bail!("{} is behind a loop of links in the image", path.display())
        };
        Ok(resolved.path)
    }

    /// Writes the folders above a file or link, and returns its real path.
    fn make_room_for(&mut self, path: &Path) -> Result<PathBuf> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            bail!("{} is not a name for a file", path.display())
        };
        let parent = self.real_path(parent)?;
        self.folders_down_to(&parent)?;
        let real = parent.join(name);
        ensure_no_whiteout(&real)?;
        let was_written_as_folder = self.written.insert(real.clone(), false) == Some(true);
        if was_written_as_folder || self.rootfs.get_link(&real).is_some_and(Inode::is_directory) {
            bail!("a file cannot replace the folder {}", real.display());
        }
        Ok(real)
    }

    /// Docker gives a folder that a layer leaves out default permissions, so one that exists is repeated as it is.
    fn folders_down_to(&mut self, real: &Path) -> Result<()> {
        if self.written.get(real) == Some(&true) {
            return Ok(());
        }
        let mut path = PathBuf::from("/");
        for name in real.iter().skip(1) {
            path.push(name);
            let existing = self.rootfs.get_link(&path);
            let meta = match (self.written.get(&path), existing) {
                (Some(true), _) => continue,
                (None, Some(inode)) if inode.is_directory() => inode.meta.clone(),
                (None, None) => meta(FOLDER_MODE),
                _ => bail!("a folder cannot replace the file {}", path.display()),
            };
            ensure_no_whiteout(&path)?;
            let written = self.writer.directory(&path, &meta);
            written.map_err(|cause| cannot_write(self.resources, cause))?;
            self.written.insert(path.clone(), true);
        }
        Ok(())
    }
}

fn meta(mode: u16) -> Meta {
    Meta {
        mtime: FIXED_TIME,
        ..Meta::with_mode(mode)
    }
}

fn ensure_no_whiteout(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    if name.starts_with(WHITEOUT_PREFIX.as_bytes()) {
        bail!(
            "{} cannot be added: in a layer, a name that begins with `{WHITEOUT_PREFIX}` deletes a file",
            path.display()
        );
    }
    Ok(())
}

fn cannot_write(resources: &Resources, cause: io::Error) -> Error {
    let tmpdir = resources.tmpdir.display();
    Error::new(format!("cannot write to {tmpdir} (see --tmpdir): {cause}"))
}

/// Hashes a file's bytes, and fails unless there are as many as its header in the tar says.
struct CheckedSource<'a> {
    bytes: &'a mut dyn Read,
    remaining: u64,
    hasher: Hasher,
    /// Tells an error in reading from one in writing.
    has_failed: bool,
}

impl Read for CheckedSource<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.has_failed = true;
        let length = self.bytes.read(buffer)?;
        let ends_early = length == 0 && self.remaining > 0 && !buffer.is_empty();
        if ends_early || length as u64 > self.remaining {
            return Err(io::Error::other("its size changed while it was read"));
        }
        self.has_failed = false;
        self.remaining -= length as u64;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}
