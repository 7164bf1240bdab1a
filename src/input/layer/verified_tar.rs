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
    /// Of the stored bytes.
    pub digest: Option<&'a Digest>,
    /// Of the decompressed tar.
    pub diff_id: Option<&'a Digest>,
    /// The diff id follows from the digest.
    pub is_diff_id_known: bool,
}

/// Goes by the bytes, since a media type may be wrong or absent.
pub fn sniff_compression(blob: &Blob) -> Result<Compression> {
    Ok(Compression::sniff(&blob.head(HEAD_BYTES)?))
}

pub fn walk(
    blob: &Blob,
    stated: StatedDigests,
    resources: &Resources,
    visit: &mut Visit,
) -> Result<Verified> {
    let result = decode_and_hash(blob, stated, resources, visit);
    // Also after a failure, whose cause may be that wrong bytes were sent.
    blob.wait_until_checked()?;
    result
}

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
