//! Wheels: their names and tags, their zip container, and the headers of their metadata.

use std::io::BufReader;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};
use zip::ZipArchive;

use super::wheel_tag::{Tag, expand_tag};
use crate::common::blob::{Blob, BlobReader};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::{limits, text};

/// The parts of `name-version[-build]-python-abi-platform.whl`.
pub struct WheelName<'a> {
    pub name: &'a str,
    pub version: &'a str,
    /// The Python, ABI and platform tags. Each is one tag, or several with dots between them.
    tag_sets: [&'a str; 3],
}

impl<'a> WheelName<'a> {
    pub fn parse(file_name: &'a str) -> Option<Self> {
        let parts: Vec<&str> = file_name.strip_suffix(".whl")?.split('-').collect();
        let ([name, version, python, abi, platform] | [name, version, _, python, abi, platform]) =
            *parts
        else {
            return None;
        };
        if name.starts_with('.') {
            return None;
        }
        Some(Self {
            name,
            version,
            tag_sets: [python, abi, platform],
        })
    }

    pub fn tags(&self) -> Vec<Tag> {
        expand_tag(&self.tag_sets.join("-"))
    }
}

/// Extracts the lines of METADATA, PKG-INFO or WHEEL that say what a package is and needs.
pub fn header_lines(text: &str) -> String {
    const WANTED: [&str; 4] = ["Name:", "Version:", "Requires-Dist:", "Tag:"];
    let headers = text.lines().take_while(|line| !line.is_empty());
    headers
        .filter(|line| WANTED.iter().any(|name| line.starts_with(name)))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Returns the values of one header in an excerpt of METADATA or WHEEL.
pub fn header_values<'a>(excerpt: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    excerpt
        .lines()
        .filter_map(move |line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

/// Opens a wheel as a zip file. Fails if it has too many members, or would expand too far.
pub fn open_zip(blob: &Blob) -> Result<ZipArchive<BufReader<BlobReader>>> {
    refuse_too_many_members(stated_members(blob)?)?;
    let archive = ZipArchive::new(BufReader::new(blob.reader()))
        .with_context(|| "it is not a whole zip file")?;
    refuse_too_many_members(archive.len() as u64)?;
    let most_bytes = limits::ARCHIVE_EXPANSION.of(blob.size);
    if archive
        .decompressed_size()
        .is_some_and(|size| size > most_bytes.into())
    {
        bail!(
            "it expands beyond the limit of {} for a wheel of its size",
            text::size(most_bytes)
        );
    }
    Ok(archive)
}

/// The "zip64 end of central directory record", as far as its number of members.
#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Zip64End {
    signature: [u8; 4],
    record_size: U64,
    version_made_by: U16,
    version_needed: U16,
    disk_number: U32,
    directory_disk_number: U32,
    entries_on_disk: U64,
    total_entries: U64,
}

/// Reads the number of members from the zip64 end record, or returns 0 if there is none.
/// The zip reader loads the whole member list at once, so the count must be checked before it starts.
fn stated_members(blob: &Blob) -> Result<u64> {
    /// The signature, and the start of the record's size, which is 44.
    const ZIP64_END_START: &[u8] = b"PK\x06\x06\x2c\0\0\0";
    /// Enough for the last records, and a comment of 64 KiB after them.
    const TAIL_BYTES: u64 = 66 * limits::KIB;

    let length = blob.size.min(TAIL_BYTES);
    let tail = blob.bytes_at(blob.size - length, length as usize)?;
    let Some(start) = memchr::memmem::rfind(&tail, ZIP64_END_START) else {
        return Ok(0);
    };
    let Ok((record, _)) = Zip64End::ref_from_prefix(&tail[start..]) else {
        return Ok(0);
    };
    Ok(record.total_entries.get())
}

fn refuse_too_many_members(members: u64) -> Result<()> {
    if members > limits::ZIP_MEMBERS as u64 {
        bail!(
            "it has more members than the limit of {}",
            limits::ZIP_MEMBERS
        );
    }
    Ok(())
}
