//! Finds the GPU targets embedded in a streaming ELF file.
//!
//! Section names come last in a file, so GPU code is found by its magic.

use std::collections::BTreeSet;

use super::fatbin::FatbinScanner;
use super::offload_bundle::{BundleScanner, PAGE};

/// The GPUs that one file has code for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuCode {
    /// Such as `gfx90a:xnack+`, `sm_80`, or `compute_90` for PTX.
    pub targets: BTreeSet<String>,
    /// There is GPU code whose targets could not be read.
    pub is_incomplete: bool,
    /// The major and minor version of its newest PTX.
    pub ptx_version: Option<(u16, u16)>,
}

/// Looks for both vendors' code in one pass.
#[derive(Default)]
pub struct Scanner {
    bundles: BundleScanner,
    fatbins: FatbinScanner,
}

impl Scanner {
    /// Scans the next block of the file. Every block but the last must be a whole number of pages.
    pub fn feed(&mut self, block: &[u8]) {
        for page in block.chunks(PAGE) {
            self.bundles.feed(page);
        }
        self.fatbins.feed(block);
    }

    pub fn finish(mut self) -> GpuCode {
        self.bundles.close();
        let mut targets = self.bundles.targets;
        targets.extend(self.fatbins.targets);
        GpuCode {
            targets,
            is_incomplete: self.bundles.is_incomplete,
            ptx_version: self.fatbins.ptx_version,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::elf::fatbin::MAGIC as FATBIN;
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
