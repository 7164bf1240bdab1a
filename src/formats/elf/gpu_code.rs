//! Finds the GPU targets embedded in a streaming ELF file: HIP offload bundles and NVIDIA fatbins.
//!
//! Section names come last in a file, so bundles are found by their magic. HIP bundles start on a page; the same
//! bytes elsewhere are stray constants. Fatbins are only 8-aligned and count only if their entries add up.

use std::collections::BTreeSet;

use memchr::memmem;

use crate::common::blob::{little_endian, read_fully};

const PAGE: usize = 4096;
const PLAIN_BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
const FATBIN: &[u8] = b"\x50\xed\x55\xba\x01\x00\x10\x00";
const BUNDLE_HEADER_BYTES: usize = 16 << 10;
/// Enough for one whole zstd block, which is the least that decodes.
const COMPRESSED_START_BYTES: u64 = 192 << 10;
const FATBIN_ENTRY_BYTES: usize = 32;
const MOST_TARGETS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuCode {
    /// Such as `gfx90a:xnack+`, `sm_80`, or `compute_90` for PTX.
    pub targets: BTreeSet<String>,
    /// There is GPU code whose targets could not be read.
    pub is_incomplete: bool,
}

#[derive(Default)]
pub struct Scanner {
    found: GpuCode,
    position: u64,
    /// The start of a bundle, and how many bytes of it are wanted.
    bundle: Option<(Vec<u8>, usize)>,
    fatbin: Option<Fatbin>,
    /// The end of the block before, for headers that straddle two.
    carried: Vec<u8>,
}

struct Fatbin {
    next: u64,
    /// Unknown until the container's own header is read.
    end: Option<u64>,
    targets: BTreeSet<String>,
}

impl Scanner {
    /// Every block but the last must be a whole number of pages.
    pub fn feed(&mut self, block: &[u8]) {
        block.chunks(PAGE).for_each(|page| self.feed_page(page));
        self.follow_fatbins(block);
        self.carried = block[block.len().saturating_sub(FATBIN_ENTRY_BYTES)..].to_vec();
        self.position += block.len() as u64;
    }

    pub fn finish(mut self) -> GpuCode {
        self.close_bundle();
        self.found
    }

    fn feed_page(&mut self, page: &[u8]) {
        let wanted = match compressed_header(page) {
            Some((_, total)) => Some(total.min(COMPRESSED_START_BYTES) as usize),
            None => page
                .starts_with(PLAIN_BUNDLE)
                .then_some(BUNDLE_HEADER_BYTES),
        };
        if let Some(wanted) = wanted {
            self.close_bundle();
            self.bundle = Some((Vec::new(), wanted));
        }
        if let Some((bytes, wanted)) = &mut self.bundle {
            bytes.extend_from_slice(&page[..page.len().min(*wanted - bytes.len())]);
            if bytes.len() == *wanted {
                self.close_bundle();
            }
        }
    }

    fn close_bundle(&mut self) {
        let Some((bytes, _)) = self.bundle.take() else {
            return;
        };
        let is_compressed = bytes.starts_with(COMPRESSED_BUNDLE);
        match if is_compressed {
            decompress_start(&bytes).as_deref().and_then(bundle_targets)
        } else {
            bundle_targets(&bytes)
        } {
            Some(targets) => self.record(targets),
            None => self.found.is_incomplete |= is_compressed,
        }
    }

    fn record(&mut self, targets: BTreeSet<String>) {
        if self.found.targets.len() < MOST_TARGETS {
            self.found.targets.extend(targets);
        } else {
            self.found.is_incomplete = true;
        }
    }

    fn follow_fatbins(&mut self, block: &[u8]) {
        let (start, end) = (self.position, self.position + block.len() as u64);
        let mut search_from = 0;
        loop {
            let Some(mut fatbin) = self.fatbin.take() else {
                let mut matches =
                    memmem::find_iter(&block[search_from..], FATBIN).map(|at| at + search_from);
                let Some(at) = matches.find(|at| at % 8 == 0) else {
                    return;
                };
                self.fatbin = Some(Fatbin {
                    next: start + at as u64,
                    end: None,
                    targets: BTreeSet::new(),
                });
                search_from = at + FATBIN.len();
                continue;
            };
            if fatbin.next.saturating_add(FATBIN_ENTRY_BYTES as u64) > end {
                self.fatbin = Some(fatbin);
                return;
            }
            let carried = &self.carried[self
                .carried
                .len()
                .saturating_sub(start.saturating_sub(fatbin.next) as usize)..];
            let at = fatbin.next.saturating_sub(start) as usize;
            let header: Vec<u8> = carried
                .iter()
                .chain(&block[at..])
                .take(FATBIN_ENTRY_BYTES)
                .copied()
                .collect();
            match fatbin.step(&header) {
                Some(()) if Some(fatbin.next) == fatbin.end => {
                    search_from = search_from
                        .max(fatbin.next.saturating_sub(start).min(block.len() as u64) as usize);
                    self.record(fatbin.targets);
                }
                Some(()) => self.fatbin = Some(fatbin),
                None => {}
            }
        }
    }
}

