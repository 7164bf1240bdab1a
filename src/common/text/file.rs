//! Reads text files as editors on any system save them.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::wording::size;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;

/// Ctrl-Z, with which DOS tools end a file.
const DOS_END_OF_FILE: char = '\u{1a}';

/// Reads a file that a person saved: UTF-8, or UTF-16 with its byte order mark, with any line ending.
pub fn read_text_file(path: &Path) -> Result<String> {
    let context = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(context)?;
    read_text(file).with_context(context)
}

/// Reads a stream as [`read_text_file`] reads a file.
pub fn read_text(stream: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    stream
        .take(limits::TEXT_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::TEXT_FILE_BYTES {
        bail!(
            "it is larger than the limit of {}",
            size(limits::TEXT_FILE_BYTES)
        );
    }
    decode(&bytes)
}

/// Decodes a saved file to text with `\n` as its line ending.
/// The encoding is UTF-8, unless a byte order mark names another.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        let first_error = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(text.len());
        let line = text[..first_error].matches('\n').count() + 1;
        bail!(
            "line {line} is not {} text; save the file as UTF-8",
            encoding.name()
        );
    }
    let text = text.trim_end_matches([DOS_END_OF_FILE, '\0']);
    if text.contains('\0') {
        bail!("it holds NUL bytes, so it is not a text file; save it as UTF-8");
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Converts `edited`, which was made from the lossy text of `original`, back to bytes.
/// Each unchanged line gets its original bytes back.
pub fn with_original_bytes(edited: &str, original: &[u8]) -> Vec<u8> {
    let mut bytes_of_line = HashMap::new();
    for line in original.split(|&byte| byte == b'\n') {
        bytes_of_line.insert(String::from_utf8_lossy(line), line);
    }
    let mut lines = Vec::new();
    for line in edited.split('\n') {
        lines.push(bytes_of_line.get(line).copied().unwrap_or(line.as_bytes()));
    }
    lines.join(&b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_files_decode_alike() {
        let utf16: Vec<u8> = "\u{feff}a\r\né\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for saved in [
            "a\né\n".as_bytes(),
            "\u{feff}a\r\né\r\n".as_bytes(),
            "a\ré\r".as_bytes(),
            &utf16,
        ] {
            assert_eq!(decode(saved).unwrap(), "a\né\n");
        }
        assert!(decode(&utf16[2..]).is_err());
        let error = decode(b"a\n\xe9\n").unwrap_err();
        assert!(error.to_string().contains("line 2"));
    }
}
