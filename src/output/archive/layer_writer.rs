//! Writes a tar layer, entry by entry.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tar::{Builder, EntryType, Header};

use super::tar_header::tar_header;
use crate::formats::entry::{Meta, WHITEOUT_PREFIX};

const BLOCK_BYTES: u64 = 512;

/// A tar whose entries carry an inode's owner, time and xattrs. It takes absolute paths, as the tree has them.
pub struct LayerWriter<'a> {
    tar: Builder<BufWriter<&'a File>>,
}

impl<'a> LayerWriter<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            tar: Builder::new(BufWriter::new(file)),
        }
    }

    pub fn directory(&mut self, path: &Path, meta: &Meta) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Directory, meta, 0)?;
        self.tar
            .append_data(&mut header, relative(path), io::empty())
    }

    pub fn file(&mut self, path: &Path, meta: &Meta, size: u64, body: impl Read) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Regular, meta, size)?;
        self.tar.append_data(&mut header, relative(path), body)
    }

    /// Changes the time of the file that was written last, whose size is given.
    pub fn set_last_time(&mut self, size: u64, mtime: u32) -> io::Result<()> {
        let buffered = self.tar.get_mut();
        let end = buffered.stream_position()?;
        let start = end - size.next_multiple_of(BLOCK_BYTES) - BLOCK_BYTES;

        let file = buffered.get_ref();
        let mut header = Header::new_old();
        file.read_exact_at(header.as_mut_bytes(), start)?;
        header.set_mtime(mtime.into());
        header.set_cksum();
        file.write_all_at(header.as_bytes(), start)
    }

    pub fn symlink(&mut self, path: &Path, meta: &Meta, target: &Path) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Symlink, meta, 0)?;
        self.tar.append_link(&mut header, relative(path), target)
    }

    pub fn hard_link(&mut self, path: &Path, meta: &Meta, target: &Path) -> io::Result<()> {
        let mut header = self.begin_entry(EntryType::Link, meta, 0)?;
        self.tar
            .append_link(&mut header, relative(path), relative(target))
    }

    /// Writes the whiteout that deletes this path.
    pub fn whiteout(&mut self, removed: &Path) -> io::Result<()> {
        let mut name = OsString::from(WHITEOUT_PREFIX);
        name.push(removed.file_name().unwrap_or_default());
        let path = removed.with_file_name(name);
        self.file(&path, &Meta::with_mode(0o644), 0, io::empty())
    }

    /// Writes the PAX records that hold an entry's xattrs, and returns the header that must follow them.
    fn begin_entry(&mut self, kind: EntryType, meta: &Meta, size: u64) -> io::Result<Header> {
        let mut records = Vec::new();
        for (name, value) in &meta.xattrs {
            let key = format!("SCHILY.xattr.{}", String::from_utf8_lossy(name));
            records.push((key, value.as_slice()));
        }
        let records = records.iter().map(|(key, value)| (key.as_str(), *value));
        self.tar.append_pax_extensions(records)?;

        let mut header = tar_header(kind, meta.mode, size);
        header.set_uid(meta.uid.into());
        header.set_gid(meta.gid.into());
        header.set_mtime(meta.mtime.into());
        Ok(header)
    }

    pub fn finish(self) -> io::Result<()> {
        self.tar.into_inner()?.flush()
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
