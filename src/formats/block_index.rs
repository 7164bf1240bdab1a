//! The object in which a SIF lists the blocks that sifready compressed, so that a later conversion can find them.
//!
//! It is a header, a 32-bit count of layer marks, those marks, and then one entry for each block.
//! The index is only a guide: a block is checked before it is used.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::oci::digest::Digest;

/// The name of the object in a SIF.
pub const OBJECT_NAME: &str = "sifready-blocks";

/// Text that names the program, its version and its compressor, padded with NULs.
pub type Header = [u8; 64];

/// A hash of a layer's digest and diff id, which records that the two were found to belong together.
pub type LayerMark = [u8; 32];

pub fn layer_mark(digest: &Digest, diff_id: &Digest) -> LayerMark {
    blake3::hash(format!("{digest} {diff_id}").as_bytes()).into()
}

/// Splits what follows the header into the layer marks and the entries. Returns `None` if it is truncated.
pub fn split_body(body: &[u8]) -> Option<(&[LayerMark], &[IndexEntry])> {
    let (count, rest) = U32::ref_from_prefix(body).ok()?;
    let (marks, rest) =
        <[LayerMark]>::ref_from_prefix_with_elems(rest, count.get() as usize).ok()?;
    let (entries, _) = <[IndexEntry]>::ref_from_prefix(rest).ok()?;
    Some((marks, entries))
}

pub fn encode(compressor: &str, marks: &[LayerMark], entries: &[IndexEntry]) -> Vec<u8> {
    let count = U32::new(marks.len() as u32);
    [
        &header(compressor),
        count.as_bytes(),
        marks.as_bytes(),
        entries.as_bytes(),
    ]
    .concat()
}

/// One compressed block of the root file system.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct IndexEntry {
    /// The block's offset from the start of the file system.
    pub start: U64,
    pub length: U32,
    /// The CRC-32 of its content, by which it is looked up.
    pub plain_crc: U32,
    /// The CRC-32 of the stored bytes. Damage can leave a block's content as it was.
    pub stored_crc: U32,
}

/// Makes the header for this version and compressor.
/// Two writers with the same header compress a block to the same bytes.
pub fn header(compressor: &str) -> Header {
    let text = format!("sifready {} {compressor}\n", env!("CARGO_PKG_VERSION"));
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}
