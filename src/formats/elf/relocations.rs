//! The relocations that name a symbol, which say when the loader looks each one up.

use std::ops::Range;

use object::Endianness;
use object::elf::{self, Rela64};

use super::dynamic::Dynamic;
use super::error::{ElfError, Parsed};
use super::hash_table::within_symbol_limit;

const ENTRY_BYTES: u64 = size_of::<Rela64<Endianness>>() as u64;

/// How a file uses one of its symbols. Later variants ask more of the loader.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Unused,
    /// Through the procedure linkage table, so it may be bound at its first call.
    Call,
    Address,
    /// A program's own copy of a library's variable. It is defined in the program, and must be in a library too.
    Copy,
}

/// Returns how the relocations use each symbol, by the symbol's index.
///
/// Returns `None` for a 32-bit file, or if the relocations were not kept: they are not worth a second reading.
pub fn uses(dynamic: &Dynamic, machine: u16) -> Parsed<Option<Vec<Use>>> {
    if !dynamic.segments.is_64_bit {
        return Ok(None);
    }
    match dynamic.bytes.explain(read_uses(dynamic, machine)) {
        Err(ElfError::NotKept) => Ok(None),
        other => other.map(Some),
    }
}

fn read_uses(dynamic: &Dynamic, machine: u16) -> Parsed<Vec<Use>> {
    let calls = table(dynamic, elf::DT_JMPREL, elf::DT_PLTRELSZ)?;
    let mut others = table(dynamic, elf::DT_RELA, elf::DT_RELASZ)?;
    // Some linkers count the calls in with the others.
    if !calls.is_empty() && others.contains(&calls.start) {
        others.end = calls.start;
    }
    // Most are relative. Those come first, and name no symbol.
    let relative = dynamic.value(elf::DT_RELACOUNT).unwrap_or(0);
    others.start = others
        .start
        .saturating_add(relative.saturating_mul(ENTRY_BYTES));

    let mut uses = Vec::new();
    for (range, usual) in [(calls, Use::Call), (others, Use::Address)] {
        if range.is_empty() {
            continue;
        }
        let entries: &[Rela64<Endianness>] =
            dynamic.records(range.start, (range.end - range.start) / ENTRY_BYTES)?;
        for entry in entries {
            let index = within_symbol_limit(entry.r_sym(dynamic.endian, false).into())? as usize;
            if uses.len() <= index {
                uses.resize(index + 1, Use::Unused);
            }
            let is_copy = Some(entry.r_type(dynamic.endian, false)) == copy_type(machine);
            uses[index] = uses[index].max(if is_copy { Use::Copy } else { usual });
        }
    }
    Ok(uses)
}

/// Returns the file range of the table whose address and size these two tags give. It is empty if there is no table.
fn table(dynamic: &Dynamic, address: elf::DynamicTag, size: elf::DynamicTag) -> Parsed<Range<u64>> {
    let size = dynamic.value(size).unwrap_or(0);
    // An empty table's address may be anything.
    if size == 0 {
        return Ok(0..0);
    }
    Ok(dynamic
        .table(address)?
        .map_or(0..0, |start| start..start.saturating_add(size)))
}

fn copy_type(machine: u16) -> Option<elf::RelocationType> {
    match elf::Machine(machine) {
        elf::EM_X86_64 => Some(elf::R_X86_64_COPY),
        elf::EM_AARCH64 => Some(elf::R_AARCH64_COPY),
        elf::EM_PPC64 => Some(elf::R_PPC64_COPY),
        _ => None,
    }
}

/// Whether the file asks for its functions to be bound as it loads, as `-z now` makes it do.
pub fn binds_now(dynamic: &Dynamic) -> bool {
    let has_flag = |tag, flag: u64| dynamic.value(tag).is_some_and(|flags| flags & flag != 0);
    dynamic.value(elf::DT_BIND_NOW).is_some()
        || has_flag(elf::DT_FLAGS, elf::DF_BIND_NOW.0)
        || has_flag(elf::DT_FLAGS_1, elf::DF_1_NOW.0)
}
