//! Reads the xattrs of one inode.

use zerocopy::little_endian::U64;

use super::layout::{
    MetadataRef, NO_INDEX, NO_TABLE, XATTR_OUT_OF_LINE, XATTR_PREFIX_MASK, XATTR_PREFIXES,
    XattrKey, XattrLookup, XattrTableHeader, XattrValue,
};
use super::volume::{Cursor, Volume};
use crate::common::error::{Result, bail};
use crate::common::limits;
use crate::formats::entry::Xattrs;

pub fn read_xattrs(volume: &mut Volume, xattr_index: u32) -> Result<Xattrs> {
    let table = volume.superblock.xattr_table.get();
    if xattr_index == NO_INDEX || table == NO_TABLE {
        return Ok(Vec::new());
    }
    let header: XattrTableHeader = volume.read_at(table)?;
    let lookup_table = table + size_of::<XattrTableHeader>() as u64;
    let set: XattrLookup = volume.look_up(lookup_table, xattr_index)?;

    let kv_start = header.kv_start.get();
    let mut cursor = Cursor::at(kv_start, MetadataRef(set.xattr_ref.get()));
    let mut xattrs = Vec::new();
    let mut total_bytes = 0;
    for _ in 0..set.count.get() {
        let key: XattrKey = volume.read(&mut cursor)?;
        let name = read_name(volume, &mut cursor, &key)?;
        total_bytes += name.len() as u64;
        let value = if key.key_type.get() & XATTR_OUT_OF_LINE == 0 {
            read_value(volume, &mut cursor, total_bytes)?
        } else {
            let reference = read_reference(volume, &mut cursor)?;
            read_value(volume, &mut Cursor::at(kv_start, reference), total_bytes)?
        };
        total_bytes += value.len() as u64;
        xattrs.push((name, value));
    }
    Ok(xattrs)
}

/// Reads an xattr's name, and puts its prefix in front.
fn read_name(volume: &mut Volume, cursor: &mut Cursor, key: &XattrKey) -> Result<Vec<u8>> {
    let prefix_index = key.key_type.get() & XATTR_PREFIX_MASK;
    let Some(prefix) = XATTR_PREFIXES.get(usize::from(prefix_index)) else {
        bail!("an xattr has an unknown prefix")
    };
    let rest = volume.read_bytes(cursor, key.name_size.get().into())?;
    Ok([prefix.as_bytes(), &rest].concat())
}

/// Reads an xattr's value. `bytes_so_far` counts the inode's earlier names and values toward the limit of 1 MiB.
fn read_value(volume: &mut Volume, cursor: &mut Cursor, bytes_so_far: u64) -> Result<Vec<u8>> {
    let size = volume.read::<XattrValue>(cursor)?.value_size.get();
    if bytes_so_far + u64::from(size) > limits::MIB {
        bail!("a file has more than the limit of 1 MiB of xattrs");
    }
    volume.read_bytes(cursor, size as usize)
}

/// Reads the reference that replaces a value which is stored out of line.
fn read_reference(volume: &mut Volume, cursor: &mut Cursor) -> Result<MetadataRef> {
    volume.read::<XattrValue>(cursor)?;
    Ok(MetadataRef(volume.read::<U64>(cursor)?.get()))
}
