//! Content digests, and a reader that computes them.
//!
//! They come from `ring`, which has vector code for the processors that lack SHA instructions.

use std::fmt::{self, Write as _};
use std::io::{self, Read};

use ring::digest::{Context, SHA256, SHA512, digest};

use crate::common::error::{Result, bail};

/// A checked digest: its parts are safe to use as file names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest {
    pub algorithm: &'static str,
    pub hex: String,
}

impl Digest {
    pub fn parse(text: &str) -> Result<Self> {
        let (algorithm, hex, length) = match text.split_once(':') {
            Some(("sha256", hex)) => ("sha256", hex, 64),
            Some(("sha512", hex)) => ("sha512", hex, 128),
            Some((other, _)) => {
                bail!("the digest algorithm `{other}` is not supported (sha256 and sha512 are)")
            }
            None => bail!("`{text}` is not a digest"),
        };
        let is_lowercase_hex = hex
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if hex.len() != length || !is_lowercase_hex {
            bail!("`{text}` is not a digest");
        }
        Ok(Self {
            algorithm,
            hex: hex.to_owned(),
        })
    }

    /// Computes the SHA-256 digest of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            algorithm: "sha256",
            hex: hex(digest(&SHA256, bytes).as_ref()),
        }
    }

    pub fn verify(&self, bytes: &[u8]) -> Result<()> {
        let mut hasher = Hasher::new(Some(self));
        hasher.update(bytes);
        hasher.finish().map(drop)
    }

    /// Returns the path at which an OCI image layout keeps the blob.
    pub fn layout_path(&self) -> String {
        format!("blobs/{}/{}", self.algorithm, self.hex)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.algorithm, self.hex)
    }
}

fn hex(bytes: &[u8]) -> String {
    let mut text = String::new();
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    text
}

/// Computes SHA-256, the only digest that every runtime reads, and also checks the expected digest, if there is one.
pub struct Hasher {
    sha256: Context,
    sha512: Option<Context>,
    expected: Option<Digest>,
}

impl Hasher {
    pub fn new(expected: Option<&Digest>) -> Self {
        let sha512 = match expected {
            Some(digest) if digest.algorithm == "sha512" => Some(Context::new(&SHA512)),
            _ => None,
        };
        Self {
            sha256: Context::new(&SHA256),
            sha512,
            expected: expected.cloned(),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.sha256.update(bytes);
        if let Some(sha512) = &mut self.sha512 {
            sha512.update(bytes);
        }
    }

    /// Returns the SHA-256 digest. Fails if the bytes do not have the expected digest.
    pub fn finish(self) -> Result<Digest> {
        let sha256 = Digest {
            algorithm: "sha256",
            hex: hex(self.sha256.finish().as_ref()),
        };
        let found = match self.sha512 {
            Some(sha512) => Digest {
                algorithm: "sha512",
                hex: hex(sha512.finish().as_ref()),
            },
            None => sha256.clone(),
        };
        if let Some(expected) = self.expected
            && expected != found
        {
            bail!("it is corrupt: its checksum is {found}, not {expected}");
        }
        Ok(sha256)
    }
}

/// A reader that hashes what passes through it, so that a stream is checked while it is used.
pub struct Hashing<R> {
    pub inner: R,
    pub hasher: Hasher,
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}

/// Reads a stream to its end, and returns its SHA-256 digest. Fails if the stream does not match `expected`.
pub fn digest_of_stream(stream: impl Read, expected: Option<&Digest>) -> Result<Digest> {
    const BUFFER_BYTES: usize = 256 << 10;
    let mut hashing = Hashing {
        inner: stream,
        hasher: Hasher::new(expected),
    };
    let mut buffered = io::BufReader::with_capacity(BUFFER_BYTES, &mut hashing);
    io::copy(&mut buffered, &mut io::sink())?;
    hashing.hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_what_could_be_a_path() {
        assert!(Digest::parse(&format!("sha256:../{}", "a".repeat(61))).is_err());
        assert!(
            Digest::parse("blake3:00")
                .unwrap_err()
                .to_string()
                .contains("blake3")
        );
    }

    #[test]
    fn verifies_sha512() {
        let digest = Digest {
            algorithm: "sha512",
            hex: hex(digest(&SHA512, b"x").as_ref()),
        };
        assert!(digest.verify(b"x").is_ok());
        assert!(digest.verify(b"y").is_err());
    }
}
