//! Takes out of the data area every byte that belongs to no file of the final tree. It could be a deleted secret.
//!
//! Only fragment blocks that lost some of their files are compressed again. Everything else moves up to close the gaps.

use std::collections::VecDeque;

use super::codec::compressor_id;
use super::destination::Destination;
use super::location::{DATA_START, DataLayout, FragmentPart, Location, Locations, Run, RunBuilder};
use super::pool::{Packed, Pool};
use crate::common::error::{Result, bail};
use crate::common::limits::MIB;
use crate::common::workers::Pending;
use crate::formats::squashfs::decompress::Decompressor;
use crate::formats::squashfs::layout::{BLOCK_BYTES, DATA_UNCOMPRESSED};

const MOVED_AT_ONCE: u64 = MIB;

/// Removes the data that no location refers to, updates the locations, and truncates the file.
pub fn sweep(
    destination: &Destination,
    pool: &mut Pool,
    data: &mut DataLayout,
    locations: &mut Locations,
) -> Result<()> {
    forget_unused_runs(data, locations);
    keep_used_parts_of_fragments(destination, pool, data, locations)?;
    close_gaps(destination, data)?;
    destination.truncate(data.end)
}

/// Empties the runs that no file uses. They stay in the list, so that the others keep their indexes.
fn forget_unused_runs(data: &mut DataLayout, locations: &Locations) {
    let mut is_used = vec![false; data.runs.len()];
    for location in locations {
        if let Some(Location::Blocks(file)) = location {
            is_used[data.run_of_file[*file as usize] as usize] = true;
        }
    }
    for (run, is_used) in data.runs.iter_mut().zip(is_used) {
        if !is_used {
            *run = Run::default();
        }
    }
}

/// Rewrites each fragment block that lost some of its files, and drops those that lost all.
/// A rewritten block goes to the end, since it may be larger than it was.
fn keep_used_parts_of_fragments(
    destination: &Destination,
    pool: &mut Pool,
    data: &mut DataLayout,
    locations: &mut Locations,
) -> Result<()> {
    let used = used_parts(locations);
    let used_bytes: u64 = used.iter().map(|part| u64::from(part.length)).sum();
    if used_bytes
        == data
            .fragment_lengths
            .iter()
            .copied()
            .map(u64::from)
            .sum::<u64>()
    {
        return Ok(());
    }

    let mut decompressor = Decompressor::with_id(compressor_id(destination.compression))?;
    let mut old_fragments = std::mem::take(&mut data.fragments);
    let old_lengths = std::mem::take(&mut data.fragment_lengths);
    let mut compressing = VecDeque::new();
    // Where each of the used parts is afterwards.
    let mut moved = Vec::new();
    for parts in used.chunk_by(|one, next| one.index == next.index) {
        let old_index = parts[0].index as usize;
        let index = data.fragments.len();
        let mut offset = 0;
        for part in parts {
            moved.push(FragmentPart {
                index: index as u32,
                offset,
                length: part.length,
            });
            offset += part.length;
        }
        let fragment = std::mem::take(&mut old_fragments[old_index]);
        if offset < old_lengths[old_index] {
            let kept = read_parts(destination, &mut decompressor, &fragment, parts)?;
            compressing.push_back((index, pool.pack(&kept, None)));
        }
        data.fragments.push(fragment);
        data.fragment_lengths.push(offset);
        if compressing.len() > pool.queue_length
            && let Some((index, pending)) = compressing.pop_front()
        {
            replace_fragment(destination, data, index, pending)?;
        }
    }
    for (index, pending) in compressing {
        replace_fragment(destination, data, index, pending)?;
    }

    for location in locations {
        if let Some(Location::Fragment(part)) = location
            && let Ok(place) = used.binary_search(part)
        {
            *part = moved[place];
        }
    }
    Ok(())
}

/// Lists the parts of fragment blocks that are in use, in their stored order. Equal files give one part.
fn used_parts(locations: &Locations) -> Vec<FragmentPart> {
    let mut parts = Vec::new();
    for location in locations {
        if let Some(Location::Fragment(part)) = location {
            parts.push(*part);
        }
    }
    parts.sort_unstable();
    parts.dedup();
    parts
}

/// Reads these parts of a fragment block, and joins them.
fn read_parts(
    destination: &Destination,
    decompressor: &mut Decompressor,
    fragment: &Run,
    parts: &[FragmentPart],
) -> Result<Vec<u8>> {
    let mut block = destination.read(fragment.start, fragment.stored_length())?;
    if fragment.sizes[0] & DATA_UNCOMPRESSED == 0 {
        block = decompressor.decompress(&block, BLOCK_BYTES)?;
    }
    let mut kept = Vec::new();
    for part in parts {
        let start = part.offset as usize;
        let Some(bytes) = block.get(start..start + part.length as usize) else {
            bail!(
                "{}: it changed while it was written",
                destination.error_context
            )
        };
        kept.extend(bytes);
    }
    Ok(kept)
}

/// Writes a repacked fragment block at the end of the data area, and points its entry there.
fn replace_fragment(
    destination: &Destination,
    data: &mut DataLayout,
    index: usize,
    pending: Pending<Packed>,
) -> Result<()> {
    let packed = pending.wait()?;
    destination.write(data.end, &packed.bytes)?;
    data.end += packed.bytes.len() as u64;
    let mut run = RunBuilder::default();
    run.add_block(&packed);
    data.fragments[index] = run.finish(data.end);
    Ok(())
}

/// Moves the runs up so that no gap remains.
/// Each run moves toward the start, so none is written over before it is read.
fn close_gaps(destination: &Destination, data: &mut DataLayout) -> Result<()> {
    let mut runs: Vec<&mut Run> = data.runs.iter_mut().chain(&mut data.fragments).collect();
    runs.sort_by_key(|run| run.start);
    let mut end = DATA_START;
    for run in runs {
        let length = run.stored_length();
        if run.start != end {
            for done in (0..length).step_by(MOVED_AT_ONCE as usize) {
                let bytes = destination.read(run.start + done, MOVED_AT_ONCE.min(length - done))?;
                destination.write(end + done, &bytes)?;
            }
            run.start = end;
        }
        end += length;
    }
    data.end = end;
    Ok(())
}
