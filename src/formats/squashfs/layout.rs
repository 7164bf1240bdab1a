//! The records and constants of SquashFS 4, for the reader and the writer alike.

/// The block size of what sifready writes. Larger blocks slow Python's imports.
pub const BLOCK_BYTES: usize = 128 << 10;
pub const MAGIC: &[u8; 4] = b"hsqs";
pub const METADATA_BLOCK: usize = 8192;
pub const METADATA_IS_PLAIN: u16 = 1 << 15;
pub const DATA_IS_PLAIN: u32 = 1 << 24;
/// No fragment, or no xattrs.
pub const NO_INDEX: u32 = u32::MAX;
pub const XATTR_PREFIXES: [&str; 3] = ["user.", "trusted.", "security."];
