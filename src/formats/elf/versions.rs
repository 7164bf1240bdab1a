//! The symbol versions that a file needs and defines.

use std::collections::BTreeMap;

use object::Endianness;
use object::elf::{self, Verdaux, Verdef, Vernaux, Verneed};

use super::dynamic::Dynamic;
use super::error::Parsed;
use super::file::VersionNeed;
use super::segments::within_table_limit;

pub const LONGEST_LIBRARY_NAME: u64 = 1024;
const LONGEST_VERSION_NAME: u64 = 256;

/// The needs of one file in their own order, and the index by which its symbols refer to each.
#[derive(Default)]
pub struct Needs {
    pub all: Vec<VersionNeed>,
    pub position_of_index: BTreeMap<u16, usize>,
}

/// Reads the symbol versions that a file needs, except the weak ones.
pub fn needs(dynamic: &Dynamic) -> Parsed<Needs> {
    let endian = dynamic.endian;
    let mut needs = Needs::default();
    let mut records = 0;
    let mut next_library = dynamic.table(elf::DT_VERNEED)?;
    while let Some(library_offset) = next_library {
        let library: &Verneed<Endianness> = dynamic.record(library_offset)?;
        let mut next_version = Some(library_offset + u64::from(library.vn_aux.get(endian)));
        while let Some(version_offset) = next_version {
            records += 1;
            within_table_limit(records)?;
            let version: &Vernaux<Endianness> = dynamic.record(version_offset)?;
            if !version.vna_flags.get(endian).contains(elf::VER_FLG_WEAK) {
                needs
                    .position_of_index
                    .insert(version.vna_other(endian).index().0, needs.all.len());
                needs.all.push(VersionNeed {
                    library: dynamic.name(library.vn_file.get(endian), LONGEST_LIBRARY_NAME)?,
                    version: dynamic.name(version.vna_name.get(endian), LONGEST_VERSION_NAME)?,
                    symbols: Vec::new(),
                });
            }
            next_version = follow(version_offset, version.vna_next.get(endian));
        }
        next_library = follow(library_offset, library.vn_next.get(endian));
    }
    Ok(needs)
}

/// Reads the names of the symbol versions that a file defines.
pub fn definitions(dynamic: &Dynamic) -> Parsed<Vec<String>> {
    let endian = dynamic.endian;
    let mut definitions = Vec::new();
    let mut records = 0;
    let mut next = dynamic.table(elf::DT_VERDEF)?;
    while let Some(offset) = next {
        records += 1;
        within_table_limit(records)?;
        let definition: &Verdef<Endianness> = dynamic.record(offset)?;
        // The base definition is the name of the file itself.
        if !definition.vd_flags.get(endian).contains(elf::VER_FLG_BASE) {
            let names: &Verdaux<Endianness> =
                dynamic.record(offset + u64::from(definition.vd_aux.get(endian)))?;
            definitions.push(dynamic.name(names.vda_name.get(endian), LONGEST_VERSION_NAME)?);
        }
        next = follow(offset, definition.vd_next.get(endian));
    }
    Ok(definitions)
}

/// Returns the offset of the next record. Each record gives the distance to the next, and the last gives zero.
fn follow(offset: u64, distance: u32) -> Option<u64> {
    (distance != 0).then(|| offset + u64::from(distance))
}
