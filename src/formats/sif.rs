//! A SIF is a header, a table of descriptors, and the objects that they point to. Here are its records, and a reader.
//!
//! Fields are named as in the Go library that defines the format (`sylabs/sif`).

use std::mem::offset_of;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::common::blob::Blob;
use crate::common::bytes::c_string;
use crate::common::error::{Error, Result, bail};

pub const LAUNCH_SCRIPT: &[u8] = b"#!/usr/bin/env run-singularity\n";
pub const MAGIC: [u8; 10] = *b"SIF_MAGIC\0";
pub const VERSION: &[u8] = b"01";
pub const UNKNOWN_ARCHITECTURE: &str = "00";
/// The `group_id` of the first group of objects.
pub const FIRST_GROUP: u32 = 0xf000_0001;

/// A `linked_id` with these bits names a group, and any other an object.
pub const GROUP_MASK: u32 = 0xf000_0000;

// A descriptor's `data_type`.
pub const DEFINITION: u32 = 0x4001;
pub const PARTITION: u32 = 0x4004;
pub const SIGNATURE: u32 = 0x4005;
pub const JSON: u32 = 0x4006;
pub const GENERIC: u32 = 0x4007;
pub const OCI_ROOT_INDEX: u32 = 0x400a;

// The names of the JSON objects that a build adds.
pub const OCI_CONFIG: &str = "oci-config.json";
pub const INSPECT_METADATA: &str = "inspect-metadata.json";

// A partition's `fs_type`.
pub const FS_SQUASHFS: u32 = 1;
pub const FS_EXT3: u32 = 2;
pub const FS_ENCRYPTED_SQUASHFS: u32 = 5;
pub const FS_GOCRYPTFS_SQUASHFS: u32 = 6;

// A partition's `part_type`.
pub const PART_PRIMARY_SYSTEM: u32 = 2;
pub const PART_OVERLAY: u32 = 4;

const MOST_DESCRIPTORS: u64 = 4096;

/// The first bytes of a SIF. Here and in a descriptor, text is padded with NULs and times are seconds since 1970.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    /// A `#!` line, so that the file can be run.
    pub launch_script: [u8; 32],
    pub magic: [u8; 10],
    pub version: [u8; 3],
    /// The architecture of the primary partition, as two digits.
    pub arch: [u8; 3],
    /// A UUID.
    pub id: [u8; 16],
    pub created_at: U64,
    pub modified_at: U64,
    pub descriptors_free: U64,
    pub descriptors_total: U64,
    pub descriptors_offset: U64,
    pub descriptors_size: U64,
    /// Where the part of the file that holds the objects starts.
    pub data_offset: U64,
    pub data_size: U64,
}

/// Says what one object is and where. A free descriptor is all zeros.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Descriptor {
    pub data_type: U32,
    /// 1, or 0 in a free descriptor.
    pub used: u8,
    /// Counts from 1.
    pub id: U32,
    pub group_id: U32,
    /// The object or group that this one is about, as a signature is, or 0.
    pub linked_id: U32,
    /// From the start of the file.
    pub offset: U64,
    pub size: U64,
    /// The object's size, including the padding that precedes it.
    pub size_with_padding: U64,
    pub created_at: U64,
    pub modified_at: U64,
    /// Deprecated, as is `gid`.
    pub uid: U64,
    pub gid: U64,
    pub name: [u8; 128],
    /// Its meaning depends on `data_type`.
    pub extra: [u8; 384],
}

/// The start of a partition descriptor's `extra`.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Partition {
    pub fs_type: U32,
    /// What it is for: the root file system, an overlay or data.
    pub part_type: U32,
    pub arch: [u8; 3],
}

/// One object of a SIF, with those parts of its descriptor that stay the same when it is copied into another SIF.
#[derive(Clone, Debug)]
pub struct SifObject {
    /// The descriptor's `data_type`.
    pub kind: u32,
    pub name: String,
    /// Its meaning depends on the kind.
    pub extra: Vec<u8>,
    pub relations: Relations,
    pub data: Blob,
}

/// How an object is tied to the others of its SIF.
#[derive(Clone, Copy, Debug)]
pub struct Relations {
    /// The id by which links in its original SIF refer to it. 0 for a new object.
    pub id: u32,
    pub group_id: u32,
    pub linked_id: u32,
}

impl Default for Relations {
    fn default() -> Self {
        Self {
            id: 0,
            group_id: FIRST_GROUP,
            linked_id: 0,
        }
    }
}

impl SifObject {
    /// Returns the partition's details, or `None` if the object is not a partition.
    pub fn partition(&self) -> Option<&Partition> {
        if self.kind != PARTITION {
            return None;
        }
        let (partition, _) = Partition::ref_from_prefix(&self.extra).ok()?;
        Some(partition)
    }

    pub fn is_root_file_system(&self) -> bool {
        self.partition()
            .is_some_and(|partition| partition.part_type == PART_PRIMARY_SYSTEM)
    }

    pub fn is_overlay(&self) -> bool {
        self.partition()
            .is_some_and(|partition| partition.part_type == PART_OVERLAY)
    }
}

/// Whether the bytes begin a SIF. Only the magic is checked, so that a truncated SIF is still recognised.
pub fn is_sif(head: &[u8]) -> bool {
    head.get(offset_of!(Header, magic)..)
        .is_some_and(|rest| rest.starts_with(&MAGIC))
}

/// Reads the objects of a SIF, in the order of their descriptors.
pub fn objects(blob: &Blob) -> Result<Vec<SifObject>> {
    let header = read_header(blob)?;
    let table_bytes = header.descriptors_total.get() as usize * size_of::<Descriptor>();
    let table = blob
        .bytes_at(header.descriptors_offset.get(), table_bytes)
        .map_err(|_| truncated())?;
    let descriptors = <[Descriptor]>::ref_from_bytes(&table).map_err(|_| truncated())?;
    descriptors
        .iter()
        .filter(|descriptor| descriptor.used != 0)
        .map(|descriptor| object(blob, descriptor))
        .collect()
}

fn read_header(blob: &Blob) -> Result<Header> {
    let head = blob.head(size_of::<Header>())?;
    let header = Header::read_from_bytes(&head).map_err(|_| truncated())?;
    if !header.version.starts_with(VERSION) {
        bail!(
            "it is a SIF of the unknown version `{}`",
            c_string(&header.version)
        );
    }
    if header.descriptors_total.get() > MOST_DESCRIPTORS {
        bail!("it has more descriptors than the limit of {MOST_DESCRIPTORS}");
    }
    Ok(header)
}

fn object(blob: &Blob, descriptor: &Descriptor) -> Result<SifObject> {
    let data = blob.slice(descriptor.offset.get(), descriptor.size.get());
    Ok(SifObject {
        kind: descriptor.data_type.get(),
        name: c_string(&descriptor.name),
        extra: descriptor.extra.to_vec(),
        relations: Relations {
            id: descriptor.id.get(),
            group_id: descriptor.group_id.get(),
            linked_id: descriptor.linked_id.get(),
        },
        data: data.ok_or_else(truncated)?,
    })
}

fn truncated() -> Error {
    Error::new("this SIF is truncated")
}
