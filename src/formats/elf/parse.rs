//! What the dynamic loader reads from an ELF file. Only program headers are used, as the loader does.
//!
//! The `object` crate wants the whole file as one slice, which a stream of unbounded files cannot give.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use super::gpu_code::GpuCode;
use crate::common::blob::{Blob, c_string};
use crate::common::limits;
use crate::formats::oci::platform::Architecture;

pub const MAGIC: &[u8] = b"\x7fELF";
const SYMBOLS_NAMED: usize = 3;
const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_INTERP: u64 = 3;
const DT_NEEDED: u64 = 1;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_SONAME: u64 = 14;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const DT_VERDEF: u64 = 0x6fff_fffc;
const DT_VERNEED: u64 = 0x6fff_fffe;

#[derive(Debug, Default)]
pub struct Elf {
    pub machine: u16,
    pub is_64_bit: bool,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// Weak needs are left out: the loader does not enforce them.
    pub version_needs: Vec<VersionNeed>,
    pub version_definitions: Vec<String>,
    pub is_python_extension: bool,
    pub is_pjrt_plugin: bool,
    /// The release that a C library states about itself.
    pub libc_release: Option<String>,
    pub gpu: GpuCode,
    pub file_bytes: u64,
    pub name_bytes: usize,
}

#[derive(Debug)]
pub struct VersionNeed {
    pub library: String,
    pub version: String,
    /// The first few symbols that ask for it.
    pub symbols: Vec<String>,
}

#[derive(Debug)]
pub enum ElfError {
    NotKept,
    Corrupt(&'static str),
}

type Parsed<T> = Result<T, ElfError>;

pub trait ElfBytes {
    fn size(&self) -> u64;
    /// The range lies within the file.
    fn kept(&self, range: Range<u64>) -> Parsed<Cow<'_, [u8]>>;
}

impl ElfBytes for Blob {
    fn size(&self) -> u64 {
        self.size
    }

    fn kept(&self, range: Range<u64>) -> Parsed<Cow<'_, [u8]>> {
        let bytes = self.bytes_at(range.start, (range.end - range.start) as usize);
        bytes
            .map(Cow::Owned)
            .map_err(|_| ElfError::Corrupt("its temporary copy cannot be read"))
    }
}

struct Segment {
    kind: u64,
    offset: u64,
    address: u64,
    size: u64,
}

struct Reader<'a> {
    bytes: &'a dyn ElfBytes,
    is_64_bit: bool,
    is_big_endian: bool,
    segments: Vec<Segment>,
    strings: Range<u64>,
    name_bytes: usize,
}

impl<'a> Reader<'a> {
    fn new(bytes: &'a dyn ElfBytes) -> Parsed<Self> {
        let mut reader = Self {
            bytes,
            is_64_bit: false,
            is_big_endian: false,
            segments: Vec::new(),
            strings: 0..0,
            name_bytes: 0,
        };
        [reader.is_64_bit, reader.is_big_endian] =
            reader.fields(4, [1, 1])?.map(|value| value == 2);
        let word = reader.word();
        let [_, table, _, _, _, row_size, rows] =
            reader.fields(24, [word, word, word, 4, 2, 2, 2])?;
        for row in 0..bounded(rows)? {
            let at = table.saturating_add(row * row_size);
            let flags_width = if reader.is_64_bit { 4 } else { 0 };
            let [kind, _, offset, address, _, size] =
                reader.fields(at, [4, flags_width, word, word, word, word])?;
            reader.segments.push(Segment {
                kind,
                offset,
                address,
                size,
            });
        }
        Ok(reader)
    }

    fn word(&self) -> usize {
        if self.is_64_bit { 8 } else { 4 }
    }

