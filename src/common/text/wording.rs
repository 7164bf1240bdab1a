//! The recurring parts of messages: lists, counts, sizes and suggestions.

use std::fmt::Display;

use crate::common::limits::{GIB, KIB, MIB};

/// The Jaro-Winkler similarity above which a word is worth suggesting.
const CLOSE_SIMILARITY: f64 = 0.8;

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

/// Joins items as in "a, b, c and 4 more". It names `most` of them, or all if only one would be left out.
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

/// Writes a number with its noun, as in "1 file", "2 files" or "3 libraries".
pub fn count(number: usize, noun: &str) -> String {
    if number == 1 {
        return format!("1 {noun}");
    }
    match noun.strip_suffix('y') {
        Some(stem) => format!("{number} {stem}ies"),
        None => format!("{number} {noun}s"),
    }
}

/// Writes a size in binary units, as in "100 bytes", "16 MiB" or "1.5 GiB".
pub fn size(bytes: u64) -> String {
    let (unit, name) = match bytes {
        GIB.. => (GIB, "GiB"),
        MIB.. => (MIB, "MiB"),
        KIB.. => (KIB, "KiB"),
        _ => return format!("{bytes} bytes"),
    };
    if bytes.is_multiple_of(unit) {
        format!("{} {name}", bytes / unit)
    } else {
        format!("{:.1} {name}", bytes as f64 / unit as f64)
    }
}

/// Returns "; did you mean `x`?" for the closest known word, or an empty string if no word is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let closest = known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&typed, word), word))
        .max_by(|(a, _), (b, _)| a.total_cmp(b));
    match closest {
        Some((similarity, word)) if similarity > CLOSE_SIMILARITY => {
            format!("; did you mean `{word}`?")
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_count_what_they_leave_out() {
        assert_eq!(list(["a"], 2), "a");
        assert_eq!(list(["a", "b", "c"], 2), "a, b and c");
        assert_eq!(list(["a", "b", "c", "d"], 2), "a, b and 2 more");
    }
}
