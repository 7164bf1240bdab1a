//! Recognises and decodes the compressions that archives and layers come in.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    pub fn sniff(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, ..] => Self::Bzip2,
            _ => Self::None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        }
    }

    /// Reads every member or frame of the stream.
    pub fn decoder<'a>(self, stream: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        let decoder: Box<dyn Read + Send> = match self {
            Self::None => return Ok(Box::new(stream)),
            Self::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(stream)))),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stream)?;
                // `zstd --long=31` is in real use; only the part of the window that fills takes memory.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Self::Xz => Box::new(lzma_rust2::XzReader::new(stream, true)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
        };
        Ok(Box::new(Explained { decoder, compression: self }))
    }
}

/// A decoder's own errors do not say that the data is at fault.
struct Explained<'a> {
    decoder: Box<dyn Read + Send + 'a>,
    compression: Compression,
}

impl Read for Explained<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let name = self.compression.name();
        self.decoder
            .read(buffer)
            .map_err(|cause| io::Error::other(format!("its {name} data is truncated or corrupt ({cause})")))
    }
}

/// flate2's multi-member decoder refuses the zero padding that some builders append.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(mut stream) = self.0.take().map(GzDecoder::into_inner) else { break };
            while stream.fill_buf()?.first() == Some(&0) {
                let zeros = stream.fill_buf()?.iter().take_while(|&&byte| byte == 0).count();
                stream.consume(zeros);
            }
            if !stream.fill_buf()?.is_empty() {
                self.0 = Some(GzDecoder::new(stream));
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::images::gzip;

    fn decode(bytes: &[u8]) -> io::Result<String> {
        io::read_to_string(Compression::sniff(bytes).decoder(bytes)?)
    }

    #[test]
    fn reads_every_gzip_member_and_allows_padding() {
        assert_eq!(decode(&[gzip(b"one"), gzip(b"two"), vec![0; 700]].concat()).unwrap(), "onetwo");
        assert!(decode(&gzip(b"one")[..15]).unwrap_err().to_string().contains("truncated"));
    }

    #[test]
    fn reads_zstd_that_begins_with_a_skippable_frame() {
        let frame = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
        let stream = [vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9], frame("one"), frame("two")].concat();
        assert_eq!(decode(&stream).unwrap(), "onetwo");
    }
}
