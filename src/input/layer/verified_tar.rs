//! Walks a tar layer, decompressing it and checking its digests on the way.

use std::io::{self, BufReader, Read};

use super::read_ahead;
use crate::common::blob::Blob;
use crate::common::error::Result;
use crate::common::progress::ProgressReader;
use crate::common::resources::Resources;
use crate::formats::compression::Compression;
use crate::formats::entry::Visit;
use crate::formats::oci::digest::{Digest, Hasher, Hashing, digest_of_stream};
use crate::formats::tar;

/// Enough of a blob to hold the magic number of any compression.
const HEAD_BYTES: usize = 512;
const READ_BUFFER_BYTES: usize = 1 << 17;

/// What a tar layer turned out to be. Both digests are SHA-256.
#[derive(Clone, Debug)]
pub struct Verified {
    pub digest: Digest,
    pub diff_id: Digest,
    pub compression: Compression,
}

/// What the manifest and the config say that a layer hashes to.
#[derive(Clone, Copy)]
pub struct StatedDigests<'a> {
    /// The digest of the stored bytes.
    pub digest: Option<&'a Digest>,
    /// The digest of the decompressed tar.
    pub diff_id: Option<&'a Digest>,
    /// The diff id is known to follow from the digest, so it need not be computed.
    pub is_diff_id_known: bool,
}

/// Recognises a layer's compression from its first bytes, since a media type may be wrong or absent.
pub fn sniff_compression(blob: &Blob) -> Result<Compression> {
    Ok(Compression::sniff(&blob.head(HEAD_BYTES)?))
}

/// Visits each entry of a tar layer, and checks the stated digests.
/// For a download, it waits until that has been verified.
pub fn walk(
    blob: &Blob,
    stated: StatedDigests,
    resources: &Resources,
    visit: &mut Visit,
) -> Result<Verified> {
    let result = decode_and_hash(blob, stated, resources, visit);
    // Check this after a failure too, since the cause may be that wrong bytes were sent.
    blob.wait_until_checked()?;
    result
}

/// Decompresses and walks the tar, and hashes the stored and the decompressed bytes as they pass.
fn decode_and_hash(
    blob: &Blob,
    stated: StatedDigests,
    resources: &Resources,
    visit: &mut Visit,
) -> Result<Verified> {
    let compression = sniff_compression(blob)?;
    let is_plain = compression == Compression::None;
    // A plain tar is hashed only once, because its stored and decompressed bytes are the same.
    let expected_digest = if is_plain {
        stated.diff_id.or(stated.digest)
    } else {
        stated.digest
    };
    // Older podman and skopeo drop a tar's padding when they write zstd:chunked, and keep its old diff id.
    let expected_diff_id = if compression == Compression::Zstd && stated.digest.is_some() {
        None
    } else {
        stated.diff_id
    };

    let reported = ProgressReader {
        inner: blob.reader(),
        progress: &resources.progress,
    };
    let mut stored = match expected_digest {
        Some(digest)
            if blob.is_checked_on_arrival()
                && stated.digest == expected_digest
                && digest.algorithm == "sha256" =>
        {
            StoredBytes::Checked(reported, digest)
        }
        _ => StoredBytes::Unchecked(Box::new(hashing(reported, expected_digest))),
    };
    let buffered = BufReader::with_capacity(READ_BUFFER_BYTES, &mut stored);
    let mut decoded = compression.decoder(buffered, blob.size)?;
    let mut diff_id = None;
    let ending = read_ahead::with(&mut decoded, resources.jobs > 1, |stream| {
        if is_plain {
            return tar::walk(stream, visit);
        }
        if stated.is_diff_id_known {
            diff_id = stated.diff_id.cloned();
            return tar::walk(stream, visit);
        }
        let mut stream = hashing(stream, expected_diff_id);
        let ending = tar::walk(&mut stream, visit)?;
        diff_id = Some(stream.hasher.finish()?);
        Ok(ending)
    })?;
    if stated.digest.is_none() && stated.diff_id.is_none() {
        ending.ensure_only_padding()?;
    }

    // The digest also covers what the decoder left unread.
    drop(decoded);
    let digest = stored.finish()?;
    // A plain tar whose digest differs from its diff id takes a second pass to check both.
    if stated.digest.is_some() && stated.digest != expected_digest {
        digest_of_stream(blob.reader(), stated.digest)?;
    }
    Ok(Verified {
        diff_id: diff_id.unwrap_or_else(|| digest.clone()),
        digest,
        compression,
    })
}

/// A layer as it is stored, read for its SHA-256.
enum StoredBytes<'a, R> {
    Unchecked(Box<Hashing<R>>),
    /// The download hashes it, so that is not done again.
    Checked(R, &'a Digest),
}

impl<R: Read> StoredBytes<'_, R> {
    /// Reads the rest of the stored bytes, and returns their digest.
    fn finish(mut self) -> Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        match self {
            Self::Unchecked(stream) => stream.hasher.finish(),
            Self::Checked(_, digest) => Ok(digest.clone()),
        }
    }
}

impl<R: Read> Read for StoredBytes<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Unchecked(stream) => stream.read(buffer),
            Self::Checked(stream, _) => stream.read(buffer),
        }
    }
}

fn hashing<R: Read>(inner: R, expected: Option<&Digest>) -> Hashing<R> {
    Hashing {
        inner,
        hasher: Hasher::new(expected),
    }
}
