//! The dynamic table, and the names that it points to.

use std::cell::Cell;
use std::ops::Range;

use object::elf::{self, Dyn32, Dyn64, DynamicTag};
use object::read::elf::Dyn;
use object::{Endianness, Pod, ReadRef};

use super::bytes::ElfBytes;
use super::error::{ElfError, Parsed, past_the_end};
use super::segments::{Segments, within_table_limit};
use crate::common::limits;

/// The loader's table of contents for one file.
pub struct Dynamic<'a> {
    pub bytes: &'a ElfBytes<'a>,
    pub segments: &'a Segments,
    pub endian: Endianness,
    pub entries: Vec<(DynamicTag, u64)>,
    /// Where the string table lies in the file.
    pub strings: Range<u64>,
    /// The memory that the names read so far take.
    pub name_bytes: Cell<usize>,
}

impl<'a> Dynamic<'a> {
    /// Reads the dynamic table, and locates its string table. Returns `None` for a static program.
    pub fn read(bytes: &'a ElfBytes<'a>, segments: &'a Segments) -> Parsed<Option<Self>> {
        let entries = if segments.is_64_bit {
            read_entries::<Dyn64<Endianness>>(bytes, segments)?
        } else {
            read_entries::<Dyn32<Endianness>>(bytes, segments)?
        };
        let mut dynamic = Self {
            bytes,
            segments,
            endian: segments.endian,
            entries,
            strings: 0..0,
            name_bytes: Cell::new(0),
        };
        let (Some(start), Some(length)) =
            (dynamic.table(elf::DT_STRTAB)?, dynamic.value(elf::DT_STRSZ))
        else {
            return Ok(None);
        };
        dynamic.strings = start..start.saturating_add(length).min(bytes.size());
        Ok(Some(dynamic))
    }

    /// Returns the value of a tag. If several entries have the tag, the last one counts.
    pub fn value(&self, tag: DynamicTag) -> Option<u64> {
        let entry = self.entries.iter().rfind(|(other, _)| *other == tag);
        entry.map(|(_, value)| *value)
    }

    /// Returns the file offset of the table that this tag points to, or `None` if the tag is absent.
    pub fn table(&self, tag: DynamicTag) -> Parsed<Option<u64>> {
        self.value(tag)
            .map(|address| self.segments.offset_of(address))
            .transpose()
    }

    pub fn record<T: Pod>(&self, offset: u64) -> Parsed<&'a T> {
        self.bytes.read_at(offset).map_err(past_the_end)
    }

    pub fn records<T: Pod>(&self, offset: u64, count: u64) -> Parsed<&'a [T]> {
        self.bytes
            .read_slice_at(offset, count as usize)
            .map_err(past_the_end)
    }

    /// Reads an entry of the string table, cut at `most` bytes.
    pub fn string(&self, index: u64, most: u64) -> Parsed<&'a [u8]> {
        let start = self.strings.start.saturating_add(index);
        if start >= self.strings.end {
            return Err(ElfError::Corrupt("a name lies outside its string table"));
        }
        let end = self.strings.end.min(start + most);
        self.bytes
            .read_bytes_at_until(start..end, 0)
            .map_err(past_the_end)
    }

    /// Reads a string that will be kept, and counts its memory toward `limits::ELF_NAME_BYTES`.
    pub fn name(&self, index: impl Into<u64>, most: u64) -> Parsed<String> {
        let name = String::from_utf8_lossy(self.string(index.into(), most)?).into_owned();
        self.name_bytes
            .set(self.name_bytes.get() + name.len() + size_of::<String>());
        if self.name_bytes.get() > limits::ELF_NAME_BYTES {
            return Err(ElfError::Corrupt("its names exceed the limit of 1 MiB"));
        }
        Ok(name)
    }
}

/// Reads the tags and values of the dynamic segment, up to `DT_NULL`.
fn read_entries<Entry: Dyn<Endian = Endianness>>(
    bytes: &ElfBytes,
    segments: &Segments,
) -> Parsed<Vec<(DynamicTag, u64)>> {
    let mut entries = Vec::new();
    let Some(segment) = segments.find(elf::PT_DYNAMIC) else {
        return Ok(entries);
    };
    let mut offset = segment.offset;
    for count in 0..segment.size / size_of::<Entry>() as u64 {
        within_table_limit(count)?;
        let entry: &Entry = bytes.read(&mut offset).map_err(past_the_end)?;
        let tag = entry.tag(segments.endian);
        if tag == elf::DT_NULL {
            break;
        }
        entries.push((tag, entry.val(segments.endian)));
    }
    Ok(entries)
}
