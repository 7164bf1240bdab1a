//! The blocks of an earlier SIF that this very compressor made, and that can stand in for compressing again.

use std::collections::HashMap;

use libdeflater::crc32;

use super::codec::{Compressor, compressor_id, compressor_name};
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::limits::MIB;
use crate::formats::block_index::{self, Header, IndexEntry, LayerMark};
use crate::formats::sif::{self, SifObject};
use crate::formats::squashfs::decompress::Decompressor;
use crate::formats::squashfs::layout::BLOCK_BYTES;
use crate::model::output::SifCompression;

/// The most bytes of an index that are read. It is the index of a SIF with 400 GB of content.
const LARGEST_INDEX: u64 = 64 * MIB;
const SAMPLED_BLOCKS: usize = 8;

/// An earlier file system and its index. Neither is trusted.
pub struct OldBlocks {
    file_system: Blob,
    by_plain_crc: HashMap<u32, IndexEntry>,
    /// The marks of the layers that it was made from.
    pub layer_marks: Vec<LayerMark>,
}

impl OldBlocks {
    /// Reads the block index of a SIF. Fails, with the reason, if none of the SIF's blocks can be used.
    pub fn open(file: &Blob, compression: SifCompression) -> Result<Self> {
        if !sif::is_sif(&file.head(size_of::<sif::Header>())?) {
            bail!("it is not a SIF");
        }
        let objects = sif::objects(file)?;
        let root = objects
            .iter()
            .find(|object| SifObject::is_root_file_system(object));
        let index = objects
            .iter()
            .find(|object| object.name == block_index::OBJECT_NAME);
        let (Some(root), Some(index)) = (root, index) else {
            bail!("it has no index of its blocks, which only a SIF from sifready has")
        };
        let bytes = index.data.head(LARGEST_INDEX as usize)?;
        let header: Header = block_index::header(&compressor_name(compression));
        let Some(body) = bytes.strip_prefix(&header) else {
            bail!("it was made with another --compression or another version of sifready")
        };
        let Some((marks, entries)) = block_index::split_body(body) else {
            bail!("its index of blocks is damaged")
        };
        let mut old = Self {
            file_system: root.data.clone(),
            by_plain_crc: HashMap::new(),
            layer_marks: marks.to_vec(),
        };
        old.ensure_same_compressor(entries, compression)?;
        for entry in entries {
            old.by_plain_crc.insert(entry.plain_crc.get(), *entry);
        }
        Ok(old)
    }

    /// Compresses a few blocks again, and fails if the bytes differ.
    /// One version of sifready can be built with different versions of a library.
    fn ensure_same_compressor(
        &self,
        entries: &[IndexEntry],
        compression: SifCompression,
    ) -> Result<()> {
        let mut compressor = Compressor::new(compression)?;
        let mut decompressor = Decompressor::with_id(compressor_id(compression))?;
        for entry in entries
            .iter()
            .step_by(entries.len().div_ceil(SAMPLED_BLOCKS).max(1))
        {
            if let Some(stored) = self.undamaged_bytes(entry)
                && let Ok(plain) = decompressor.decompress(&stored, BLOCK_BYTES)
                && compressor.compress(&plain) != Some(stored)
            {
                bail!("it was made by a build of sifready that compresses differently");
            }
        }
        Ok(())
    }

    /// Returns the stored bytes of a block that decompresses to exactly `plain`, if there is one.
    pub fn find(
        &self,
        plain: &[u8],
        plain_crc: u32,
        decompressor: &mut Decompressor,
    ) -> Option<Vec<u8>> {
        let stored = self.undamaged_bytes(self.by_plain_crc.get(&plain_crc)?)?;
        let content = decompressor.decompress(&stored, BLOCK_BYTES).ok()?;
        if content == plain { Some(stored) } else { None }
    }

    /// Whether the index has a block with these checksums.
    pub fn lists(&self, plain_crc: u32, stored_crc: u32) -> bool {
        let entry = self.by_plain_crc.get(&plain_crc);
        entry.is_some_and(|entry| entry.stored_crc == stored_crc)
    }

    /// Reads a block's stored bytes. Returns `None` if they cannot be read or do not match their checksum.
    fn undamaged_bytes(&self, entry: &IndexEntry) -> Option<Vec<u8>> {
        let length = entry.length.get() as usize;
        if length > BLOCK_BYTES {
            return None;
        }
        let stored = self.file_system.bytes_at(entry.start.get(), length).ok()?;
        if entry.stored_crc == crc32(&stored) {
            Some(stored)
        } else {
            None
        }
    }
}
