//! What a value looks like, whatever name it stands under.

use std::sync::LazyLock;

use regex::Regex;

/// The least lengths of a distinctive value: with all of `is_mixed`'s characters, and of any kind.
const DISTINCTIVE_IF_MIXED: usize = 8;
const ALWAYS_DISTINCTIVE: usize = 16;
/// The least lengths of an issued value: with a digit, and without one.
const ISSUED_WITH_A_DIGIT: usize = 7;
const ISSUED_WITHOUT_A_DIGIT: usize = 20;
const SHORTEST_RANDOM: usize = 16;
/// Random text changes its kind of character at least this often.
const BYTES_PER_CHANGE: usize = 4;
/// In hexadecimal digits: a long key id, and a whole fingerprint.
const GPG_FINGERPRINT_LENGTHS: [usize; 2] = [16, 40];
const AWS_KEY_LENGTH: usize = 40;

/// Whether a value is too unusual to appear somewhere by chance, unlike a password such as `postgres1`.
pub fn is_distinctive(value: &str) -> bool {
    value.len() >= ALWAYS_DISTINCTIVE || (value.len() >= DISTINCTIVE_IF_MIXED && is_mixed(value))
}

/// Whether it could be a token that a service gave out, rather than a word or a phrase.
pub fn looks_issued(value: &str) -> bool {
    let shortest = if has_digit(value) {
        ISSUED_WITH_A_DIGIT
    } else {
        ISSUED_WITHOUT_A_DIGIT
    };
    value.len() >= shortest && !value.contains(' ')
}

/// Whether a value looks like a random key.
/// Random text keeps changing between digits and letters of either case, and words do not.
pub fn looks_random(value: &str) -> bool {
    let is_one_word = value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte));
    value.len() >= SHORTEST_RANDOM
        && is_one_word
        && has_digit(value)
        && changes_of_kind(value) * BYTES_PER_CHANGE >= value.len()
        && !is_gpg_fingerprint(value)
}

/// Whether a part of a URL's path is random text. Unlike a key, such a token may be short and have no digit.
pub fn looks_like_a_token(segment: &str) -> bool {
    const SHORTEST_TOKEN: usize = 12;
    let words = segment.split(['-', '_']);
    let longest_word = words.map(str::len).max().unwrap_or(0);
    let is_one_word = segment
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_one_word
        && longest_word >= SHORTEST_TOKEN
        && changes_of_kind(segment) * BYTES_PER_CHANGE >= segment.len()
}

/// Whether it stands in for a secret or points to one, as `${TOKEN}`, `/run/secrets/db`, `changeme` and `xxxx` do.
pub fn is_placeholder(value: &str) -> bool {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        let variable =
            r"\$\{.*|\$\(.*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|%[A-Za-z_]+%|%s|<.*>.?|\{.*\}|\[.*\].?";
        let path_or_flag =
            r"(~|\.{1,2})?(/[A-Za-z0-9_.-]{1,24})+/?|--?[a-z][a-z-]*|(file|https?):.*";
        let word =
            "(?i:your.*|true|false|none|null|yes|no|on|off|unset|changeme|dummy|placeholder)";
        Regex::new(&format!("^(?:{variable}|{path_or_flag}|{word})$")).expect("valid")
    });
    // An AWS key may begin with a slash, and would then pass for a path.
    if value.len() == AWS_KEY_LENGTH && is_mixed(value) && !value.contains(['.', '_', '-']) {
        return false;
    }
    let repeats_one_character = value
        .bytes()
        .all(|byte| value.starts_with(char::from(byte)));
    repeats_one_character || PLACEHOLDER.is_match(value)
}

fn has_digit(value: &str) -> bool {
    value.bytes().any(|byte| byte.is_ascii_digit())
}

/// Whether it has a digit, a small letter and a capital.
fn is_mixed(value: &str) -> bool {
    has_digit(value)
        && value.bytes().any(|byte| byte.is_ascii_lowercase())
        && value.bytes().any(|byte| byte.is_ascii_uppercase())
}

/// Counts the neighbouring characters that differ in being a digit, a capital or anything else.
fn changes_of_kind(value: &str) -> usize {
    let kind = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let neighbours = value.as_bytes().windows(2);
    neighbours
        .filter(|pair| kind(pair[0]) != kind(pair[1]))
        .count()
}

fn is_gpg_fingerprint(value: &str) -> bool {
    GPG_FINGERPRINT_LENGTHS.contains(&value.len())
        && value
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'))
}
