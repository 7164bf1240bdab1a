//! One file, folder or link, as a tar, a SquashFS or a folder lists it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::common::error::Result;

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
        Self {
            mode,
            ..Self::default()
        }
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

/// Receives each entry with its bytes, and may leave them unread.
pub type Visit<'a> = dyn FnMut(Entry, &mut dyn Read) -> Result<()> + 'a;
