//! Reads glibc's `/etc/ld.so.cache`. Fields are named as in its `dl-cache.h`.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::common::bytes::c_string;
use crate::common::limits;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
/// The magic of the new format, with the version that follows it.
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// A new table that follows an old one starts at a multiple of this.
const NEW_ALIGNMENT: usize = 8;
const MOST_ENTRIES: usize = 65_536;
const MOST_PATH_BYTES: usize = 1024;

/// glibc's `cache_file`. The entries follow, and then their strings.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct OldHeader {
    magic: [u8; 11],
    padding: u8,
    /// The number of entries.
    nlibs: U32,
}

/// glibc's `file_entry`. Its offsets count from the end of the entries.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct OldEntry {
    /// The kind of library, and its ABI.
    flags: U32,
    /// The offset of the library's name.
    key: U32,
    /// The offset of its path.
    value: U32,
}

/// glibc's `cache_file_new`. The entries follow, and then their strings.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct NewHeader {
    magic: [u8; 17],
    version: [u8; 3],
    /// The number of entries.
    nlibs: U32,
    len_strings: U32,
    /// The byte order of the file.
    flags: u8,
    padding: [u8; 3],
    extension_offset: U32,
    unused: [U32; 3],
}

/// glibc's `file_entry_new`. It begins as an [`OldEntry`] does, but its offsets count from the start of the header.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct NewEntry {
    flags: U32,
    key: U32,
    value: U32,
    osversion: U32,
    /// What the library needs of the processor.
    hwcap: U64,
}

/// A library that the loader finds without searching.
#[derive(Debug, PartialEq)]
pub struct CacheEntry {
    pub name: String,
    pub path: String,
}

/// Parses a cache in the old or the new format. Returns `None` if the bytes are not a cache, or are a damaged one.
pub fn parse(bytes: &[u8]) -> Option<Vec<CacheEntry>> {
    if bytes.starts_with(OLD_MAGIC) {
        parse_old(bytes)
    } else {
        parse_new(bytes)
    }
}

/// Parses a cache that begins with an old table, as before glibc 2.32.
/// A new table usually follows, and is then used instead.
fn parse_old(bytes: &[u8]) -> Option<Vec<CacheEntry>> {
    let (header, rest) = OldHeader::ref_from_prefix(bytes).ok()?;
    let count = header.nlibs.get() as usize;
    let (entries, strings) = <[OldEntry]>::ref_from_prefix_with_elems(rest, count).ok()?;

    let old_end = bytes.len() - strings.len();
    let new_table = bytes.get(old_end.next_multiple_of(NEW_ALIGNMENT)..)?;
    if let Some(new_entries) = parse_new(new_table) {
        return Some(new_entries);
    }
    if count > MOST_ENTRIES {
        return None;
    }
    entries
        .iter()
        .map(|entry| cache_entry(strings, entry.key, entry.value))
        .collect()
}

fn parse_new(bytes: &[u8]) -> Option<Vec<CacheEntry>> {
    let (header, rest) = NewHeader::ref_from_prefix(bytes).ok()?;
    let count = header.nlibs.get() as usize;
    if !bytes.starts_with(NEW_MAGIC) || count > MOST_ENTRIES {
        return None;
    }
    let (entries, _) = <[NewEntry]>::ref_from_prefix_with_elems(rest, count).ok()?;
    entries
        .iter()
        .map(|entry| cache_entry(bytes, entry.key, entry.value))
        .collect()
}

fn cache_entry(strings: &[u8], key: U32, value: U32) -> Option<CacheEntry> {
    Some(CacheEntry {
        name: string_at(strings, key, limits::NAME_BYTES)?,
        path: string_at(strings, value, MOST_PATH_BYTES)?,
    })
}

fn string_at(strings: &[u8], offset: U32, most_bytes: usize) -> Option<String> {
    let rest = strings.get(offset.get() as usize..)?;
    Some(c_string(&rest[..rest.len().min(most_bytes)]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::elf::loader_cache;

    #[test]
    fn reads_both_layouts() {
        let new = loader_cache(&["/opt/lib/liba.so.1"]);
        let combined = [b"ld.so-1.7.0\0\x01\0\0\0".as_slice(), &[0; 16], &new].concat();
        for cache in [&new, &combined] {
            assert_eq!(
                parse(cache).unwrap(),
                [CacheEntry {
                    name: "liba.so.1".into(),
                    path: "/opt/lib/liba.so.1".into()
                }]
            );
        }
        assert_eq!(parse(&new[..50]), None);
    }
}
