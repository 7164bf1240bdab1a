//! The dynamic symbols.

use object::Endianness;
use object::elf::{self, Sym32, Sym64, Versym};
use object::read::elf::Sym;

use super::dynamic::Dynamic;
use super::error::{ElfError, Parsed};
use super::file::VersionNeed;
use super::hash_table;
use super::linkage::{Import, Linkage, SymbolHash};
use super::relocations::{self, Use};
use super::versions::Needs;
use crate::common::limits::{KIB, MIB};

/// How many symbols are named for each version need.
const SYMBOLS_NAMED: usize = 3;
const LONGEST_SHOWN_NAME: usize = 120;
/// Few names are longer, so only this much is read at first.
const USUAL_NAME: u64 = 256;
const LONGEST_NAME: u64 = 64 * KIB;
/// The limit on all the names that are read from one file. Any number of symbols may share one long name.
const MOST_NAME_BYTES: u64 = 256 * MIB;
/// The C and C++ runtimes never drop a symbol from a version, so checking the version covers its symbols.
const COMPLETE_FAMILIES: [&str; 4] = ["GLIBC_2", "GLIBCXX_", "CXXABI_", "GCC_"];

/// Reads the symbols that a file defines and imports.
/// It also adds to each version need the first symbols that ask for it.
pub fn read(dynamic: &Dynamic, machine: u16, needs: &mut Needs) -> Parsed<Linkage> {
    if dynamic.segments.is_64_bit {
        read_as::<Sym64<Endianness>>(dynamic, machine, needs)
    } else {
        read_as::<Sym32<Endianness>>(dynamic, machine, needs)
    }
}

fn read_as<Symbol: Sym<Endian = Endianness>>(
    dynamic: &Dynamic,
    machine: u16,
    needs: &mut Needs,
) -> Parsed<Linkage> {
    let endian = dynamic.endian;
    let Some(symbols_offset) = dynamic.table(elf::DT_SYMTAB)? else {
        return Ok(Linkage::default());
    };
    let table = hash_table::read(dynamic)?;
    let uses = relocations::uses(dynamic, machine)?;
    let binds_now = relocations::binds_now(dynamic);
    // The GNU table of a file that defines nothing does not count its imports.
    let count = table
        .symbol_count
        .max(uses.as_ref().map_or(0, Vec::len) as u64);
    let symbols: &[Symbol] = dynamic.records(symbols_offset, count)?;
    let versions: &[Versym<Endianness>] = match dynamic.table(elf::DT_VERSYM)? {
        Some(offset) => dynamic.records(offset, count)?,
        None => &[],
    };

    let mut names = Names {
        dynamic,
        bytes_read: 0,
    };
    let has_hashes = table.hashes.is_some();
    let mut defined = table.hashes.unwrap_or_default();
    let mut imports = Vec::new();
    for (index, symbol) in symbols.iter().enumerate().skip(1) {
        let usage = match &uses {
            Some(uses) => uses.get(index).copied().unwrap_or(Use::Unused),
            None => Use::Call,
        };
        if !symbol.is_undefined(endian) && usage != Use::Copy {
            if !has_hashes && !symbol.is_local() {
                defined.push(SymbolHash::of(names.get(symbol.st_name(endian))?));
            }
            continue;
        }
        let name = names.get(symbol.st_name(endian))?;
        if usage == Use::Copy && !has_hashes {
            defined.push(SymbolHash::of(name));
        }
        let version = versions
            .get(index)
            .map(|version| version.0.get(endian).index().0);
        let position = version.and_then(|version| needs.position_of_index.get(&version));
        let need = position.map(|&position| &mut needs.all[position]);
        let is_covered = need.as_deref().is_some_and(is_complete);
        if let Some(need) = need
            && need.symbols.len() < SYMBOLS_NAMED
        {
            need.symbols.push(shown(name));
        }
        if usage != Use::Unused && !is_covered && !symbol.is_weak() && !symbol.is_local() {
            imports.push(Import {
                name: shown(name).into(),
                hash: SymbolHash::of(name),
                is_immediate: binds_now || usage != Use::Call,
            });
        }
    }
    Ok(Linkage::new(defined, imports))
}

/// Whether the version is in one of `COMPLETE_FAMILIES`, so that its symbols need no check of their own.
fn is_complete(need: &VersionNeed) -> bool {
    COMPLETE_FAMILIES
        .iter()
        .any(|family| need.version.starts_with(family))
}

/// Converts a symbol's name to text for messages, cut at `LONGEST_SHOWN_NAME` bytes.
fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(LONGEST_SHOWN_NAME)]).into_owned()
}

/// Reads symbols' names one at a time, since the whole string table may be larger than the memory allowed.
struct Names<'d, 'a> {
    dynamic: &'d Dynamic<'a>,
    bytes_read: u64,
}

impl<'a> Names<'_, 'a> {
    /// Reads the name at this index of the string table, cut at `LONGEST_NAME` bytes.
    fn get(&mut self, index: u32) -> Parsed<&'a [u8]> {
        let mut most = USUAL_NAME;
        loop {
            let name = self.dynamic.string(index.into(), most)?;
            self.bytes_read += name.len() as u64;
            if self.bytes_read > MOST_NAME_BYTES {
                return Err(ElfError::Corrupt(
                    "its symbols' names exceed the limit of 256 MiB",
                ));
            }
            if (name.len() as u64) < most || most >= LONGEST_NAME {
                return Ok(name);
            }
            most *= 4;
        }
    }
}
