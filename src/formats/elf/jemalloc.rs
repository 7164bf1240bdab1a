//! Finds out which page size an arm64 file's jemalloc was built for.
//!
//! jemalloc asks `sysconf` for the page size as it starts, and gives up if that is above a constant. No symbol or
//! string holds the constant, so it is read from the instruction that compares the two.

use std::collections::BTreeSet;

use memchr::memmem;

use super::seam::Seam;

const MESSAGE: &[u8] = b"<jemalloc>: Unsupported system page size";
/// `mov w0, #30`, which passes `_SC_PAGESIZE`.
const ASKS_FOR_PAGE_SIZE: [u8; 4] = 0x5280_03c0_u32.to_le_bytes();
/// How many bytes of code after that instruction may hold the comparison.
const CODE_BYTES: usize = 96;
const E_MACHINE: std::ops::Range<usize> = 18..20;

/// Looks for the message and the comparison as a file streams past.
#[derive(Default)]
pub struct JemallocScanner {
    is_arm64: bool,
    has_message: bool,
    limits: BTreeSet<u32>,
    seam: Seam,
}

impl JemallocScanner {
    /// Scans the block at this position, and its boundary with the previous block. Other machines' files are skipped.
    pub fn feed(&mut self, position: u64, block: &[u8]) {
        if position == 0 {
            self.is_arm64 = block.get(E_MACHINE) == Some(&object::elf::EM_AARCH64.0.to_le_bytes());
        }
        if !self.is_arm64 {
            return;
        }
        let seam = self.seam.before(block, CODE_BYTES);
        self.search(&seam);
        self.search(block);
    }

    fn search(&mut self, bytes: &[u8]) {
        self.has_message |= memmem::find(bytes, MESSAGE).is_some();
        for start in memmem::find_iter(bytes, &ASKS_FOR_PAGE_SIZE).filter(|start| start % 4 == 0) {
            let end = bytes.len().min(start + CODE_BYTES);
            self.limits.extend(limit_in(&bytes[start..end]));
        }
    }

    /// The largest page that its jemalloc accepts. `None` without jemalloc, and where the code is not recognised.
    pub fn largest_page(&self) -> Option<u32> {
        self.limits.last().copied().filter(|_| self.has_message)
    }
}

/// Reads the limit from code that calls a function, tests its result for -1, and branches if it is above a constant.
fn limit_in(code: &[u8]) -> Option<u32> {
    let is_call = |word: &u32| word >> 26 == 0b10_0101;
    // `cmn Xn, #1`
    let tests_for_failure = |word: &u32| word & 0xffff_fc1f == 0xb100_041f;
    // `cmp Xn, #N, lsl #12`
    let compares_with_pages = |word: &u32| word & 0xffc0_001f == 0xf140_001f;
    // `b.hi` or `b.ls`
    let branches_on_above = |word: &u32| word & 0xff00_001e == 0x5400_0008;

    let mut words = code
        .as_chunks()
        .0
        .iter()
        .map(|bytes| u32::from_le_bytes(*bytes));
    words.find(is_call)?;
    let mut words = words.take_while(|word| !is_call(word));
    words.find(tests_for_failure)?;
    let comparison = words.find(compares_with_pages)?;
    words.find(branches_on_above)?;
    let limit = (comparison >> 10 & 0xfff) << 12;
    limit.is_power_of_two().then_some(limit)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The start-up check of a jemalloc that was built for pages of this size, and its message.
    pub fn check_for(page: u32) -> Vec<u8> {
        let comparison = 0xf140_001f | page >> 12 << 10;
        let code = [
            0x5280_03c0,
            0x9400_0010,
            0xb100_041f,
            0x5400_0100,
            comparison,
            0x5400_0108,
        ];
        [code.map(u32::to_le_bytes).as_flattened(), MESSAGE].concat()
    }

    #[test]
    fn the_limit_is_found_across_any_boundary() {
        let mut file = vec![0; 256];
        file[18] = 183;
        file.extend(check_for(16 << 10));
        let scanned = |file: &[u8], boundary: usize| {
            let mut scanner = JemallocScanner::default();
            scanner.feed(0, &file[..boundary]);
            scanner.feed(boundary as u64, &file[boundary..]);
            scanner.largest_page()
        };
        for boundary in (128..file.len()).step_by(4) {
            assert_eq!(scanned(&file, boundary), Some(16 << 10));
        }
        assert_eq!(scanned(&file[..file.len() - 1], 128), None);
        file[18] = 62;
        assert_eq!(scanned(&file, 128), None);
    }
}
