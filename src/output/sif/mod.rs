//! Writes a SIF: the SquashFS is streamed to its place first, and the header and metadata follow.

mod contents;
mod metadata;

use std::os::unix::fs::FileExt;

use super::atomic::Partial;
use super::request::{OutputRequest, Staged};
use super::squashfs;
use super::squashfs::destination::Destination;
use super::squashfs::tree::unsupported_xattrs;
use crate::common::blob::Blob;
use crate::common::error::{Error, Result, ResultExt};
use crate::common::resources::Resources;
use crate::common::text::count;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::formats::sif::{self, DESCRIPTOR_BYTES, SifObject};
use crate::image::Image;
use crate::input::layer::Dialect;
use crate::input::scan::Sink;
use crate::input::source::Form;
use crate::model::output::SifCompression;
use contents::SifContents;

const TABLE_OFFSET: u64 = 4096;
/// The usual number, which leaves room for signatures.
const DESCRIPTORS: usize = 48;
const DATA_OFFSET: u64 = TABLE_OFFSET + (DESCRIPTORS * DESCRIPTOR_BYTES) as u64;
const PARTITION_OFFSET: u64 = DATA_OFFSET.next_multiple_of(4096);
const FIRST_GROUP: u32 = 0xf000_0001;

pub struct SifWriter {
    // Before `partial`, so that its threads stop before the file is removed.
    contents: SifContents,
    partial: Partial,
}

impl SifWriter {
    pub fn new(request: OutputRequest, resources: &Resources) -> Result<Self> {
        let partial = Partial::file(request.path, 0o777, request.inputs)?;
        let target = Destination {
            file: partial.file.try_clone()?.into(),
            offset: PARTITION_OFFSET,
            compression: request.compression,
            name: partial.cannot_write(),
        };
        Ok(Self {
            contents: SifContents::new(target, resources.jobs)?,
            partial,
        })
    }

    pub fn sink(&mut self) -> &mut dyn Sink {
        &mut self.contents
    }

    pub fn failure(&mut self) -> Option<Error> {
        self.contents.failure()
    }
}

/// Without a writer, as in a dry run, only the notes are returned.
pub fn finish(
    writer: Option<SifWriter>,
    request: OutputRequest,
    image: &Image,
    resources: &Resources,
) -> Result<Staged> {
    let objects = metadata::objects(image);
    if objects.len() >= DESCRIPTORS {
        return Err(Error::new(format!(
            "the SIF has more than the {DESCRIPTORS} objects that can be written"
        )));
    }
    let mut files = Vec::new();
    if let Some(SifWriter { contents, partial }) = writer {
        let time = image
            .config
            .created()
            .and_then(|time| u32::try_from(time.as_second()).ok())
            .unwrap_or(0);
        let (target, data, stored) = contents.complete(image, resources)?;
        let partition = squashfs::write_tables(&target, &image.rootfs, &data, &stored, time)?;
        write_container(&partial, image, &partition, &objects, time.into())
            .with_context(|| partial.cannot_write())?;
        files.push(partial);
    }
    let has_signature = image
        .source
        .sif_objects()
        .iter()
        .any(|object| object.kind == sif::SIGNATURE);
    let lost_xattrs = unsupported_xattrs(&image.rootfs);
    let notes = [
        (
            image.source.form() == Form::Sif && !has_signature,
            "it is a new file, so any signature of the original no longer holds".to_owned(),
        ),
        (
            has_signature,
            "the original's signatures no longer hold and were left out; sign it again".to_owned(),
        ),
        (
            request.compression == SifCompression::Zstd,
            "only Apptainer 1.4 and later can run a zstd SIF".to_owned(),
        ),
        (
            image
                .source
                .layers()
                .iter()
                .any(|layer| layer.dialect == Dialect::Estargz),
            "eStargz's table of contents was left out".to_owned(),
        ),
        (
            lost_xattrs > 0,
            format!(
                "{} that SquashFS cannot hold, such as ACLs, were left out",
                count(lost_xattrs, "xattr")
            ),
        ),
    ];
    let notes = notes
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, note)| note)
        .collect();
    Ok(Staged { files, notes })
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

fn write_container(
    partial: &Partial,
    image: &Image,
    written: &squashfs::Written,
    objects: &[SifObject],
    time: u64,
) -> Result<()> {
    let architecture = image
        .architecture()
        .map_or("00", |architecture| architecture.sif_code)
        .as_bytes();
    // A SquashFS that is the primary system partition.
    let extra = [&1u32.to_le_bytes(), &2u32.to_le_bytes(), architecture].concat();
    let partition = SifObject {
        kind: sif::PARTITION,
        name: String::new(),
        extra,
        data: Blob::of_bytes([]),
    };
    let (mut table, mut end, mut identity) = (Vec::new(), DATA_OFFSET, Hasher::new(None));
    for (id, object) in (1u32..).zip([&partition].into_iter().chain(objects)) {
        let (offset, size) = if id == 1 {
            (PARTITION_OFFSET, written.size)
        } else {
            (
                end.next_multiple_of(if object.kind == sif::PARTITION {
                    4096
                } else {
                    1
                }),
                object.data.size,
            )
        };
        for start in (0..object.data.size).step_by(1 << 20) {
            let piece = object
                .data
                .bytes_at(start, (size - start).min(1 << 20) as usize)?;
            identity.update(&piece);
            partial.file.write_all_at(&piece, offset + start)?;
        }
        table.extend(object.kind.to_le_bytes().into_iter().chain([1]));
        table.extend([id, FIRST_GROUP, 0].map(u32::to_le_bytes).concat());
        table.extend(
            [offset, size, offset + size - end, time, time, 0, 0]
                .map(u64::to_le_bytes)
                .concat(),
        );
        table.extend(
            padded::<128>(object.name.as_bytes())
                .into_iter()
                .chain(padded::<384>(&object.extra)),
        );
        end = offset + size;
    }
    identity.update(&table);
    identity.update(&written.fingerprint);
    let free = DESCRIPTORS - table.len() / DESCRIPTOR_BYTES;
    table.resize(DESCRIPTORS * DESCRIPTOR_BYTES, 0);
    let numbers = [
        time,
        time,
        free as u64,
        DESCRIPTORS as u64,
        TABLE_OFFSET,
        table.len() as u64,
        DATA_OFFSET,
        end - DATA_OFFSET,
    ]
    .map(u64::to_le_bytes)
    .concat();
    let launch = padded::<32>(b"#!/usr/bin/env run-singularity\n");
    let header = [
        &launch[..],
        sif::MAGIC,
        b"01\0",
        &padded::<3>(architecture),
        &uuid(&identity.finish()?),
        &numbers,
    ]
    .concat();
    partial.file.write_all_at(&table, TABLE_OFFSET)?;
    partial.file.write_all_at(&header, 0)?;
    Ok(partial.file.set_len(end)?)
}

/// Made from the content, so that the same input gives the same bytes.
fn uuid(digest: &Digest) -> [u8; 16] {
    let mut bytes = u128::from_str_radix(&digest.hex[..32], 16)
        .unwrap_or_default()
        .to_be_bytes();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x80, bytes[8] & 0x3f | 0x80);
    bytes
}
