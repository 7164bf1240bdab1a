//! What a file's notes say about the machine that it needs.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, Note, ProgramHeader};
use object::{Endian, Endianness, ReadRef};

use super::bytes::ElfBytes;
use crate::common::limits;

/// The facts in a file's notes. A missing note proves nothing: compilers write neither by default.
#[derive(Debug, Default)]
pub struct Notes {
    /// 3 for x86-64-v3. From glibc 2.33 the loader refuses the file on a processor below that level.
    pub isa_level: Option<u8>,
    /// The oldest Linux that it was built for.
    pub kernel: Option<[u32; 3]>,
}

impl Notes {
    /// Reads the notes of a file. It skips a damaged note, as the loader does.
    pub fn read(bytes: &ElfBytes, is_64_bit: bool) -> Self {
        let mut notes = Self::default();
        if is_64_bit {
            notes.add_all::<FileHeader64<Endianness>>(bytes);
        } else {
            notes.add_all::<FileHeader32<Endianness>>(bytes);
        }
        notes
    }

    /// Adds the notes of every note segment up to 4 KiB. Returns `None` if the headers cannot be read.
    fn add_all<Header: FileHeader<Endian = Endianness>>(&mut self, bytes: &ElfBytes) -> Option<()> {
        let header: &Header = bytes.read_at(0).ok()?;
        let endian = header.endian().ok()?;
        let is_x86 = header.e_machine(endian) == elf::EM_X86_64;
        for segment in header.program_headers(endian, bytes).ok()? {
            if segment.p_filesz(endian).into() > 4 * limits::KIB {
                continue;
            }
            let Ok(Some(mut notes)) = segment.notes(endian, bytes) else {
                continue;
            };
            while let Ok(Some(note)) = notes.next() {
                self.kernel = self.kernel.or(kernel(&note, endian));
                if is_x86 {
                    self.isa_level = self.isa_level.max(isa_level(&note, endian));
                }
            }
        }
        Some(())
    }
}

/// Returns the oldest Linux that a GNU ABI tag asks for, or `None` for any other note.
fn kernel<Header: FileHeader<Endian = Endianness>>(
    note: &Note<Header>,
    endian: Endianness,
) -> Option<[u32; 3]> {
    const LINUX: u32 = 0;
    if note.name() != elf::ELF_NOTE_GNU || note.n_type(endian) != elf::NT_GNU_ABI_TAG {
        return None;
    }
    let (words, _) = note.desc().as_chunks::<4>();
    let words: Vec<u32> = words.iter().map(|word| endian.read_u32(*word)).collect();
    match words[..] {
        [LINUX, major, minor, patch] => Some([major, minor, patch]),
        _ => None,
    }
}

/// Returns the highest x86-64 level that a property note asks for.
/// The property has a bit for each level, with the lowest for the baseline.
fn isa_level<Header: FileHeader<Endian = Endianness>>(
    note: &Note<Header>,
    endian: Endianness,
) -> Option<u8> {
    let mut properties = note.gnu_properties(endian)?;
    while let Ok(Some(property)) = properties.next() {
        if property.pr_type() == elf::GNU_PROPERTY_X86_ISA_1_NEEDED {
            let levels = property.data_u32(endian).ok()? & 0b1111;
            return Some(levels.checked_ilog2()? as u8 + 1);
        }
    }
    None
}
