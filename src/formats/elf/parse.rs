//! Reads from an ELF file what the dynamic loader reads.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use object::elf::{self, FileHeader32};
use object::read::elf::FileHeader;
use object::{Endianness, ReadRef};
use regex::bytes::Regex;

use super::banner::Banner;
use super::bytes::ElfBytes;
use super::dynamic::Dynamic;
use super::error::{ElfError, Parsed, past_the_end};
use super::file::{Elf, PageLimits};
use super::instructions::Instructions;
use super::notes::Notes;
use super::segments::Segments;
use super::versions::LONGEST_LIBRARY_NAME;
use super::{symbols, versions};
use crate::common::limits;
use crate::formats::oci::platform::Architecture;

const LONGEST_SEARCH_PATH: u64 = 256 * limits::KIB;

/// Parses a program or shared library.
/// Returns `None` for ELF files that no CPU loads: objects, core dumps and GPU kernels.
pub fn parse(bytes: &ElfBytes, path: &Path) -> Parsed<Option<Elf>> {
    let Some(machine) = machine_that_loads(bytes)? else {
        return Ok(None);
    };
    bytes
        .explain(parse_loadable(bytes, path, machine))
        .map(Some)
}

/// Returns the `e_machine` of a program or shared library for a known architecture, and `None` for any other file.
fn machine_that_loads(bytes: &ElfBytes) -> Parsed<Option<u16>> {
    // These fields are at the same place in both classes.
    let header: &FileHeader32<Endianness> = bytes
        .read_at(0)
        .map_err(|()| ElfError::Corrupt("it is truncated"))?;
    let endian = header.endian().map_err(past_the_end)?;
    let machine = header.e_machine(endian).0;
    let is_loadable = matches!(header.e_type(endian), elf::ET_EXEC | elf::ET_DYN);
    Ok((is_loadable && Architecture::of_elf(machine).is_some()).then_some(machine))
}

fn parse_loadable(bytes: &ElfBytes, path: &Path, machine: u16) -> Parsed<Elf> {
    let segments = Segments::read(bytes)?;
    let mut file = Elf {
        machine,
        is_64_bit: segments.is_64_bit,
        file_bytes: bytes.size(),
        interpreter: interpreter(bytes, &segments)?,
        libc_release: libc_release(bytes, path),
        wants_executable_stack: wants_executable_stack(&segments, machine),
        pages: page_limits(&segments, machine),
        ..Elf::default()
    };
    let mut names: &[u8] = &[];
    if let Some(dynamic) = Dynamic::read(bytes, &segments)? {
        let Range { start, end } = dynamic.strings;
        names = dynamic.records(start, end - start)?;
        read_libraries(&dynamic, &mut file)?;
        read_symbols(&dynamic, &mut file)?;
        file.is_python_extension = starts_a_python_module(&file, path);
        file.name_bytes = dynamic.name_bytes.get() + file.linkage.retained_bytes();
    }
    read_machine_needs(bytes, path, names, &mut file);
    Ok(file)
}

/// Reads what the file needs of the processor, the kernel and the network. It skips any part that cannot be read.
fn read_machine_needs(bytes: &ElfBytes, path: &Path, names: &[u8], file: &mut Elf) {
    let is_program = file.interpreter.is_some() || (file.soname.is_none() && names.len() <= 1);
    file.notes = Notes::read(bytes, file.is_64_bit);
    file.instructions = Instructions::read(bytes, path, is_program, names);
    let name = file
        .soname
        .as_deref()
        .or(path.file_name().and_then(|name| name.to_str()));
    file.banner = name.and_then(|name| Banner::read(bytes, name));
}

fn interpreter(bytes: &ElfBytes, segments: &Segments) -> Parsed<Option<String>> {
    let Some(segment) = segments.find(elf::PT_INTERP) else {
        return Ok(None);
    };
    let end = segment
        .offset
        .saturating_add(segment.size.min(limits::PATH_BYTES as u64));
    let name = bytes
        .read_bytes_at_until(segment.offset..end, 0)
        .map_err(past_the_end)?;
    Ok(Some(String::from_utf8_lossy(name).into_owned()))
}

