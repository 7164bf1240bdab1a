//! The dynamic symbols.

use memchr::memmem;
use object::Endianness;
use object::elf::{self, HashHeader, Sym32, Sym64, Versym};
use object::read::elf::Sym;

use super::dynamic::Dynamic;
use super::error::Parsed;
use super::versions::Needs;
use crate::common::limits;

const SYMBOLS_NAMED: usize = 3;
const LONGEST_SHOWN_NAME: u64 = 120;

/// Names the first symbols behind each version need.
pub fn name_versioned(dynamic: &Dynamic, needs: &mut Needs) -> Parsed<()> {
    if dynamic.segments.is_64_bit {
        name_versioned_as::<Sym64<Endianness>>(dynamic, needs)
    } else {
        name_versioned_as::<Sym32<Endianness>>(dynamic, needs)
    }
}

fn name_versioned_as<Symbol: Sym<Endian = Endianness>>(
    dynamic: &Dynamic,
    needs: &mut Needs,
) -> Parsed<()> {
    let endian = dynamic.endian;
    let hash_table = dynamic
        .table(elf::DT_GNU_HASH)?
        .or(dynamic.table(elf::DT_HASH)?);
    let (Some(symbols), Some(versions), Some(hash_table)) = (
        dynamic.table(elf::DT_SYMTAB)?,
        dynamic.table(elf::DT_VERSYM)?,
        hash_table,
    ) else {
        return Ok(());
    };
    // A GNU table has the number of imports, which come first, where the old one has that of all symbols.
    let header: &HashHeader<Endianness> = dynamic.record(hash_table)?;
    let count = limits::ELF_SYMBOLS.min(header.chain_count.get(endian).into());
    let symbols: &[Symbol] = dynamic.records(symbols, count)?;
    let versions: &[Versym<Endianness>] = dynamic.records(versions, count)?;
    for (symbol, version) in symbols.iter().zip(versions) {
        let Some(&position) = needs
            .position_of_index
            .get(&version.0.get(endian).index().0)
        else {
            continue;
        };
        let named = &mut needs.all[position].symbols;
        if named.len() < SYMBOLS_NAMED {
            named.push(dynamic.name(symbol.st_name(endian), LONGEST_SHOWN_NAME)?);
        }
    }
    Ok(())
}

/// Whether these bytes occur in the string table.
pub fn mentions(dynamic: &Dynamic, word: &[u8]) -> Parsed<bool> {
    let strings: &[u8] = dynamic.records(
        dynamic.strings.start,
        dynamic.strings.end - dynamic.strings.start,
    )?;
    Ok(memmem::find(strings, word).is_some())
}