impl Fatbin {
    /// Reads the container's header or one entry. Nothing where it is not a fatbin after all.
    fn step(&mut self, header: &[u8]) -> Option<()> {
        let field = |offset, width| little_endian(header, offset, width);
        let Some(end) = self.end else {
            self.next += 16;
            self.end = Some(self.next.checked_add(field(8, 8)?)?);
            return Some(());
        };
        let (header_size, architecture) = (field(4, 4)?, field(28, 4)?);
        if field(2, 2)? != 0x0101 || !(48..=1 << 16).contains(&header_size) || architecture > 999 {
            return None;
        }
        match field(0, 2)? {
            1 => self.targets.insert(format!("compute_{architecture}")),
            2 => self.targets.insert(format!("sm_{architecture}")),
            _ => false,
        };
        self.next = self
            .next
            .checked_add(header_size)?
            .checked_add(field(8, 8)?)
            .filter(|&next| next <= end)?;
        Some(())
    }
}

/// The size of the header and of the whole bundle. Version 1 does not state the latter.
fn compressed_header(bytes: &[u8]) -> Option<(usize, u64)> {
    if !bytes.starts_with(COMPRESSED_BUNDLE) || little_endian(bytes, 6, 2)? > 1 {
        return None;
    }
    let (header, total) = match little_endian(bytes, 4, 2)? {
        1 => (20, u64::MAX),
        2 => (24, little_endian(bytes, 8, 4)?),
        3 => (32, little_endian(bytes, 8, 8)?),
        // A later version: reported as unknown, since decoding it as this one fails.
        4..=15 => (32, u64::MAX),
        _ => return None,
    };
    (total > header as u64).then_some((header, total))
}

/// Bundles expand to gigabytes, and only the list at their start is wanted.
fn decompress_start(bundle: &[u8]) -> Option<Vec<u8>> {
    let payload = bundle.get(compressed_header(bundle)?.0..)?;
    let mut plain = vec![0; BUNDLE_HEADER_BYTES];
    let length = if little_endian(bundle, 6, 2)? == 0 {
        read_fully(&mut flate2::bufread::ZlibDecoder::new(payload), &mut plain)
    } else {
        let mut decoder = zstd::Decoder::with_buffer(payload).ok()?.single_frame();
        decoder.window_log_max(31).ok()?;
        read_fully(&mut decoder, &mut plain)
    };
    plain.truncate(length.ok()?);
    Some(plain)
}

fn bundle_targets(bundle: &[u8]) -> Option<BTreeSet<String>> {
    let mut rest = bundle.strip_prefix(PLAIN_BUNDLE)?;
    let count = little_endian(rest, 0, 8)?;
    rest = &rest[8..];
    let mut targets = BTreeSet::new();
    for _ in 0..count {
        let id;
        (id, rest) = rest
            .get(24..)?
            .split_at_checked(little_endian(rest, 16, 8)?.try_into().ok()?)?;
        let id = std::str::from_utf8(id).ok().filter(|id| id.len() < 256)?;
        // Splitting at the last hyphen would break `gfx9-4-generic`.
        let target = id
            .split_once("--")
            .map(|(_, target)| target)
            .or_else(|| id.find("gfx").map(|at| &id[at..]));
        if let Some(target) = target.filter(|target| !id.starts_with("host-") && !target.is_empty())
        {
            targets.insert(target.to_owned());
        }
    }
    Some(targets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::elf::{compressed_bundle, fatbin, hip_bundle};

    fn targets(padding: usize, code: &[u8]) -> Vec<String> {
        let mut scanner = Scanner::default();
        [&vec![0; padding], code, &[0; 100]]
            .concat()
            .chunks(2 * PAGE)
            .for_each(|block| scanner.feed(block));
        scanner.finish().targets.into_iter().collect()
    }

    #[test]
    fn finds_bundles_only_on_a_page() {
        let plain = hip_bundle(&["gfx9-4-generic", "gfx90a:xnack+"]);
        for bundle in [
            compressed_bundle(1, &plain),
            compressed_bundle(2, &plain),
            compressed_bundle(3, &plain),
            plain,
        ] {
            assert_eq!(targets(PAGE, &bundle), ["gfx9-4-generic", "gfx90a:xnack+"]);
            assert!(targets(PAGE + 8, &bundle).is_empty());
        }
    }

    #[test]
    fn follows_fatbins_across_blocks() {
        let code = [fatbin(&[(2, 80), (1, 90)]), fatbin(&[(2, 70)])].concat();
        for padding in (2 * PAGE - 400..2 * PAGE + 8).step_by(8) {
            assert_eq!(
                targets(padding, &code),
                ["compute_90", "sm_70", "sm_80"],
                "at {padding}"
            );
        }
        assert!(targets(8, &[FATBIN, &[7; 200]].concat()).is_empty());
    }

    #[test]
    fn a_bundle_that_does_not_decode_is_unknown() {
        let mut scanner = Scanner::default();
        scanner.feed(&compressed_bundle(3, b"not a bundle"));
        assert!(scanner.finish().is_incomplete);
    }
}
