//! Reads the lines that a runtime generates for an image's Env, and undoes their escaping.
//!
//! They need not be valid shell, because a runtime copies any name into them, so the shell parser cannot read them.

use std::str::Chars;

const MOST_NAME_BYTES: usize = 4095;

/// `export NAME="${NAME:-"value"}"`, `export NAME="${NAME:-}"` or `export PATH="value"`, whatever NAME holds.
pub struct GeneratedExport<'a> {
    pub name: &'a str,
    /// The value as it is written. `None` for an entry of Env that has no `=`.
    pub escaped_value: Option<&'a str>,
    /// The text after the export and its newline.
    pub rest: &'a str,
}

impl<'a> GeneratedExport<'a> {
    /// Reads the export that `text` begins with. Its value may span lines.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, rest) = text.strip_prefix("export ")?.split_once('=')?;
        if name.len() > MOST_NAME_BYTES {
            return None;
        }
        let (escaped_value, mut rest) = split_value(name, rest.strip_prefix('"')?)?;
        if !rest.is_empty() {
            rest = rest.strip_prefix('\n')?;
        }
        Some(Self {
            name,
            escaped_value,
            rest,
        })
    }
}

/// Splits what follows `NAME="` into the value, if there is one, and the text after the closing quote.
fn split_value<'a>(name: &str, text: &'a str) -> Option<(Option<&'a str>, &'a str)> {
    const EXPANSION_END: &str = "}\"";
    if let Some(default) = strip_expansion_start(name, text) {
        let Some(quoted) = default.strip_prefix('"') else {
            return Some((None, default.strip_prefix(EXPANSION_END)?));
        };
        let (value, rest) = split_at_closing_quote(quoted)?;
        return Some((Some(value), rest.strip_prefix(EXPANSION_END)?));
    }
    if name == "PATH" {
        let (value, rest) = split_at_closing_quote(text)?;
        return Some((Some(value), rest));
    }
    None
}

/// Strips `${NAME:-` from the start of the text.
fn strip_expansion_start<'a>(name: &str, text: &'a str) -> Option<&'a str> {
    text.strip_prefix("${")?
        .strip_prefix(name)?
        .strip_prefix(":-")
}

/// Splits the text at the first double quote that is not escaped, and drops that quote.
fn split_at_closing_quote(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    for (index, character) in text.char_indices() {
        if character == '"' && !is_escaped {
            return Some((&text[..index], &text[index + 1..]));
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    None
}

/// Undoes the runtimes' shell escaping. Returns `None` if they could not have written this.
pub fn unescape_once(text: &str) -> Option<String> {
    const ESCAPED: [char; 4] = ['\\', '"', '`', '$'];
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => plain.push(characters.next().filter(|next| ESCAPED.contains(next))?),
            _ if ESCAPED.contains(&character) => return None,
            _ => plain.push(character),
        }
    }
    Some(plain)
}

/// Undoes Go's `%q`, and then the shell escaping inside it. Returns `None` if a runtime could not have written this.
pub fn unescape_twice(text: &str) -> Option<String> {
    let mut unquoted = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => unquoted.push(go_escape(&mut characters)?),
            _ if character.is_control() => return None,
            _ => unquoted.push(character),
        }
    }
    unescape_once(&unquoted)
}

/// Reads what follows a backslash in a Go string.
fn go_escape(characters: &mut Chars) -> Option<char> {
    Some(match characters.next()? {
        '\\' => '\\',
        '"' => '"',
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        'x' => hex_character(characters, 2)?,
        'u' => hex_character(characters, 4)?,
        'U' => hex_character(characters, 8)?,
        _ => return None,
    })
}

fn hex_character(characters: &mut Chars, digit_count: usize) -> Option<char> {
    let digits: String = characters.take(digit_count).collect();
    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
}
