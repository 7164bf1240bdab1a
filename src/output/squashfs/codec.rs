//! Compresses one block.

use libdeflater::CompressionLvl;

use crate::error::Result;
use crate::options::SifCompression;

/// The lowest level that stays within 1% of the size that mksquashfs gets from zlib 9, at twelve times its speed.
const DEFLATE_LEVEL: i32 = 5;
const ZSTD_LEVEL: i32 = 3;

pub enum Compressor {
    Gzip(libdeflater::Compressor),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    pub fn new(compression: SifCompression) -> Result<Self> {
        Ok(match compression {
            SifCompression::Gzip => {
                Self::Gzip(libdeflater::Compressor::new(CompressionLvl::new(DEFLATE_LEVEL).unwrap_or_default()))
            }
            SifCompression::Zstd => Self::Zstd(zstd::bulk::Compressor::new(ZSTD_LEVEL)?),
        })
    }

    /// Nothing where the block would not shrink, and so is stored as it is.
    pub fn compress(&mut self, plain: &[u8]) -> Option<Vec<u8>> {
        let mut packed = vec![0; plain.len().checked_sub(1)?];
        let length = match self {
            Self::Gzip(compressor) => compressor.zlib_compress(plain, &mut packed).ok()?,
            Self::Zstd(compressor) => compressor.compress_to_buffer(plain, &mut packed[..]).ok()?,
        };
        packed.truncate(length);
        Some(packed)
    }
}
