//! Python source: which files are kept, and what their text alone shows.

use std::sync::LazyLock;

use memchr::memmem;
use regex::Regex;

use crate::common::stash::Stashed;
use crate::image::rootfs::tree::Inode;
use crate::input::inspect::interest::{Interest, Keep, PassingFile};

pub const PYTHON_SOURCE: Interest = Interest {
    wants: is_source,
    keep: Keep::Stashed,
};

/// Whether a file is Python source that an import or a command may reach.
fn is_source(file: &PassingFile) -> bool {
    if file.name.ends_with(".py") {
        // Tests are a third of some packages, and no import reaches them.
        return !(file.name.starts_with("test_") && file.path.contains("/tests/"));
    }
    has_interpreter(file.head, "python")
}

/// Whether a file begins with a `#!` line that has this name in it.
pub fn has_interpreter(head: &[u8], name: &str) -> bool {
    if !head.starts_with(b"#!") {
        return false;
    }
    let first_line = head.split(|&byte| byte == b'\n').next();
    memmem::find(first_line.unwrap_or_default(), name.as_bytes()).is_some()
}

/// Returns the text of a Python, Perl or R file, or `None` if it was not kept.
pub fn source_of(file: &Inode) -> Option<String> {
    if file.file_size() == Some(0) {
        return Some(String::new());
    }
    text_of(file.fact()?)
}

/// Reads kept source. Bytes that are not UTF-8 are replaced, since they stand in comments and strings.
pub fn text_of(source: &Stashed) -> Option<String> {
    let bytes = source.read().ok()?;
    Some(match String::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => String::from_utf8_lossy(error.as_bytes()).into_owned(),
    })
}

/// Whether the name stands in the text as a word of its own, in code, a string or a comment.
pub fn spells(source: &str, name: &str) -> bool {
    around_word(source, name).next().is_some()
}

/// As `spells`, but an attribute of something else counts only where it is assigned to.
pub fn may_bind(source: &str, name: &str) -> bool {
    around_word(source, name).any(|(before, after)| {
        !before.ends_with('.') || after.trim_start().starts_with(['=', ':', ','])
    })
}

/// Returns the text before and after each place where the name is a whole word.
fn around_word<'a>(source: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_part_of_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let places = source
        .match_indices(name)
        .map(|(start, _)| (&source[..start], &source[start + name.len()..]));
    places.filter(move |(before, after)| {
        !before.ends_with(is_part_of_name) && !after.starts_with(is_part_of_name)
    })
}

static WRITES_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) globals\(\) (?: \[ | \.update | \.setdefault | \r?\n | [,)] ) | exec\( | \.modules\[__name__\]";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether a function or class with this text may give its module names that are spelled nowhere.
pub fn writes_names(definition: &str) -> bool {
    let exports_what_it_sets = || definition.contains("__all__") && definition.contains("setattr(");
    WRITES_NAMES.is_match(definition) || exports_what_it_sets()
}

/// Whether a class with this text could add names to a module that it is told of.
pub fn may_fill_a_module(class: &str) -> bool {
    ["setattr(", "__dict__", "vars(", "globals()", "exec("]
        .iter()
        .any(|word| class.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_spelled_only_as_a_whole_word() {
        assert!(spells("a = 'tril'", "tril"));
        assert!(!spells("tril_indices = _tril", "tril"));
        assert!(may_bind("this.tril = 1", "tril"));
        assert!(!may_bind("label = 'linalg.tril'", "tril"));
    }
}
