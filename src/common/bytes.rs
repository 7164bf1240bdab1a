//! Reads and examines plain bytes.

use std::io::{self, Read};

/// Fills the buffer unless the stream ends first, and returns the number of bytes read.
pub fn read_fully(stream: &mut (impl Read + ?Sized), buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match stream.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// Returns the text before the first NUL, with invalid UTF-8 replaced.
pub fn c_string(bytes: &[u8]) -> String {
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).into_owned()
}

pub fn is_all_zeros(bytes: &[u8]) -> bool {
    // Work in pieces, so that the compiler checks many bytes at once and a non-zero byte still ends the search early.
    const PIECE_BYTES: usize = 256;
    bytes
        .chunks(PIECE_BYTES)
        .all(|piece| piece.iter().fold(0, |any, byte| any | byte) == 0)
}
