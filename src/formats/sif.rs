//! Reads a SIF: a header, a table of descriptors, and the objects that they point to.

use crate::common::blob::{Blob, c_string, little_endian};
use crate::common::error::{Error, Result, bail};

pub const MAGIC: &[u8] = b"SIF_MAGIC\0";
pub const DESCRIPTOR_BYTES: usize = 585;
pub const DEFINITION: u32 = 0x4001;
pub const PARTITION: u32 = 0x4004;
pub const SIGNATURE: u32 = 0x4005;
pub const JSON: u32 = 0x4006;
pub const OCI_CONFIG: &str = "oci-config.json";
pub const INSPECT_METADATA: &str = "inspect-metadata.json";
pub const OCI_ROOT_INDEX: u32 = 0x400a;
const MOST_DESCRIPTORS: u64 = 4096;

#[derive(Clone, Debug)]
pub struct SifObject {
    pub kind: u32,
    pub name: String,
    /// The descriptor's last 384 bytes, whose meaning depends on the kind.
    pub extra: Vec<u8>,
    pub data: Blob,
}

impl SifObject {
    /// The file system's type and the partition's role.
    pub fn partition(&self) -> Option<(u64, u64)> {
        (self.kind == PARTITION)
            .then(|| little_endian(&self.extra, 0, 4).zip(little_endian(&self.extra, 4, 4)))?
    }

    pub fn is_overlay(&self) -> bool {
        matches!(self.partition(), Some((_, 4)))
    }
}

pub fn is_sif(head: &[u8]) -> bool {
    head.get(32..).is_some_and(|rest| rest.starts_with(MAGIC))
}

pub fn objects(blob: &Blob) -> Result<Vec<SifObject>> {
    let truncated = || Error::new("this SIF is truncated");
    let header = blob.head(128)?;
    let (count, table) = little_endian(&header, 88, 8)
        .zip(little_endian(&header, 96, 8))
        .ok_or_else(truncated)?;
    if !header[42..].starts_with(b"01") {
        bail!(
            "it is a SIF of the unknown version `{}`",
            c_string(&header[42..45])
        );
    }
    if count > MOST_DESCRIPTORS {
        bail!("it has more descriptors than the limit of {MOST_DESCRIPTORS}");
    }
    let table = blob
        .bytes_at(table, count as usize * DESCRIPTOR_BYTES)
        .map_err(|_| truncated())?;
    let object = |row: &[u8]| {
        let field = |offset, width| little_endian(row, offset, width).unwrap_or(0);
        let data = blob
            .slice(field(17, 8), field(25, 8))
            .ok_or_else(truncated)?;
        Ok(SifObject {
            kind: field(0, 4) as u32,
            name: c_string(&row[73..201]),
            extra: row[201..].to_vec(),
            data,
        })
    };
    table
        .chunks(DESCRIPTOR_BYTES)
        .filter(|row| row[4] != 0)
        .map(object)
        .collect()
}
