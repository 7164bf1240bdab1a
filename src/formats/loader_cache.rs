//! Reads glibc's `/etc/ld.so.cache`.

use crate::common::blob::{c_string, little_endian};
use crate::common::limits;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const MOST_ENTRIES: u64 = 65_536;

#[derive(Debug, PartialEq)]
pub struct CacheEntry {
    pub name: String,
    pub path: String,
}

pub fn parse(bytes: &[u8]) -> Option<Vec<CacheEntry>> {
    if !bytes.starts_with(OLD_MAGIC) {
        return parse_new(bytes);
    }
    // Before glibc 2.32 an old table comes first, and usually the new one follows.
    let count = little_endian(bytes, 12, 4)?;
    let end = 16 + 12 * usize::try_from(count).ok()?;
    parse_new(bytes.get(end.next_multiple_of(8)..)?)
        .or_else(|| table(bytes.get(16..)?, 12, count, bytes.get(end..)?))
}

fn parse_new(bytes: &[u8]) -> Option<Vec<CacheEntry>> {
    bytes
        .starts_with(NEW_MAGIC)
        .then(|| table(bytes.get(48..)?, 24, little_endian(bytes, 20, 4)?, bytes))?
}

fn table(rows: &[u8], row_size: usize, count: u64, strings: &[u8]) -> Option<Vec<CacheEntry>> {
    let text = |row: usize, field: usize, most: usize| {
        let from = strings.get(little_endian(rows, row * row_size + field, 4)? as usize..)?;
        Some(c_string(&from[..from.len().min(most)]))
    };
    let entry = |row| {
        Some(CacheEntry {
            name: text(row, 4, limits::NAME_BYTES)?,
            path: text(row, 8, 1024)?,
        })
    };
    (count <= MOST_ENTRIES).then(|| (0..count as usize).map(entry).collect())?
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