    fn slice(&self, offset: u64, length: u64) -> Parsed<Cow<'a, [u8]>> {
        match offset.checked_add(length) {
            Some(end) if end <= self.bytes.size() => self.bytes.kept(offset..end),
            _ => Err(ElfError::Corrupt("it points past its own end")),
        }
    }

    /// Consecutive numbers of the given widths.
    fn fields<const N: usize>(&self, offset: u64, widths: [usize; N]) -> Parsed<[u64; N]> {
        let bytes = self.slice(offset, widths.iter().sum::<usize>() as u64)?;
        let mut rest = &bytes[..];
        Ok(widths.map(|width| {
            let field;
            (field, rest) = rest.split_at(width);
            let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
            if self.is_big_endian {
                field.iter().fold(0, append)
            } else {
                field.iter().rev().fold(0, append)
            }
        }))
    }

    /// Addresses equal offsets only until a file is patched.
    fn offset_of(&self, address: u64) -> Parsed<u64> {
        let holds = |segment: &&Segment| {
            segment.kind == PT_LOAD
                && address >= segment.address
                && address - segment.address < segment.size
        };
        let offset = self
            .segments
            .iter()
            .find(holds)
            .and_then(|segment| segment.offset.checked_add(address - segment.address));
        offset
            .filter(|&offset| offset < self.bytes.size())
            .ok_or(ElfError::Corrupt("a table lies outside its segments"))
    }

    fn segment(&self, kind: u64) -> Option<&Segment> {
        self.segments
            .iter()
            .find(|segment| segment.kind == kind && segment.size > 0)
    }

    fn string_up_to(&self, index: u64, most: u64) -> Parsed<String> {
        let start = self.strings.start.saturating_add(index);
        if start >= self.strings.end {
            return Err(ElfError::Corrupt("a name lies outside its string table"));
        }
        Ok(c_string(
            &self.slice(start, (self.strings.end - start).min(most))?,
        ))
    }

    fn name(&mut self, index: u64, most: u64) -> Parsed<String> {
        let name = self.string_up_to(index, most)?;
        self.name_bytes += name.len() + size_of::<String>();
        if self.name_bytes > limits::ELF_NAME_BYTES {
            return Err(ElfError::Corrupt("its names exceed the limit of 1 MiB"));
        }
        Ok(name)
    }

    fn dynamic_entries(&self) -> Parsed<Vec<[u64; 2]>> {
        let (mut entries, word) = (Vec::new(), self.word());
        let Some(segment) = self.segment(PT_DYNAMIC) else {
            return Ok(entries);
        };
        for row in 0..segment.size / (2 * word as u64) {
            match self.fields(
                segment
                    .offset
                    .saturating_add(bounded(row)? * 2 * word as u64),
                [word, word],
            )? {
                [0, _] => break,
                entry => entries.push(entry),
            }
        }
        Ok(entries)
    }

    /// Each need with the index by which symbols refer to it.
    fn version_needs(&mut self, address: u64) -> Parsed<Vec<(u64, VersionNeed)>> {
        const WEAK: u64 = 2;
        let (mut needs, mut at, mut records) = (Vec::new(), self.offset_of(address)?, 0);
        loop {
            let [_, _, file, first, next] = self.fields(at, [2, 2, 4, 4, 4])?;
            let mut detail_at = at + first;
            loop {
                records = bounded(records + 1)?;
                let [_, flags, index, name, next_detail] =
                    self.fields(detail_at, [4, 2, 2, 4, 4])?;
                if flags & WEAK == 0 {
                    let (library, version) = (self.name(file, 1024)?, self.name(name, 256)?);
                    needs.push((
                        index & 0x7fff,
                        VersionNeed {
                            library,
                            version,
                            symbols: Vec::new(),
                        },
                    ));
                }
                if next_detail == 0 {
                    break;
                }
                detail_at += next_detail;
            }
            if next == 0 {
                return Ok(needs);
            }
            at += next;
        }
    }

    fn version_definitions(&mut self, address: u64) -> Parsed<Vec<String>> {
        const NAMES_THE_FILE: u64 = 1;
        let (mut definitions, mut at) = (Vec::new(), self.offset_of(address)?);
        for record in 0.. {
            bounded(record)?;
            let [_, flags, _, _, _, first, next] = self.fields(at, [2, 2, 2, 2, 4, 4, 4])?;
            if flags & NAMES_THE_FILE == 0 {
                let [name] = self.fields(at + first, [4])?;
                definitions.push(self.name(name, 256)?);
            }
            if next == 0 {
                break;
            }
            at += next;
        }
        Ok(definitions)
    }

    /// Names the symbols behind each version need. GNU hash tables leave imports out, so they come first.
    fn name_symbols(
        &mut self,
        tags: &HashMap<u64, u64>,
        needs: &mut [(u64, VersionNeed)],
    ) -> Parsed<()> {
        let hash_table = tags.get(&DT_GNU_HASH).or(tags.get(&DT_HASH));
        let (Some(&symbols), Some(&versions), Some(&hashes)) =
            (tags.get(&DT_SYMTAB), tags.get(&DT_VERSYM), hash_table)
        else {
            return Ok(());
        };
        let (symbols, versions) = (self.offset_of(symbols)?, self.offset_of(versions)?);
        let [_, count] = self.fields(self.offset_of(hashes)?, [4, 4])?;
        let places: HashMap<u64, usize> = needs
            .iter()
            .enumerate()
            .map(|(place, need)| (need.0, place))
            .collect();
        let symbol_size = if self.is_64_bit { 24 } else { 16 };
        for symbol in 1..count.min(limits::ELF_SYMBOLS) {
            let [index] = self.fields(versions + 2 * symbol, [2])?;
            let Some(&place) = places.get(&(index & 0x7fff)) else {
                continue;
            };
            if needs[place].1.symbols.len() < SYMBOLS_NAMED {
                let [name] = self.fields(symbols + symbol * symbol_size, [4])?;
                needs[place].1.symbols.push(self.name(name, 120)?);
            }
        }
        Ok(())
    }

    /// Which of the words occur in the string table.
    fn mentions<const N: usize>(&self, words: [&[u8]; N]) -> Parsed<[bool; N]> {
        let mut found = [false; N];
        for start in self.strings.clone().step_by(limits::MIB as usize) {
            let piece = self.slice(start, (self.strings.end - start).min(limits::MIB + 64))?;
            for (found, word) in found.iter_mut().zip(words) {
                *found = *found || memmem::find(&piece, word).is_some();
            }
        }
        Ok(found)
    }

    fn libc_release(&self, file_name: &str) -> Option<String> {
        static GLIBC: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)release version (\d+\.\d+)").expect("valid"));
        static MUSL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\x00(1\.\d\.\d{1,2})(?:_git\d+)?\x00").expect("valid")
        });
        let pattern = match file_name {
            "libc.so" => &MUSL,
            name if name.starts_with("ld-musl-") => &MUSL,
            name if name.starts_with("libc.so.") || name.starts_with("libc-2.") => &GLIBC,
            _ => return None,
        };
        let start = self.slice(0, self.bytes.size().min(8 * limits::MIB)).ok()?;
        Some(c_string(&pattern.captures(&start)?[1]))
    }
}

