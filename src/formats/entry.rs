//! One file, folder or link, as a tar, a SquashFS or a folder lists it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::common::error::Result;

/// The prefix of a whiteout: in a layer, `.wh.NAME` deletes `NAME`.
pub const WHITEOUT_PREFIX: &str = ".wh.";

/// The part of a mode that does not give the type: permission, setuid, setgid and sticky bits.
pub const PERMISSION_BITS: u16 = 0o7777;

/// Each extended attribute's name and value.
pub type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

/// What every kind of entry has, and an output must keep.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Permission, setuid, setgid and sticky bits.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    /// In seconds since 1970.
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

/// A device, FIFO or socket: a file that has no content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Character { major: u32, minor: u32 },
    Block { major: u32, minor: u32 },
    Fifo,
    Socket,
}

impl Special {
    /// Splits Linux's 32-bit device number, which SquashFS stores too, into the major and minor number.
    pub fn split_device(number: u32) -> (u32, u32) {
        // From the lowest bit: 8 bits of the minor, 12 of the major, and the other 12 of the minor.
        let major = (number >> 8) & 0xfff;
        let minor = (number & 0xff) | ((number >> 12) & 0xf_ff00);
        (major, minor)
    }

    /// Packs a major and minor number into one device number. It is the reverse of `split_device`.
    pub fn join_device(major: u32, minor: u32) -> u32 {
        (minor & 0xff) | ((major & 0xfff) << 8) | ((minor & 0xf_ff00) << 12)
    }
}

/// What an entry is. Unlike an inode, it can be a hard link to an earlier entry's path.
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

/// The form in which every kind of layer is read, so that one scan and one merge serve them all.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Absolute, with no `.` or `..`.
    pub path: PathBuf,
    pub kind: EntryKind,
    pub meta: Meta,
}

/// Views bytes as a path. Names in an image are bytes, and need not be UTF-8.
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
            Component::ParentDir => {
                clean.pop();
            }
            _ => {}
        }
    }
    clean
}

/// Receives each entry with its bytes, and may leave them unread.
pub type Visit<'a> = dyn FnMut(Entry, &mut dyn Read) -> Result<()> + 'a;
