//! Compresses one block.

use libdeflater::CompressionLvl;

use crate::common::error::Result;
use crate::formats::squashfs::layout::{COMPRESSOR_GZIP, COMPRESSOR_ZSTD};
use crate::model::output::SifCompression;

/// The lowest level that stays within 1% of the size that mksquashfs gets from zlib 9.
const DEFLATE_LEVEL: i32 = 5;
const ZSTD_LEVEL: i32 = 3;
const PROBE_LEVEL: i32 = 1;
const SAMPLED_BYTES: usize = 1024;
/// A sample of noise takes 251 different values on average.
const FEWEST_VALUES_IN_NOISE: usize = 240;

/// Returns the id by which a superblock names the compressor.
pub fn compressor_id(compression: SifCompression) -> u16 {
    match compression {
        SifCompression::Gzip => COMPRESSOR_GZIP,
        SifCompression::Zstd => COMPRESSOR_ZSTD,
    }
}

/// Names the library and level, which decide a block's bytes.
pub fn compressor_name(compression: SifCompression) -> String {
    match compression {
        SifCompression::Gzip => format!("libdeflate level {DEFLATE_LEVEL}"),
        SifCompression::Zstd => format!("zstd level {ZSTD_LEVEL}"),
    }
}

/// The state that one thread keeps from block to block.
pub enum Compressor {
    Gzip {
        deflate: libdeflater::Compressor,
        /// Finds out quickly whether a block can shrink at all.
        probe: zstd::bulk::Compressor<'static>,
    },
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    pub fn new(compression: SifCompression) -> Result<Self> {
        match compression {
            SifCompression::Gzip => {
                let level = CompressionLvl::new(DEFLATE_LEVEL).unwrap_or_default();
                Ok(Self::Gzip {
                    deflate: libdeflater::Compressor::new(level),
                    probe: zstd::bulk::Compressor::new(PROBE_LEVEL)?,
                })
            }
            SifCompression::Zstd => Ok(Self::Zstd(zstd::bulk::Compressor::new(ZSTD_LEVEL)?)),
        }
    }

    /// Compresses a block. Returns `None` if it would not shrink, and so is to be stored as it is.
    pub fn compress(&mut self, plain: &[u8]) -> Option<Vec<u8>> {
        // The buffer is one byte too short, so that compression fails unless it gains something.
        let mut packed = vec![0; plain.len().checked_sub(1)?];
        let length = match self {
            Self::Gzip { deflate, probe } => {
                // Deflate is at its slowest on data that is compressed already, where zstd gives up at once.
                if may_be_noise(plain) {
                    probe.compress_to_buffer(plain, &mut packed[..]).ok()?;
                }
                deflate.zlib_compress(plain, &mut packed).ok()?
            }
            Self::Zstd(compressor) => compressor.compress_to_buffer(plain, &mut packed[..]).ok()?,
        };
        packed.truncate(length);
        Some(packed)
    }
}

/// Whether a sample of bytes from all over the block takes nearly every value.
fn may_be_noise(block: &[u8]) -> bool {
    let odd_step = (block.len() / SAMPLED_BYTES) | 1;
    let mut seen = [false; 256];
    for &byte in block.iter().step_by(odd_step) {
        seen[usize::from(byte)] = true;
    }
    seen.iter().filter(|&&is_seen| is_seen).count() >= FEWEST_VALUES_IN_NOISE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::images::noise;

    #[test]
    fn only_real_noise_is_stored_as_it_is() {
        let packed_size = |block: &[u8]| {
            Compressor::new(SifCompression::Gzip)
                .unwrap()
                .compress(block)
                .map(|packed| packed.len())
        };
        assert!(may_be_noise(&noise(1, 1 << 17)) && !may_be_noise(&b"import jax\n".repeat(10_000)));
        assert_eq!(packed_size(&noise(1, 1 << 17)), None);
        let repeated = noise(1, 1 << 14).repeat(8);
        assert!(may_be_noise(&repeated) && packed_size(&repeated).unwrap() < 1 << 15);
        let partly_empty = [noise(1, 120 << 10), vec![0; 8 << 10]].concat();
        assert!(may_be_noise(&partly_empty) && packed_size(&partly_empty).unwrap() < 122 << 10);
    }
}