fn bounded(count: u64) -> Parsed<u64> {
    if count > limits::ELF_TABLE_ENTRIES {
        Err(ElfError::Corrupt(
            "a table exceeds the limit of 16384 entries",
        ))
    } else {
        Ok(count)
    }
}

/// Where the dynamic table and the interpreter's name lie, for a reader that sees each byte once.
pub fn small_segments(bytes: &dyn ElfBytes) -> Vec<Range<u64>> {
    let Ok(reader) = Reader::new(bytes) else {
        return Vec::new();
    };
    let segments = [PT_DYNAMIC, PT_INTERP]
        .into_iter()
        .filter_map(|kind| reader.segment(kind));
    segments
        .map(|segment| segment.offset..segment.offset.saturating_add(segment.size.min(limits::MIB)))
        .collect()
}

impl Elf {
    /// Nothing for ELF files that no CPU loads: objects, core dumps and GPU kernels.
    pub fn parse(bytes: &dyn ElfBytes, path: &Path) -> Parsed<Option<Self>> {
        let header = bytes.kept(0..bytes.size().min(20))?;
        let number = |at: usize| {
            let pair = *header.get(at..)?.first_chunk()?;
            Some(if header[5] == 2 {
                u16::from_be_bytes(pair)
            } else {
                u16::from_le_bytes(pair)
            })
        };
        let (Some(kind), Some(machine)) = (number(16), number(18)) else {
            return Err(ElfError::Corrupt("it is truncated"));
        };
        if !matches!(kind, 2 | 3) || Architecture::of_elf(machine).is_none() {
            return Ok(None);
        }
        let mut reader = Reader::new(bytes)?;
        let mut elf = Self {
            machine,
            is_64_bit: reader.is_64_bit,
            file_bytes: bytes.size(),
            ..Self::default()
        };
        if let Some(segment) = reader.segment(PT_INTERP) {
            elf.interpreter = Some(c_string(
                &reader.slice(segment.offset, segment.size.min(4096))?,
            ));
        }
        elf.libc_release =
            reader.libc_release(&path.file_name().unwrap_or_default().to_string_lossy());
        let entries = reader.dynamic_entries()?;
        let tags: HashMap<u64, u64> = entries.iter().map(|&[tag, value]| (tag, value)).collect();
        let (Some(&strings), Some(&length)) = (tags.get(&DT_STRTAB), tags.get(&DT_STRSZ)) else {
            return Ok(Some(elf));
        };
        let start = reader.offset_of(strings)?;
        reader.strings = start..start.saturating_add(length).min(bytes.size());
        for [tag, value] in entries {
            match tag {
                DT_NEEDED => elf.needed.push(reader.name(value, 1024)?),
                DT_SONAME => elf.soname = Some(reader.name(value, 1024)?),
                DT_RPATH => elf.rpath = Some(reader.name(value, 1 << 18)?),
                DT_RUNPATH => elf.runpath = Some(reader.name(value, 1 << 18)?),
                _ => {}
            }
        }
        if elf
            .rpath
            .iter()
            .chain(&elf.runpath)
            .any(|path| path.split(':').count() > limits::RPATH_FOLDERS)
        {
            return Err(ElfError::Corrupt(
                "its search path exceeds the limit of 2048 folders",
            ));
        }
        if let Some(&address) = tags.get(&DT_VERNEED) {
            let mut needs = reader.version_needs(address)?;
            reader.name_symbols(&tags, &mut needs)?;
            elf.version_needs = needs.into_iter().map(|(_, need)| need).collect();
        }
        if let Some(&address) = tags.get(&DT_VERDEF) {
            elf.version_definitions = reader.version_definitions(address)?;
        }
        let registers_gpu_code;
        [
            elf.is_python_extension,
            elf.is_pjrt_plugin,
            registers_gpu_code,
        ] = reader.mentions([b"PyInit_", b"GetPjrtApi\0", b"__hipRegisterFatBinary\0"])?;
        // The HIP runtime defines that function; every other file that names it has GPU code somewhere.
        elf.gpu.is_incomplete = registers_gpu_code
            && elf
                .needed
                .iter()
                .any(|name| name.starts_with("libamdhip64"));
        elf.name_bytes = reader.name_bytes;
        Ok(Some(elf))
    }

    pub fn with_gpu_code(mut self, found: GpuCode) -> Self {
        let is_incomplete =
            found.is_incomplete || (self.gpu.is_incomplete && found.targets.is_empty());
        self.gpu = GpuCode {
            is_incomplete,
            ..found
        };
        self
    }

    pub fn can_load(&self, other: &Self) -> bool {
        (self.machine, self.is_64_bit) == (other.machine, other.is_64_bit)
    }
}
