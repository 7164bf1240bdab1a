//! Recognises and decodes the compressions that archives and layers come in.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

use crate::common::{limits, text};

/// The largest zstd window that is accepted with no limit on how far the stream expands: 32 MiB.
const USUAL_WINDOW_LOG: u32 = 25;
/// The largest window of any frame in a stream whose first frame has a usual one: 128 MiB, zstd's own default limit.
const LATER_WINDOW_LOG: u32 = 27;
/// `zstd --long=31` is in real use. Only the part of the window that fills takes memory.
const LONGEST_WINDOW_LOG: u32 = 31;

/// How a stream is compressed. Its first bytes tell, whatever its name or media type says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// Recognises the compression from the first bytes of a stream.
    pub fn sniff(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            // A skippable frame.
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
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

    /// Returns a reader that decompresses every member or frame of the stream.
    /// `stored_bytes` bounds how far a stream with a long window may expand.
    pub fn decoder<'a>(
        self,
        mut stream: impl BufRead + Send + 'a,
        stored_bytes: u64,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        let has_long_window = match self {
            Self::Zstd => {
                zstd_window_log(stream.fill_buf()?).is_none_or(|log| log > USUAL_WINDOW_LOG)
            }
            Self::Xz => true,
            Self::None | Self::Gzip | Self::Bzip2 => false,
        };
        let decoder: Box<dyn Read + Send> = match self {
            Self::None => return Ok(Box::new(stream)),
            Self::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(stream)))),
            Self::Zstd => {
                let window_log = if has_long_window {
                    LONGEST_WINDOW_LOG
                } else {
                    LATER_WINDOW_LOG
                };
                let mut decoder = zstd::Decoder::with_buffer(stream)?;
                decoder.window_log_max(window_log)?;
                Box::new(decoder)
            }
            Self::Xz => Box::new(lzma_rust2::XzReader::new(stream, true)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
        };
        let most_bytes = if has_long_window {
            limits::LONG_WINDOW_EXPANSION.of(stored_bytes)
        } else {
            u64::MAX
        };
        Ok(Box::new(LimitedDecoder {
            decoder,
            compression: self,
            bytes: 0,
            most_bytes,
        }))
    }
}

/// Reads the base-2 logarithm of the window size from a zstd frame's header.
/// Returns `None` if the stream begins with another kind of frame.
fn zstd_window_log(head: &[u8]) -> Option<u32> {
    const SINGLE_SEGMENT: u8 = 0x20;
    const SMALLEST_WINDOW_LOG: u32 = 10;
    let [0x28, 0xb5, 0x2f, 0xfd, flags, window_descriptor, ..] = *head else {
        return None;
    };
    if flags & SINGLE_SEGMENT == 0 {
        let exponent = u32::from(window_descriptor >> 3);
        return Some(SMALLEST_WINDOW_LOG + exponent);
    }
    // The window is the whole content.
    let content_bytes = zstd::zstd_safe::get_frame_content_size(head).ok()??;
    Some(content_bytes.max(1).ilog2())
}

/// Stops a decoder at a limit, and says in its errors that the data is at fault.
struct LimitedDecoder<'a> {
    decoder: Box<dyn Read + Send + 'a>,
    compression: Compression,
    bytes: u64,
    most_bytes: u64,
}

impl Read for LimitedDecoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let name = self.compression.name();
        let length = self
            .decoder
            .read(buffer)
            .map_err(|cause| decoding_error(name, cause))?;
        self.bytes += length as u64;
        if self.bytes > self.most_bytes {
            let limit = text::size(self.most_bytes);
            return Err(io::Error::other(format!(
                "it expands beyond the limit of {limit} for {name} data of its size with a long window; recompress it with gzip"
            )));
        }
        Ok(length)
    }
}

/// Rewords a decoder's error to say whether memory ran out or the data is bad.
fn decoding_error(compression: &str, cause: io::Error) -> io::Error {
    let cause = cause.to_string();
    let problem = if cause.contains("memory") {
        "window does not fit in memory"
    } else {
        "data is truncated or corrupt"
    };
    io::Error::other(format!("its {compression} {problem} ({cause})"))
}

/// Reads one gzip member after another.
///
/// flate2's multi-member decoder refuses the zero padding that some builders append.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(mut stream) = self.0.take().map(GzDecoder::into_inner) else {
                break;
            };
            skip_zeros(&mut stream)?;
            if !stream.fill_buf()?.is_empty() {
                self.0 = Some(GzDecoder::new(stream));
            }
        }
        Ok(0)
    }
}

fn skip_zeros(stream: &mut impl BufRead) -> io::Result<()> {
    loop {
        let buffered = stream.fill_buf()?;
        let zeros = buffered.iter().take_while(|&&byte| byte == 0).count();
        if zeros == 0 {
            return Ok(());
        }
        stream.consume(zeros);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::images::gzip;

    fn decode(bytes: &[u8]) -> io::Result<String> {
        io::read_to_string(Compression::sniff(bytes).decoder(bytes, bytes.len() as u64)?)
    }

    #[test]
    fn reads_every_gzip_member_and_allows_padding() {
        assert_eq!(
            decode(&[gzip(b"one"), gzip(b"two"), vec![0; 700]].concat()).unwrap(),
            "onetwo"
        );
        assert!(
            decode(&gzip(b"one")[..15])
                .unwrap_err()
                .to_string()
                .contains("truncated")
        );
    }

    #[test]
    fn reads_zstd_that_begins_with_a_skippable_frame() {
        let frame = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
        let stream = [
            vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9],
            frame("one"),
            frame("two"),
        ]
        .concat();
        assert_eq!(decode(&stream).unwrap(), "onetwo");
    }
}
