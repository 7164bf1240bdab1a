//! What the runtimes' own quoting does to an Env value. They escape it twice, and their shell undoes that unevenly.

use std::sync::LazyLock;

use regex::Regex;

/// What becomes of a value that does not arrive as it is. The text names the cause, for a message.
#[derive(Debug, PartialEq)]
pub enum Damage {
    /// The process gets another value.
    Altered(&'static str),
    /// The script that sets every variable may fail to parse, or stop the container.
    Fatal(&'static str),
    /// A command in it runs at every start.
    Executed,
}

/// The worst that happens to a variable's value, or `None` where it arrives unchanged.
pub fn damage(name: &str, value: &str) -> Option<Damage> {
    if value.contains("$(") {
        return Some(Damage::Executed);
    }
    if value.contains('`') {
        return Some(Damage::Fatal("a backtick"));
    }
    if has_complex_expansion(value) {
        return Some(Damage::Fatal("an expansion that the shell may refuse"));
    }
    let cause = if value.contains('$') {
        "`$`, which is expanded and gains a backslash"
    } else if has_unprintable(value) {
        "a control or space character, which arrives as an escape such as `\\n`"
    } else if value.contains(r"\\") || value.contains(r#"\""#) {
        "a backslash that gets lost"
    } else if name == "PATH" && value.contains(['\\', '"']) {
        "a quote or backslash, which gains a backslash"
    } else {
        return None;
    };
    Some(Damage::Altered(cause))
}

/// `$[`, or a `${` that is anything but a plain `${NAME}`.
fn has_complex_expansion(value: &str) -> bool {
    static PLAIN_BRACES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}").expect("valid"));
    if value.contains("$[") {
        return true;
    }
    value.contains("${") && PLAIN_BRACES.replace_all(value, "x").contains("${")
}

/// Whether it has a character that Go's `%q` does not leave as it is.
fn has_unprintable(value: &str) -> bool {
    static UNPRINTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^\p{L}\p{M}\p{N}\p{P}\p{S} ]").expect("valid"));
    // Most values are plain ASCII, and then the regex is never compiled.
    let is_plain_ascii = value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    !is_plain_ascii && UNPRINTABLE.is_match(value)
}
