//! The program headers. Sections are never used, because the loader does not use them.

use std::ops::Range;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadRef};

use super::bytes::ElfBytes;
use super::error::{ElfError, Parsed, past_the_end};
use crate::common::limits;

/// One program header, the same for both classes.
pub struct Segment {
    pub kind: elf::ProgramType,
    pub flags: elf::ProgramFlags,
    pub offset: u64,
    pub address: u64,
    /// The segment's size in the file.
    pub size: u64,
    pub alignment: u64,
}

impl Segment {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.size)
    }
}

/// How a file is mapped into memory.
pub struct Segments {
    pub is_64_bit: bool,
    pub endian: Endianness,
    all: Vec<Segment>,
    file_size: u64,
}

impl Segments {
    pub fn read(bytes: &ElfBytes) -> Parsed<Self> {
        const CLASS_OFFSET: u64 = 4;
        let class: &u8 = bytes.read_at(CLASS_OFFSET).map_err(past_the_end)?;
        if *class == elf::ELFCLASS64.0 {
            Self::read_as::<FileHeader64<Endianness>>(bytes)
        } else {
            Self::read_as::<FileHeader32<Endianness>>(bytes)
        }
    }

    fn read_as<Header: FileHeader<Endian = Endianness>>(bytes: &ElfBytes) -> Parsed<Self> {
        let header: &Header = bytes.read_at(0).map_err(past_the_end)?;
        let endian = header.endian().map_err(past_the_end)?;
        within_table_limit(header.e_phnum(endian).into())?;
        let mut all = Vec::new();
        for segment in header
            .program_headers(endian, bytes)
            .map_err(past_the_end)?
        {
            all.push(Segment {
                kind: segment.p_type(endian),
                flags: segment.p_flags(endian),
                offset: segment.p_offset(endian).into(),
                address: segment.p_vaddr(endian).into(),
                size: segment.p_filesz(endian).into(),
                alignment: segment.p_align(endian).into(),
            });
        }
        Ok(Self {
            is_64_bit: header.is_type_64(),
            endian,
            all,
            file_size: bytes.size(),
        })
    }

    pub fn of_kind(&self, kind: elf::ProgramType) -> impl Iterator<Item = &Segment> {
        self.all.iter().filter(move |segment| segment.kind == kind)
    }

    /// Returns the first segment of this kind that has any bytes. A file of debugging symbols has empty ones.
    pub fn find(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.of_kind(kind).find(|segment| segment.size > 0)
    }

    /// Converts a virtual address to a file offset. The two are equal only until a file is patched.
    pub fn offset_of(&self, address: u64) -> Parsed<u64> {
        for segment in self.of_kind(elf::PT_LOAD) {
            let Some(distance) = address.checked_sub(segment.address) else {
                continue;
            };
            let offset = segment.offset.saturating_add(distance);
            if distance < segment.size && offset < self.file_size {
                return Ok(offset);
            }
        }
        Err(ElfError::Corrupt("a table lies outside its segments"))
    }
}

pub fn within_table_limit(entries: u64) -> Parsed<()> {
    if entries > limits::ELF_TABLE_ENTRIES {
        return Err(ElfError::Corrupt(
            "a table exceeds the limit of 16384 entries",
        ));
    }
    Ok(())
}
