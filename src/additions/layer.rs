//! Writes one layer of additions, which is the same for the same names and contents on any machine.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::common::error::{Error, Result, bail};
use crate::common::resources::Resources;
use crate::formats::entry::{Meta, WHITEOUT_PREFIX};
use crate::formats::oci::digest::{Digest, Hasher};
use crate::image::rootfs::tree::{Inode, Kind, Rootfs};
use crate::output::archive::layer_writer::LayerWriter;

/// 2 January 1980. A zip file cannot hold an earlier year, and programs do pack up their own files.
const FIXED_TIME: u32 = 315_619_200;
/// The times of files lie in the 34 years after that, and so never in the future.
const TIME_SPAN: u32 = 1 << 30;

const FILE_MODE: u16 = 0o644;
const PROGRAM_MODE: u16 = 0o755;
const FOLDER_MODE: u16 = 0o755;
const LINK_MODE: u16 = 0o777;

/// The bytes of a file that is to be added.
pub struct FileBody<'a> {
    pub size: u64,
    pub mode: u16,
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
    /// The links of the image that it has replaced by folders, and that paths no longer go through.
    replaced_links: Vec<PathBuf>,
    /// The bytecode of the source files that it replaces.
    stale_bytecode: Vec<PathBuf>,
}

impl<'a> NewLayer<'a> {
    pub fn new(rootfs: &'a Rootfs, file: &'a File, resources: &'a Resources) -> Self {
        Self {
            rootfs,
            writer: LayerWriter::new(file),
            resources,
            written: HashMap::new(),
            replaced_links: Vec::new(),
            stale_bytecode: Vec::new(),
        }
    }

    /// Adds a folder. One that is there already keeps its owner and mode.
    pub fn folder(&mut self, path: &Path) -> Result<()> {
        let real = self.real_path(path)?;
        self.folders_down_to(&real)
    }

    /// Adds a folder in place of the link at this path.
    pub fn folder_over_link(&mut self, path: &Path) -> Result<()> {
        let real = self.make_room_for(path)?;
        let written = self.writer.directory(&real, &meta(FOLDER_MODE));
        written.map_err(|cause| cannot_write(self.resources, cause))?;
        self.written.insert(real.clone(), true);
        self.replaced_links.push(real);
        Ok(())
    }

    /// Replaces a file or link of that name, and returns the digest of the bytes.
    pub fn file(&mut self, path: &Path, body: FileBody) -> Result<Digest> {
        let path = self.make_room_for(path)?;
        let mut source = CheckedSource {
            bytes: body.bytes,
            remaining: body.size,
            hasher: Hasher::new(None),
            has_failed: false,
        };
        match self
            .writer
            .file(&path, &meta(body.mode), body.size, &mut source)
        {
            Ok(()) => {}
            Err(cause) if source.has_failed => return Err(cause.into()),
            Err(cause) => return Err(cannot_write(self.resources, cause)),
        }

        let digest = source.hasher.finish()?;
        let mtime = time_of_content(&digest);
        let dated = self.writer.set_last_time(body.size, mtime);
        dated.map_err(|cause| cannot_write(self.resources, cause))?;

        let replaced = self.rootfs.get_link(&path);
        let is_unchanged = replaced
            .is_some_and(|old| old.meta.mtime == mtime && old.file_size() == Some(body.size));
        if !is_unchanged && !self.is_behind_a_replaced_link(&path) {
            self.stale_bytecode.extend(self.rootfs.bytecode_of(&path));
        }
        Ok(digest)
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

    pub fn finish(mut self) -> Result<()> {
        for path in std::mem::take(&mut self.stale_bytecode) {
            if !self.written.contains_key(&path) {
                self.remove(&path)?;
            }
        }
        let written = self.writer.finish();
        written.map_err(|cause| cannot_write(self.resources, cause))
    }

    /// The path with every link of the image replaced. It need not exist.
    pub fn real_path(&self, path: &Path) -> Result<PathBuf> {
        if self.is_behind_a_replaced_link(path) {
            return Ok(path.to_owned());
        }
        let Some(resolved) = self.rootfs.resolve(path) else {
            bail!("{} is behind a loop of links in the image", path.display())
        };
        Ok(resolved.path)
    }

    fn is_behind_a_replaced_link(&self, path: &Path) -> bool {
        self.replaced_links
            .iter()
            .any(|link| path.starts_with(link))
    }

    /// What the image has at a real path, unless this layer has cut the way to it.
    pub fn existing(&self, real: &Path) -> Option<&'a Inode> {
        self.rootfs
            .get_link(real)
            .filter(|_| !self.is_behind_a_replaced_link(real))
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
        if was_written_as_folder || self.existing(&real).is_some_and(Inode::is_directory) {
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
            let existing = self.existing(&path);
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

/// The mode that an added file gets, so that all can read it.
pub fn public_mode(is_executable: bool) -> u16 {
    if is_executable {
        PROGRAM_MODE
    } else {
        FILE_MODE
    }
}

/// A time that differs where the content does. Python's bytecode and numba's cache go by a file's time and size, and
/// would otherwise take an edited file for the old one.
fn time_of_content(digest: &Digest) -> u32 {
    let number = u32::from_str_radix(&digest.hex[..8], 16).unwrap_or_default();
    FIXED_TIME + 1 + number % TIME_SPAN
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

/// Whether it is a link that sifready added, in this run or an earlier one.
pub fn is_an_added_link(inode: &Inode) -> bool {
    matches!(inode.kind, Kind::Symlink(_)) && inode.meta.mtime == FIXED_TIME
}
