//! Makes a SIF of a file that already holds the SquashFS: the other objects, the descriptors and the header.

use std::fs::File;
use std::os::unix::fs::FileExt;

use zerocopy::{FromZeros, IntoBytes};

use crate::common::blob::Blob;
use crate::common::error::Result;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::formats::oci::platform::Architecture;
use crate::formats::sif::{self, Descriptor, Header, Partition, Relations, SifObject};
use crate::output::squashfs::tables::FileSystem;

/// The usual number, which leaves room for signatures.
pub const DESCRIPTOR_COUNT: usize = 48;
const DESCRIPTORS_OFFSET: u64 = 4096;
const DESCRIPTORS_SIZE: u64 = (DESCRIPTOR_COUNT * size_of::<Descriptor>()) as u64;
const DATA_OFFSET: u64 = DESCRIPTORS_OFFSET + DESCRIPTORS_SIZE;
const PARTITION_ALIGNMENT: u64 = 4096;
/// The root file system is the first object, so its place is known before anything else is.
pub const PARTITION_OFFSET: u64 = DATA_OFFSET.next_multiple_of(PARTITION_ALIGNMENT);
const COPY_BYTES: u64 = 1 << 20;

/// Writes the objects after the SquashFS, and then the descriptors and the header.
/// `objects` must leave one descriptor for the root file system.
pub fn write_container(
    file: &File,
    architecture: Option<&Architecture>,
    root: &FileSystem,
    root_relations: Relations,
    objects: &[SifObject],
    time: u64,
) -> Result<()> {
    let sif_code = architecture.map_or(sif::UNKNOWN_ARCHITECTURE, |known| known.sif_code);
    let arch = padded(sif_code.as_bytes());
    let partition = root_partition(arch, root_relations);
    let all_objects = std::iter::once(&partition).chain(objects);
    let mut table = DescriptorTable {
        descriptors: Vec::new(),
        earlier_ids: all_objects.map(|object| object.relations.id).collect(),
        data_end: DATA_OFFSET,
        time,
    };
    let mut hasher = Hasher::new(None);
    table.add(&partition, root.size);
    for object in objects {
        let offset = table.add(object, object.data.size);
        copy(&object.data, file, offset, &mut hasher)?;
    }
    hasher.update(table.descriptors.as_bytes());
    hasher.update(&root.fingerprint);

    let header = Header {
        launch_script: padded(sif::LAUNCH_SCRIPT),
        magic: sif::MAGIC,
        version: padded(sif::VERSION),
        arch,
        id: uuid(&hasher.finish()?),
        created_at: time.into(),
        modified_at: time.into(),
        descriptors_free: ((DESCRIPTOR_COUNT - table.descriptors.len()) as u64).into(),
        descriptors_total: (DESCRIPTOR_COUNT as u64).into(),
        descriptors_offset: DESCRIPTORS_OFFSET.into(),
        descriptors_size: DESCRIPTORS_SIZE.into(),
        data_offset: DATA_OFFSET.into(),
        data_size: (table.data_end - DATA_OFFSET).into(),
    };
    table
        .descriptors
        .resize_with(DESCRIPTOR_COUNT, Descriptor::new_zeroed);
    file.write_all_at(table.descriptors.as_bytes(), DESCRIPTORS_OFFSET)?;
    file.write_all_at(header.as_bytes(), 0)?;
    Ok(file.set_len(table.data_end)?)
}

/// The descriptors of objects that follow each other in the file.
struct DescriptorTable {
    descriptors: Vec<Descriptor>,
    /// For each descriptor that there will be, the id that its object had in the input.
    earlier_ids: Vec<u32>,
    /// Where the last object ends.
    data_end: u64,
    time: u64,
}

impl DescriptorTable {
    /// Describes the next object, and returns where in the file it belongs.
    fn add(&mut self, object: &SifObject, size: u64) -> u64 {
        let mut offset = self.data_end;
        if object.kind == sif::PARTITION {
            offset = offset.next_multiple_of(PARTITION_ALIGNMENT);
        }
        let padding = offset - self.data_end;
        self.descriptors.push(Descriptor {
            data_type: object.kind.into(),
            used: 1,
            id: (self.descriptors.len() as u32 + 1).into(),
            group_id: object.relations.group_id.into(),
            linked_id: self.renumbered(object.relations.linked_id).into(),
            offset: offset.into(),
            size: size.into(),
            size_with_padding: (padding + size).into(),
            created_at: self.time.into(),
            modified_at: self.time.into(),
            uid: 0.into(),
            gid: 0.into(),
            name: padded(object.name.as_bytes()),
            extra: padded(&object.extra),
        });
        self.data_end = offset + size;
        offset
    }

    /// Converts a `linked_id` of the input to that of the output.
    /// Groups keep their numbers and objects get new ones. A link to an object that was left out becomes 0.
    fn renumbered(&self, linked_id: u32) -> u32 {
        if linked_id == 0 || linked_id & sif::GROUP_MASK == sif::GROUP_MASK {
            return linked_id;
        }
        let place = self.earlier_ids.iter().position(|&id| id == linked_id);
        place.map_or(0, |place| place as u32 + 1)
    }
}

/// Makes the object for the root file system. It has no data to copy, because the SquashFS was written in place.
fn root_partition(arch: [u8; 3], relations: Relations) -> SifObject {
    let partition = Partition {
        fs_type: sif::FS_SQUASHFS.into(),
        part_type: sif::PART_PRIMARY_SYSTEM.into(),
        arch,
    };
    SifObject {
        kind: sif::PARTITION,
        name: String::new(),
        extra: partition.as_bytes().to_vec(),
        relations,
        data: Blob::of_bytes([]),
    }
}

fn copy(data: &Blob, file: &File, offset: u64, hasher: &mut Hasher) -> Result<()> {
    for start in (0..data.size).step_by(COPY_BYTES as usize) {
        let length = (data.size - start).min(COPY_BYTES);
        let piece = data.bytes_at(start, length as usize)?;
        hasher.update(&piece);
        file.write_all_at(&piece, offset + start)?;
    }
    Ok(())
}

/// Cuts the bytes to the size of a field, or fills it with zeros.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// Derives the SIF's UUID from a digest of its content, so that the same input gives the same bytes.
fn uuid(digest: &Digest) -> [u8; 16] {
    let number = u128::from_str_radix(&digest.hex[..32], 16).unwrap_or_default();
    let mut bytes = number.to_be_bytes();
    // The version is 8, whose other bits are for its maker to choose.
    bytes[6] = bytes[6] & 0x0f | 0x80;
    // The variant is the standard one.
    bytes[8] = bytes[8] & 0x3f | 0x80;
    bytes
}
