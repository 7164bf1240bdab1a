//! What the runtimes' own quoting does to an Env value. They escape it twice, and their shell undoes that unevenly.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, PartialEq)]
pub enum Damage {
    /// The process gets another value.
    Altered(&'static str),
    /// The script that sets every variable may fail to parse, or stop the container.
    Fatal(&'static str),
    /// A command in it runs at every start.
    Executed,
}

pub fn damage(name: &str, value: &str) -> Option<Damage> {
    static PLAIN_BRACES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}").expect("valid"));
    // The complement of what Go's `%q` leaves as it is.
    static UNPRINTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^\p{L}\p{M}\p{N}\p{P}\p{S} ]").expect("valid"));
    let is_plain_ascii = value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if value.contains("$(") {
        Some(Damage::Executed)
    } else if value.contains('`') {
        Some(Damage::Fatal("a backtick"))
    } else if value.contains("$[")
        || (value.contains("${") && PLAIN_BRACES.replace_all(value, "x").contains("${"))
    {
        Some(Damage::Fatal("an expansion that the shell may refuse"))
    } else if value.contains('$') {
        Some(Damage::Altered(
            "`$`, which is expanded and gains a backslash",
        ))
    } else if !is_plain_ascii && UNPRINTABLE.is_match(value) {
        Some(Damage::Altered(
            "a control or space character, which arrives as an escape such as `\\n`",
        ))
    } else if value.contains(r"\\") || value.contains(r#"\""#) {
        Some(Damage::Altered("a backslash that gets lost"))
    } else if name == "PATH" && value.contains(['\\', '"']) {
        Some(Damage::Altered(
            "a quote or backslash, which gains a backslash",
        ))
    } else {
        None
    }
}
