//! Small helpers for words that people read and files that people type.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use super::error::{Result, ResultExt, bail};
use super::limits;

/// Makes text from an image inert in a terminal: control and direction characters become escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let invisible = matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || invisible {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Cuts the middle out of text that is longer than `most` characters.
pub fn shorten(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    let start: String = text.chars().take(most / 2).collect();
    let end: String = text.chars().skip(length - most / 2).collect();
    format!("{start}…{end}")
}

/// "a, b, c and 4 more".
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut words: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if words.len() > most + 1 {
        let more = words.len() - most;
        words.truncate(most);
        words.push(format!("{more} more"));
    }
    match words.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}

/// "1 file", "2 files", "3 libraries".
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ies"),
        (_, None) => format!("{number} {noun}s"),
    }
}

pub fn size(bytes: u64) -> String {
    let units = [
        (limits::GIB, "GiB"),
        (limits::MIB, "MiB"),
        (limits::KIB, "KiB"),
    ];
    match units.iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) if bytes.is_multiple_of(*unit) => format!("{} {name}", bytes / unit),
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / *unit as f64),
        None => format!("{bytes} bytes"),
    }
}

/// Escapes text for a URI, but for the characters in `kept`.
pub fn percent_encode(text: &str, kept: &str) -> String {
    let is_plain = |byte: u8| {
        byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || kept.as_bytes().contains(&byte)
    };
    text.bytes()
        .map(|byte| {
            if is_plain(byte) {
                char::from(byte).to_string()
            } else {
                format!("%{byte:02X}")
            }
        })
        .collect()
}

/// "; did you mean `x`?", or nothing where no known word is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let scored = known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&typed, word), word));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, word)) if score > 0.8 => format!("; did you mean `{word}`?"),
        _ => String::new(),
    }
}

/// Reads a file that a person saved: UTF-8, or UTF-16 with its byte order mark, with any line ending.
pub fn read_text_file(path: &Path) -> Result<String> {
    let read = || read_text(std::fs::File::open(path)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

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

pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        let line = text
            .split('\u{fffd}')
            .next()
            .unwrap_or_default()
            .matches('\n')
            .count()
            + 1;
        bail!(
            "line {line} is not {} text; save the file as UTF-8",
            encoding.name()
        );
    }
    let text = text.trim_end_matches(['\u{1a}', '\0']);
    if text.contains('\0') {
        bail!("it holds NUL bytes, so it is not a text file; save it as UTF-8");
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_become_text() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn lists_count_what_they_leave_out() {
        assert_eq!(list(["a"], 2), "a");
        assert_eq!(list(["a", "b", "c"], 2), "a, b and c");
        assert_eq!(list(["a", "b", "c", "d"], 2), "a, b and 2 more");
    }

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
        assert!(
            decode(b"a\n\xe9\n")
                .unwrap_err()
                .to_string()
                .contains("line 2")
        );
    }
}
