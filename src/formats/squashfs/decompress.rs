//! The compressors that mksquashfs offers, for one block at a time.

use std::io::Read;

use crate::common::blob::read_fully;
use crate::common::error::{Error, Result, bail};

pub enum Codec {
    Gzip(libdeflater::Decompressor),
    Lzma,
    Lzo,
    Xz,
    Lz4,
    Zstd(zstd::bulk::Decompressor<'static>),
}

impl Codec {
    pub fn with_id(id: u64) -> Result<Self> {
        Ok(match id {
            1 => Self::Gzip(libdeflater::Decompressor::new()),
            2 => Self::Lzma,
            3 => Self::Lzo,
            4 => Self::Xz,
            5 => Self::Lz4,
            6 => Self::Zstd(zstd::bulk::Decompressor::new()?),
            _ => bail!("its SquashFS uses the unknown compressor {id}"),
        })
    }

    pub fn decompress(&mut self, stored: &[u8], most: usize) -> Result<Vec<u8>> {
        const LZMA_MEMORY_KIB: u32 = 64 << 10;
        let mut plain = vec![0; most];
        let mut stream = |reader: &mut dyn Read| read_fully(reader, &mut plain).ok();
        let length = match self {
            Self::Lzma => lzma_rust2::LzmaReader::new_mem_limit(stored, LZMA_MEMORY_KIB, None)
                .ok()
                .and_then(|mut reader| stream(&mut reader)),
            Self::Xz => stream(&mut lzma_rust2::XzReader::new(stored, false)),
            Self::Gzip(decoder) => decoder.zlib_decompress(stored, &mut plain).ok(),
            Self::Lzo => lzokay::decompress::decompress(stored, &mut plain).ok(),
            Self::Lz4 => lz4_flex::block::decompress_into(stored, &mut plain).ok(),
            Self::Zstd(decoder) => decoder.decompress_to_buffer(stored, &mut plain[..]).ok(),
        };
        plain.truncate(
            length.ok_or_else(|| Error::new("a compressed block of its SquashFS is corrupt"))?,
        );
        Ok(plain)
    }
}