/// Reads the SONAME, the needed libraries, the RPATH and the RUNPATH into `file`.
fn read_libraries(dynamic: &Dynamic, file: &mut Elf) -> Parsed<()> {
    for &(tag, value) in &dynamic.entries {
        match tag {
            elf::DT_NEEDED => file.needed.push(dynamic.name(value, LONGEST_LIBRARY_NAME)?),
            elf::DT_SONAME => file.soname = Some(dynamic.name(value, LONGEST_LIBRARY_NAME)?),
            elf::DT_RPATH => file.rpath = Some(search_path(dynamic, value)?),
            elf::DT_RUNPATH => file.runpath = Some(search_path(dynamic, value)?),
            _ => {}
        }
    }
    Ok(())
}

fn search_path(dynamic: &Dynamic, index: u64) -> Parsed<String> {
    let path = dynamic.name(index, LONGEST_SEARCH_PATH)?;
    if path.split(':').count() > limits::RPATH_FOLDERS {
        return Err(ElfError::Corrupt(
            "its search path exceeds the limit of 2048 folders",
        ));
    }
    Ok(path)
}

/// Reads the symbols and their versions into `file`, and notes whether it is a PJRT plugin or registers HIP code.
fn read_symbols(dynamic: &Dynamic, file: &mut Elf) -> Parsed<()> {
    let mut needs = versions::needs(dynamic)?;
    file.linkage = symbols::read(dynamic, file.machine, &mut needs)?;
    file.version_needs = needs.all;
    file.version_definitions = versions::definitions(dynamic)?;
    file.is_pjrt_plugin = file.linkage.defines_name("GetPjrtApi");
    // The HIP runtime defines this function. Every other file that names it has GPU code somewhere.
    let uses_hip = file
        .needed
        .iter()
        .any(|name| name.starts_with("libamdhip64"));
    file.gpu.is_incomplete = uses_hip && file.linkage.imports_name("__hipRegisterFatBinary");
    Ok(())
}

/// Whether the file defines the init function of the Python module that its path names.
/// `pkg/core.cpython-312-x86_64-linux-gnu.so` is the module `core`, and `pkg/__init__.so` the module `pkg`.
fn starts_a_python_module(file: &Elf, path: &Path) -> bool {
    let mut module = path.file_prefix().unwrap_or_default();
    if module == "__init__" {
        module = path.parent().and_then(Path::file_name).unwrap_or_default();
    }
    // The second is Python 3.15's.
    ["PyInit_", "PyModExport_"].iter().any(|start| {
        file.linkage
            .defines_name(&format!("{start}{}", module.display()))
    })
}

/// Whether `PT_GNU_STACK` asks for an executable stack. On x86, a file without that header is taken to want one.
fn wants_executable_stack(segments: &Segments, machine: u16) -> bool {
    match segments.of_kind(elf::PT_GNU_STACK).next() {
        Some(stack) => stack.flags.contains(elf::PF_X),
        None => matches!(elf::Machine(machine), elf::EM_X86_64 | elf::EM_386),
    }
}

/// Works out the largest pages with which the segments can be mapped. A single segment can be mapped with any.
fn page_limits(segments: &Segments, machine: u16) -> PageLimits {
    let loads = || segments.of_kind(elf::PT_LOAD);
    if matches!(elf::Machine(machine), elf::EM_X86_64 | elf::EM_386) || loads().count() < 2 {
        return PageLimits::default();
    }
    let shifts = loads().map(|segment| segment.address.wrapping_sub(segment.offset));
    let mappable = shifts
        .filter_map(|shift| 1_u64.checked_shl(shift.trailing_zeros()))
        .min();
    let alignments = loads().map(|segment| segment.alignment);
    PageLimits {
        declared: alignments.chain(mappable).min(),
        mappable,
        of_jemalloc: None,
    }
}

/// Finds the release that glibc or musl states in its own strings.
/// Returns `None` for a file that is not named like either.
fn libc_release(bytes: &ElfBytes, path: &Path) -> Option<String> {
    static GLIBC: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)release version (\d+\.\d+)").expect("valid"));
    static MUSL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\x00(1\.\d\.\d{1,2})(?:_git\d+)?\x00").expect("valid"));
    let pattern = match path.file_name()?.to_str()? {
        "libc.so" => &MUSL,
        name if name.starts_with("ld-musl-") => &MUSL,
        name if name.starts_with("libc.so.") || name.starts_with("libc-2.") => &GLIBC,
        _ => return None,
    };
    let start = bytes
        .read_bytes_at(0, bytes.size().min(8 * limits::MIB))
        .ok()?;
    Some(String::from_utf8_lossy(&pattern.captures(start)?[1]).into_owned())
}
