//! The layers of an archive, in a compression that the target reads.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::sync::Arc;

use libdeflater::{CompressionLvl, Compressor};

use crate::common::blob::Blob;
use crate::common::bytes::read_fully;
use crate::common::error::{Result, ResultExt};
use crate::common::parallel::in_parallel;
use crate::common::progress::ProgressReader;
use crate::common::resources::Resources;
use crate::formats::compression::Compression;
use crate::formats::oci::digest::{Hasher, Hashing, digest_of_stream};
use crate::formats::tar;
use crate::image::Image;
use crate::image::rootfs::tree::Kind;
use crate::input::layer::{Storage, Verified};

/// Each piece becomes a gzip member of its own, so that all cores can share one layer.
const GZIP_PIECE_BYTES: usize = 2 << 20;
/// How many pieces are read before the threads compress them.
const PIECES_AT_ONCE: usize = 16;
const READ_BUFFER_BYTES: usize = 128 << 10;

/// A layer's bytes as they go into the archive, with what its manifest and config must say about them.
pub struct LayerBlob {
    pub blob: Blob,
    pub verified: Verified,
}

impl LayerBlob {
    pub fn uncompressed(blob: Blob) -> Result<Self> {
        let digest = digest_of_stream(blob.reader(), None)?;
        let verified = Verified {
            diff_id: digest.clone(),
            digest,
            compression: Compression::None,
        };
        Ok(Self { blob, verified })
    }

    /// Whether the target runtime can read this layer's compression.
    fn is_readable(&self, keeps_zstd: bool) -> bool {
        match self.verified.compression {
            Compression::None | Compression::Gzip => true,
            Compression::Zstd => keeps_zstd,
            Compression::Xz | Compression::Bzip2 => false,
        }
    }
}

/// Returns the image's layers.
/// A layer is rewritten as gzip if it holds an erased file or the target cannot read its compression.
pub fn readable_layers(
    image: &Image,
    keeps_zstd: bool,
    resources: &Resources,
) -> Result<Vec<LayerBlob>> {
    let mut layers = input_layers(image);
    let erased = erased_entries(image);
    if erased.is_empty() && layers.iter().all(|layer| layer.is_readable(keeps_zstd)) {
        return Ok(layers);
    }
    // One file for all, since an image may have more layers than a process has descriptors.
    let scratch = Arc::new(resources.scratch_file()?);
    let tmpdir = resources.tmpdir.display();
    for (index, layer) in (0..).zip(&mut layers) {
        if let Some(entries) = erased.get(&index) {
            *layer = with_blanks(layer, entries, &scratch, resources)
                .with_context(|| format!("cannot rewrite a layer in {tmpdir} (see --tmpdir)"))?;
        } else if !layer.is_readable(keeps_zstd) {
            *layer = recompress_as_gzip(layer, &scratch, resources)
                .with_context(|| format!("cannot recompress a layer in {tmpdir} (see --tmpdir)"))?;
        }
    }
    Ok(layers)
}

/// Returns the numbers of the entries that hold erased files, by their layer.
fn erased_entries(image: &Image) -> BTreeMap<u32, Vec<u32>> {
    let mut entries: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for &id in &image.rootfs.erased {
        if let Kind::File { content, .. } = &image.rootfs[id].kind
            && let Some(position) = content.position()
        {
            entries
                .entry(position.layer)
                .or_default()
                .push(position.entry);
        }
    }
    entries
}

/// Appends to `scratch` a copy of the layer, with zeros in place of the content of these entries.
fn with_blanks(
    layer: &LayerBlob,
    entries: &[u32],
    scratch: &Arc<File>,
    resources: &Resources,
) -> Result<LayerBlob> {
    let mut plain = decoded(layer, resources)?;
    let file = resources.scratch_file()?;
    let mut copy = BufWriter::with_capacity(READ_BUFFER_BYTES, &file);
    tar::copy_blanked(&mut plain, entries, &mut copy)?;
    copy.flush()?;
    drop(copy);
    plain.hasher.finish()?;
    recompress_as_gzip(
        &LayerBlob::uncompressed(Blob::of_file(file)?)?,
        scratch,
        resources,
    )
}

/// Opens the layer's decompressed tar. Finishing the hasher shows that the input has not changed since it was checked.
fn decoded<'a>(
    layer: &LayerBlob,
    resources: &'a Resources,
) -> Result<Hashing<impl Read + use<'a>>> {
    let LayerBlob { blob, verified } = layer;
    resources.progress.begin_stage("recompressing", blob.size);
    let reported = ProgressReader {
        inner: blob.reader(),
        progress: &resources.progress,
    };
    let stored = BufReader::with_capacity(READ_BUFFER_BYTES, reported);
    Ok(Hashing {
        inner: verified.compression.decoder(stored, blob.size)?,
        hasher: Hasher::new(Some(&verified.diff_id)),
    })
}

/// Pairs each tar layer of the input with the digests that the scan verified.
fn input_layers(image: &Image) -> Vec<LayerBlob> {
    let mut verified = image.verified.iter();
    let mut layers = Vec::new();
    for layer in image.source.layers() {
        if let Storage::Tar(blob) = &layer.content
            && let Some(verified) = verified.next()
        {
            layers.push(LayerBlob {
                blob: blob.clone(),
                verified: verified.clone(),
            });
        }
    }
    layers
}

/// Recompresses a layer as gzip on several threads, and appends it to `scratch`.
fn recompress_as_gzip(
    layer: &LayerBlob,
    scratch: &Arc<File>,
    resources: &Resources,
) -> Result<LayerBlob> {
    let mut plain = decoded(layer, resources)?;
    let start = scratch.metadata()?.len();
    let mut gzip_hasher = Hasher::new(None);
    let mut buffer = vec![0; PIECES_AT_ONCE * GZIP_PIECE_BYTES];
    loop {
        let length = read_fully(&mut plain, &mut buffer)?;
        if length == 0 {
            break;
        }
        let pieces: Vec<&[u8]> = buffer[..length].chunks(GZIP_PIECE_BYTES).collect();
        for member in in_parallel(&pieces, resources.jobs, |piece| gzip_member(piece))? {
            gzip_hasher.update(&member);
            scratch.as_ref().write_all(&member)?;
        }
    }
    Ok(LayerBlob {
        blob: Blob::of_end(scratch.clone(), start)?,
        verified: Verified {
            digest: gzip_hasher.finish()?,
            diff_id: plain.hasher.finish()?,
            compression: Compression::Gzip,
        },
    })
}

fn gzip_member(piece: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = Compressor::new(CompressionLvl::default());
    let mut member = vec![0; compressor.gzip_compress_bound(piece.len())];
    let length = compressor
        .gzip_compress(piece, &mut member)
        .with_context(|| "gzip")?;
    member.truncate(length);
    Ok(member)
}
