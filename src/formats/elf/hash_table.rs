//! The hash tables, which alone say how many dynamic symbols a file has.

use object::elf::{self, GnuHashHeader, HashHeader};
use object::{Endianness, U32};

use super::dynamic::Dynamic;
use super::error::{ElfError, Parsed};
use super::linkage::SymbolHash;
use crate::common::limits;

const WORD_BYTES: u64 = 4;

/// What a file's hash table says of its symbols.
#[derive(Default)]
pub struct HashTable {
    pub symbol_count: u64,
    /// The hashes of the symbols that the file offers. Only a GNU table with several buckets holds them.
    pub hashes: Option<Vec<SymbolHash>>,
}

/// Reads the GNU hash table, or else the SysV one. A file with neither counts no symbols.
pub fn read(dynamic: &Dynamic) -> Parsed<HashTable> {
    if let Some(offset) = dynamic.table(elf::DT_GNU_HASH)? {
        return read_gnu(dynamic, offset);
    }
    let Some(offset) = dynamic.table(elf::DT_HASH)? else {
        return Ok(HashTable::default());
    };
    let header: &HashHeader<Endianness> = dynamic.record(offset)?;
    Ok(HashTable {
        symbol_count: within_symbol_limit(header.chain_count.get(dynamic.endian).into())?,
        hashes: None,
    })
}

/// Reads a GNU hash table: a header, a Bloom filter, the buckets, and then one entry for each symbol from
/// `symbol_base` on.
fn read_gnu(dynamic: &Dynamic, offset: u64) -> Parsed<HashTable> {
    let endian = dynamic.endian;
    let header: &GnuHashHeader<Endianness> = dynamic.record(offset)?;
    let base = u64::from(header.symbol_base.get(endian));
    let bucket_count = within_symbol_limit(header.bucket_count.get(endian).into())?;
    let bloom_word_bytes = if dynamic.segments.is_64_bit { 8 } else { 4 };
    let bloom_bytes = u64::from(header.bloom_count.get(endian)) * bloom_word_bytes;
    let buckets_offset = offset + size_of_val(header) as u64 + bloom_bytes;
    let chains_offset = buckets_offset + bucket_count * WORD_BYTES;

    let buckets: &[U32<Endianness>] = dynamic.records(buckets_offset, bucket_count)?;
    let last_chain = buckets
        .iter()
        .map(|start| u64::from(start.get(endian)))
        .max();
    let mut count = base;
    if let Some(start) = last_chain.filter(|&start| start > 0 && start >= base) {
        count = start;
        // The lowest bit marks the end of a chain.
        loop {
            let entry: &U32<Endianness> =
                dynamic.record(chains_offset + (count - base) * WORD_BYTES)?;
            count = within_symbol_limit(count + 1)?;
            if entry.get(endian) & 1 == 1 {
                break;
            }
        }
    }
    let chains: &[U32<Endianness>] = dynamic.records(chains_offset, count - base)?;
    let mut table = HashTable {
        symbol_count: within_symbol_limit(count)?,
        hashes: None,
    };
    if bucket_count > 1 {
        table.hashes = Some(whole_hashes(buckets, chains, base, endian)?);
    }
    Ok(table)
}

/// Recovers each symbol's whole hash. A chain's entry lacks the hash's lowest bit, which alone tells `solve_v2` from
/// `solve_v3`. The bucket's index gives that bit back, since it is the remainder of the whole hash.
fn whole_hashes(
    buckets: &[U32<Endianness>],
    chains: &[U32<Endianness>],
    base: u64,
    endian: Endianness,
) -> Parsed<Vec<SymbolHash>> {
    let mut hashes = Vec::with_capacity(chains.len());
    for (bucket, start) in buckets.iter().enumerate() {
        let start = u64::from(start.get(endian));
        if start == 0 || start < base {
            continue;
        }
        for entry in chains.iter().skip((start - base) as usize) {
            let even = entry.get(endian) & !1;
            let is_even = even as usize % buckets.len() == bucket;
            hashes.push(SymbolHash(if is_even { even } else { even + 1 }));
            if entry.get(endian) & 1 == 1 {
                break;
            }
        }
        if hashes.len() > chains.len() {
            return Err(ElfError::Corrupt("the chains of its hash table overlap"));
        }
    }
    Ok(hashes)
}

pub fn within_symbol_limit(count: u64) -> Parsed<u64> {
    if count > limits::ELF_SYMBOLS {
        return Err(ElfError::Corrupt(
            "its symbols exceed the limit of 4 million",
        ));
    }
    Ok(count)
}
