//! The compressors that mksquashfs offers, for one block at a time.

use lzma_rust2::{LzmaReader, XzReader};

use super::layout::{
    COMPRESSOR_GZIP, COMPRESSOR_LZ4, COMPRESSOR_LZMA, COMPRESSOR_LZO, COMPRESSOR_XZ,
    COMPRESSOR_ZSTD,
};
use crate::common::bytes::read_fully;
use crate::common::error::{Result, bail};

const LZMA_MEMORY_KIB: u32 = 64 << 10;

/// The one compressor of a file system, with the state that is worth keeping from block to block.
pub enum Decompressor {
    Gzip(libdeflater::Decompressor),
    Lzma,
    Lzo,
    Xz,
    Lz4,
    Zstd(zstd::bulk::Decompressor<'static>),
}

impl Decompressor {
    pub fn with_id(id: u16) -> Result<Self> {
        Ok(match id {
            COMPRESSOR_GZIP => Self::Gzip(libdeflater::Decompressor::new()),
            COMPRESSOR_LZMA => Self::Lzma,
            COMPRESSOR_LZO => Self::Lzo,
            COMPRESSOR_XZ => Self::Xz,
            COMPRESSOR_LZ4 => Self::Lz4,
            COMPRESSOR_ZSTD => Self::Zstd(zstd::bulk::Decompressor::new()?),
            _ => bail!("its SquashFS uses the unknown compressor {id}"),
        })
    }

    pub fn decompress(&mut self, stored: &[u8], most_bytes: usize) -> Result<Vec<u8>> {
        let mut plain = vec![0; most_bytes];
        let Some(length) = self.decompress_into(stored, &mut plain) else {
            bail!("a compressed block of its SquashFS is corrupt")
        };
        plain.truncate(length);
        Ok(plain)
    }

    /// Decompresses a block into `plain` and returns its length, or `None` if the block is corrupt.
    fn decompress_into(&mut self, stored: &[u8], plain: &mut [u8]) -> Option<usize> {
        match self {
            Self::Gzip(decoder) => decoder.zlib_decompress(stored, plain).ok(),
            Self::Lzma => {
                let mut reader = LzmaReader::new_mem_limit(stored, LZMA_MEMORY_KIB, None).ok()?;
                read_fully(&mut reader, plain).ok()
            }
            Self::Lzo => lzokay::decompress::decompress(stored, plain).ok(),
            Self::Xz => read_fully(&mut XzReader::new(stored, false), plain).ok(),
            Self::Lz4 => lz4_flex::block::decompress_into(stored, plain).ok(),
            Self::Zstd(decoder) => decoder.decompress_to_buffer(stored, plain).ok(),
        }
    }
}
