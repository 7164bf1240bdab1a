//! The records and constants of SquashFS 4, for the reader and the writer alike.
//!
//! Fields are named as in the description of the format in squashfs-tools-ng (`doc/format.adoc`).

use zerocopy::little_endian::{I16, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const MAGIC: &[u8; 4] = b"hsqs";
pub const VERSION_MAJOR: u16 = 4;

/// The block size of what sifready writes. Larger blocks slow Python's imports.
pub const BLOCK_BYTES: usize = 128 << 10;
/// The size of a full metadata block before it is compressed.
pub const METADATA_BLOCK_BYTES: usize = 8192;
/// Set in the 16-bit size that precedes a metadata block, if the block is stored as it is.
pub const METADATA_UNCOMPRESSED: u16 = 1 << 15;
/// Set in the size of a data or fragment block, if the block is stored as it is.
pub const DATA_UNCOMPRESSED: u32 = 1 << 24;
/// The size of a block of zeros, which is not stored at all.
pub const SPARSE_BLOCK: u32 = 0;
/// The index of a file that has no fragment, or of an inode that has no xattrs.
pub const NO_INDEX: u32 = u32::MAX;
/// The position of an optional table that is left out.
pub const NO_TABLE: u64 = u64::MAX;

pub const COMPRESSOR_GZIP: u16 = 1;
pub const COMPRESSOR_LZMA: u16 = 2;
pub const COMPRESSOR_LZO: u16 = 3;
pub const COMPRESSOR_XZ: u16 = 4;
pub const COMPRESSOR_LZ4: u16 = 5;
pub const COMPRESSOR_ZSTD: u16 = 6;

pub const FLAG_DEDUPLICATED: u16 = 0x40;
pub const FLAG_NO_XATTRS: u16 = 0x200;

/// The first bytes of the file system. Every position in it counts from there.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Superblock {
    pub magic: [u8; 4],
    pub inode_count: U32,
    /// In seconds since 1970.
    pub mod_time: U32,
    /// The size of a data block: a power of two from 4 KiB to 1 MiB.
    pub block_size: U32,
    pub frag_count: U32,
    pub compressor: U16,
    /// The base-2 logarithm of `block_size`.
    pub block_log: U16,
    pub flags: U16,
    pub id_count: U16,
    pub version_major: U16,
    pub version_minor: U16,
    /// A [`MetadataRef`] into the inode table.
    pub root_inode: U64,
    /// The size of the file system without its padding.
    pub bytes_used: U64,
    /// The lookup table of owners and groups.
    pub id_table: U64,
    /// The [`XattrTableHeader`], or [`NO_TABLE`].
    pub xattr_table: U64,
    pub inode_table: U64,
    pub dir_table: U64,
    /// The lookup table of [`FragmentEntry`] records.
    pub frag_table: U64,
    /// The position of the export table, which only an NFS server needs.
    pub export_table: U64,
}

/// A place in a table of metadata blocks: 48 bits for where the block starts, and 16 for the offset in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MetadataRef(pub u64);

impl MetadataRef {
    pub fn new(block: u64, offset: u16) -> Self {
        Self(block << 16 | u64::from(offset))
    }

    /// Returns where the stored block starts, counted from the start of its table.
    pub fn block(self) -> u64 {
        self.0 >> 16
    }

    /// Returns the offset in the decompressed block.
    pub fn offset(self) -> u16 {
        self.0 as u16
    }
}

/// What an inode is. Each type has a basic layout, and an extended one with room for links, xattrs and large sizes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InodeType {
    Directory = 1,
    File = 2,
    Symlink = 3,
    BlockDevice = 4,
    CharacterDevice = 5,
    Fifo = 6,
    Socket = 7,
}

impl InodeType {
    /// The code of an extended layout is that of the basic one plus this.
    const EXTENDED: u16 = 7;

    pub fn basic_code(self) -> u16 {
        self as u16
    }

    pub fn extended_code(self) -> u16 {
        self.basic_code() + Self::EXTENDED
    }

    /// Returns the type with this basic or extended code.
    pub fn from_code(code: u16) -> Option<Self> {
        let all = [
            Self::Directory,
            Self::File,
            Self::Symlink,
            Self::BlockDevice,
            Self::CharacterDevice,
            Self::Fifo,
            Self::Socket,
        ];
        all.into_iter()
            .find(|known| code == known.basic_code() || code == known.extended_code())
    }
}

/// The start of every inode. The body that follows depends on its type.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct InodeHeader {
    /// The basic or extended code of an [`InodeType`].
    pub inode_type: U16,
    pub permissions: U16,
    /// An index into the id table.
    pub uid: U16,
    /// An index into the id table.
    pub gid: U16,
    pub mtime: U32,
    /// Counts from 1.
    pub inode_number: U32,
}

/// What a directory's `file_size` counts for `.` and `..`, which are not stored.
pub const DOT_ENTRIES_BYTES: u64 = 3;

