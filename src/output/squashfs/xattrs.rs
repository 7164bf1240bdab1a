//! Encodes xattrs, and counts those that SquashFS cannot hold.

use std::collections::HashMap;

use zerocopy::IntoBytes;

use super::metadata::MetadataTable;
use crate::common::error::Result;
use crate::formats::entry::Xattrs;
use crate::formats::squashfs::layout::{
    NO_INDEX, XATTR_PREFIXES, XattrKey, XattrLookup, XattrValue,
};
use crate::image::rootfs::tree::Rootfs;
use crate::model::output::SifCompression;

const MOST_NAME_BYTES: usize = 255;
const MOST_VALUE_BYTES: usize = 64 << 10;

/// The xattrs of all inodes. Those with the same xattrs share one set.
pub struct XattrTable {
    pub keys_and_values: MetadataTable,
    pub sets: Vec<XattrLookup>,
    /// The index of each set, by its encoded keys and values.
    indexes: HashMap<Vec<u8>, u32>,
}

impl XattrTable {
    pub fn new(compression: SifCompression) -> Result<Self> {
        Ok(Self {
            keys_and_values: MetadataTable::new(compression)?,
            sets: Vec::new(),
            indexes: HashMap::new(),
        })
    }

    /// Returns the index of this set of xattrs, and adds the set if it is new.
    /// Returns [`NO_INDEX`] if SquashFS can hold none of them.
    pub fn index_of(&mut self, xattrs: &Xattrs) -> u32 {
        let mut encoded = Vec::new();
        let mut count = 0;
        let mut size = 0;
        for (name, value) in xattrs {
            let Some((prefix_index, short_name)) = split_name(name, value) else {
                continue;
            };
            let key = XattrKey {
                key_type: prefix_index.into(),
                name_size: (short_name.len() as u16).into(),
            };
            let value_header = XattrValue {
                value_size: (value.len() as u32).into(),
            };
            encoded.extend(key.as_bytes());
            encoded.extend(short_name);
            encoded.extend(value_header.as_bytes());
            encoded.extend(value);
            count += 1;
            size += name.len() + 1 + value.len();
        }
        if count == 0 {
            return NO_INDEX;
        }
        if let Some(&index) = self.indexes.get(&encoded) {
            return index;
        }
        let index = self.sets.len() as u32;
        self.sets.push(XattrLookup {
            xattr_ref: self.keys_and_values.end().0.into(),
            count: count.into(),
            size: (size as u32).into(),
        });
        self.keys_and_values.add(&encoded);
        self.indexes.insert(encoded, index);
        index
    }
}

/// Splits a name into the index of its prefix and the rest. Returns `None` if SquashFS cannot hold this xattr.
fn split_name<'a>(name: &'a [u8], value: &[u8]) -> Option<(u16, &'a [u8])> {
    if name.len() > MOST_NAME_BYTES || value.len() > MOST_VALUE_BYTES {
        return None;
    }
    for (index, prefix) in (0..).zip(XATTR_PREFIXES) {
        if let Some(rest) = name.strip_prefix(prefix.as_bytes())
            && !rest.is_empty()
        {
            return Some((index, rest));
        }
    }
    None
}

/// Counts the xattrs that SquashFS cannot hold, once for each name of a file.
pub fn unsupported_xattrs(rootfs: &Rootfs) -> usize {
    let mut count = 0;
    rootfs.walk_all(|_, id| {
        for (name, value) in &rootfs[id].meta.xattrs {
            if split_name(name, value).is_none() {
                count += 1;
            }
        }
    });
    count
}
