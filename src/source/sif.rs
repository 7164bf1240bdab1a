//! Reads a SIF: a header, a table of descriptors, and the objects that they point to.

use serde_json::{Value, json};

use super::{Form, Source};
use crate::blob::{Blob, c_string, little_endian};
use crate::error::{Doing, Error, Result, bail};
use crate::image::config::Config;
use crate::image::manifest::parse_json;
use crate::image::platform::ARCHITECTURES;
use crate::layer::{Content, Layer};

pub const MAGIC: &[u8] = b"SIF_MAGIC\0";
pub const DESCRIPTOR_BYTES: usize = 585;
pub const DEFINITION: u32 = 0x4001;
pub const PARTITION: u32 = 0x4004;
pub const SIGNATURE: u32 = 0x4005;
pub const JSON: u32 = 0x4006;
pub const OCI_CONFIG: &str = "oci-config.json";
pub const INSPECT_METADATA: &str = "inspect-metadata.json";
const OCI_ROOT_INDEX: u32 = 0x400a;
const MOST_DESCRIPTORS: u64 = 4096;

#[derive(Clone, Debug)]
pub struct Object {
    pub kind: u32,
    pub name: String,
    /// The descriptor's last 384 bytes, whose meaning depends on the kind.
    pub extra: Vec<u8>,
    pub data: Blob,
}

impl Object {
    /// The file system's type and the partition's role.
    fn partition(&self) -> Option<(u64, u64)> {
        (self.kind == PARTITION).then(|| little_endian(&self.extra, 0, 4).zip(little_endian(&self.extra, 4, 4)))?
    }

    pub fn is_overlay(&self) -> bool {
        matches!(self.partition(), Some((_, 4)))
    }
}

pub fn is_sif(head: &[u8]) -> bool {
    head.get(32..).is_some_and(|rest| rest.starts_with(MAGIC))
}

pub fn open(blob: &Blob) -> Result<Source> {
    let mut objects = objects(blob)?;
    if objects.iter().any(|object| object.kind == OCI_ROOT_INDEX) {
        bail!("it is an OCI-SIF, which is not supported; check the OCI image that it was made from");
    }
    let Some(primary) = objects.iter().position(|object| matches!(object.partition(), Some((_, 2)))) else {
        bail!("this SIF has no root file system")
    };
    let partition = objects.remove(primary);
    match partition.partition() {
        Some((1, _)) => {}
        Some((2, _)) => bail!(
            "its root file system is ext3, which is not supported; convert it with `apptainer build new.sif old.sif`"
        ),
        Some((5 | 6, _)) => bail!("it is encrypted; check the image that it was built from"),
        _ => bail!("its root file system is not a SquashFS"),
    }
    let architecture = ARCHITECTURES.iter().find(|known| partition.extra[8..].starts_with(known.sif_code.as_bytes()));
    let section: Value = match objects.iter().find(|object| object.name == OCI_CONFIG) {
        Some(object) => object.data.document().and_then(|bytes| parse_json(&bytes)).doing(|| OCI_CONFIG)?,
        None => json!({}),
    };
    let config = Config::synthetic(architecture.map_or("", |known| known.oci), section);
    let layer = Layer::literal(Content::SquashFs(partition.data));
    Ok(Source {
        sif_objects: objects,
        file: Some(blob.clone()),
        from: Some(String::new()),
        ..Source::new(Form::Sif, config, vec![layer])
    })
}

fn objects(blob: &Blob) -> Result<Vec<Object>> {
    let truncated = || Error::new("this SIF is truncated");
    let header = blob.head(128)?;
    let (count, table) = little_endian(&header, 88, 8).zip(little_endian(&header, 96, 8)).ok_or_else(truncated)?;
    if !header[42..].starts_with(b"01") {
        bail!("it is a SIF of the unknown version `{}`", c_string(&header[42..45]));
    }
    if count > MOST_DESCRIPTORS {
        bail!("it has more descriptors than the limit of {MOST_DESCRIPTORS}");
    }
    let table = blob.bytes_at(table, count as usize * DESCRIPTOR_BYTES).map_err(|_| truncated())?;
    let object = |row: &[u8]| {
        let field = |offset, width| little_endian(row, offset, width).unwrap_or(0);
        let data = blob.slice(field(17, 8), field(25, 8)).ok_or_else(truncated)?;
        Ok(Object { kind: field(0, 4) as u32, name: c_string(&row[73..201]), extra: row[201..].to_vec(), data })
    };
    table.chunks(DESCRIPTOR_BYTES).filter(|row| row[4] != 0).map(object).collect()
}