/// The body of a directory with a listing below 64 KiB, no index and no xattrs.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BasicDirectory {
    /// The block of the directory table in which the listing starts.
    pub block_index: U32,
    pub link_count: U32,
    /// The size of the listing, plus [`DOT_ENTRIES_BYTES`].
    pub file_size: U16,
    /// Where the listing starts in that block.
    pub block_offset: U16,
    /// The inode number of the directory above.
    pub parent_inode: U32,
}

/// The body of any other directory. Fields mean what they do in [`BasicDirectory`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct ExtendedDirectory {
    pub link_count: U32,
    pub file_size: U32,
    pub block_index: U32,
    pub parent_inode: U32,
    /// How many [`DirectoryIndex`] records follow.
    pub index_count: U16,
    pub block_offset: U16,
    pub xattr_index: U32,
}

/// The body of a file with one name, no holes and no xattrs. A 32-bit size follows for each of its blocks.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BasicFile {
    /// The position of its first block. The others follow without a gap.
    pub blocks_start: U32,
    /// The fragment block that holds its tail, or [`NO_INDEX`].
    pub frag_index: U32,
    /// Where the tail starts in that block.
    pub block_offset: U32,
    pub file_size: U32,
}

/// The body of any other file. Fields mean what they do in [`BasicFile`], and the block sizes follow likewise.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct ExtendedFile {
    pub blocks_start: U64,
    pub file_size: U64,
    /// How many of its bytes are in holes.
    pub sparse: U64,
    pub link_count: U32,
    pub frag_index: U32,
    pub block_offset: U32,
    pub xattr_index: U32,
}

/// The body of a symbolic link. The target follows, and in an extended inode then a 32-bit xattr index.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Symlink {
    pub link_count: U32,
    pub target_size: U32,
}

/// The body of a block or character device. In an extended inode a 32-bit xattr index follows.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Device {
    pub link_count: U32,
    /// Major and minor number, packed as Linux packs them.
    pub device_number: U32,
}

/// The body of a FIFO or socket. In an extended inode a 32-bit xattr index follows.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Ipc {
    pub link_count: U32,
}

pub const MOST_ENTRIES_PER_HEADER: usize = 256;

/// Begins a run of [`DirectoryEntry`] records whose inodes start in one metadata block.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DirectoryHeader {
    /// One less than the number of entries that follow.
    pub count: U32,
    /// That block of the inode table.
    pub start: U32,
    /// The entries give their inode numbers relative to this one.
    pub inode_number: U32,
}

/// One name in a directory. The name itself follows.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DirectoryEntry {
    /// Where the inode starts in the header's block.
    pub offset: U16,
    /// Its inode number, less the header's.
    pub inode_offset: I16,
    /// Always the basic code of its [`InodeType`].
    pub inode_type: U16,
    /// One less than the length of the name.
    pub name_size: U16,
}

/// Points to a [`DirectoryHeader`] in a long listing. The first name under that header follows.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DirectoryIndex {
    /// How many bytes of the listing precede the header.
    pub index: U32,
    /// The block of the directory table in which the header starts.
    pub start: U32,
    /// One less than the length of the name.
    pub name_size: U32,
}

/// Where a fragment block is. Such a block holds several small files, or the tails of large ones.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct FragmentEntry {
    pub start: U64,
    /// The block's stored size, perhaps with [`DATA_UNCOMPRESSED`].
    pub size: U32,
    pub unused: U32,
}

/// The prefixes that an xattr's name can have. A key stores the index of its prefix.
pub const XATTR_PREFIXES: [&str; 3] = ["user.", "trusted.", "security."];
/// The bits of a key's type that hold that index.
pub const XATTR_PREFIX_MASK: u16 = 0xff;
/// Set in a key's type, if the value is a [`MetadataRef`] to the real value.
pub const XATTR_OUT_OF_LINE: u16 = 0x100;

/// Precedes the block positions of the lookup table of [`XattrLookup`] records.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct XattrTableHeader {
    /// The position of the metadata blocks that hold keys and values.
    pub kv_start: U64,
    /// How many records the lookup table has.
    pub count: U32,
    pub unused: U32,
}

/// What an inode's `xattr_index` leads to: one set of keys and values.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct XattrLookup {
    /// A [`MetadataRef`] to the first key, counted from `kv_start`.
    pub xattr_ref: U64,
    /// How many keys the set has.
    pub count: U32,
    /// The bytes of all whole names, each with a NUL, and of all values.
    pub size: U32,
}

/// Begins one xattr. The name follows without its prefix, and then an [`XattrValue`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct XattrKey {
    /// The index of the prefix, perhaps with [`XATTR_OUT_OF_LINE`].
    pub key_type: U16,
    pub name_size: U16,
}

/// Precedes the bytes of an xattr's value.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct XattrValue {
    pub value_size: U32,
}
