//! ROCm's `.kpack` archives, into which newer releases move the GPU code of their libraries.

use memchr::memmem;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Unaligned};

const MAGIC: [u8; 4] = *b"KPAK";
/// The key, as MessagePack spells a string of its length.
const TARGETS_KEY: &[u8] = b"\xaagfx_arches";

#[derive(FromBytes, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    _version: U32,
    /// Where the table of contents starts. It is a MessagePack map that runs to the end of the file.
    table_offset: U64,
}

/// Reads the offset of the table of contents from an archive's header. Returns `None` for another kind of file.
pub fn table_offset(start: &[u8]) -> Option<u64> {
    let (header, _) = Header::read_from_prefix(start).ok()?;
    (header.magic == MAGIC).then(|| header.table_offset.get())
}

/// Reads the GPU targets that a table of contents lists.
/// The table's end may be cut off: it has a row for every kernel, and only this one list is read.
pub fn targets(table: &[u8]) -> Option<Vec<String>> {
    let start = memmem::find(table, TARGETS_KEY)? + TARGETS_KEY.len();
    let (count, mut rest) = match &table[start..] {
        [short_array @ 0x90..=0x9f, rest @ ..] => (short_array & 0x0f, rest),
        [0xdc, 0, count, rest @ ..] => (*count, rest),
        _ => return None,
    };
    let mut targets = Vec::new();
    for _ in 0..count {
        let (length, text) = match rest {
            [short_string @ 0xa0..=0xbf, text @ ..] => (short_string & 0x1f, text),
            [0xd9, length, text @ ..] => (*length, text),
            _ => return None,
        };
        let (target, after) = text.split_at_checked(length.into())?;
        targets.push(str::from_utf8(target).ok()?.to_owned());
        rest = after;
    }
    Some(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_list_and_refuses_a_cut_one() {
        // As Python's msgpack writes {"group_name": "blas", "gfx_arches": ["gfx90a", "gfx942:xnack+"]}.
        let table = b"\x82\xaagroup_name\xa4blas\xaagfx_arches\x92\xa6gfx90a\xadgfx942:xnack+";
        assert_eq!(targets(table).unwrap(), ["gfx90a", "gfx942:xnack+"]);
        for length in 0..table.len() {
            assert_eq!(targets(&table[..length]), None);
        }
        assert_eq!(table_offset(b"KPAK\x01\0\0\0\x40\0\0\0\0\0\0\0"), Some(64));
        assert_eq!(table_offset(b"KPAX\x01\0\0\0\x40\0\0\0\0\0\0\0"), None);
    }
}
