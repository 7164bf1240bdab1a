//! Makes any text one inert word of a shell command.

use std::ffi::OsStr;

/// Quotes any value as one word on one line, for the runtimes' built-in shell and for a definition file.
///
/// - A single quote is `'"'"'`: the usual `'\''` gains a backslash in the runtimes' interpreter.
/// - A control character is `$'\n'` or the like: a line that began with `%` would open a section.
/// - `{{` is split, or it would be read as a build argument.
pub fn quote(value: &str) -> String {
    let mut quoted = String::from("'");
    for character in value.chars() {
        match character {
            '\'' => quoted.push_str(r#"'"'"'"#),
            '\n' => quoted.push_str(r"'$'\n''"),
            '{' if quoted.ends_with('{') => quoted.push_str("''{"),
            control if control.is_ascii_control() => {
                quoted.push_str(&format!(r"'$'\{:03o}''", control as u32))
            }
            other => quoted.push(other),
        }
    }
    quoted + "'"
}

/// As `quote`, but leaves a plain word bare, for commands that people read and paste.
pub fn quote_if_needed(value: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:,+=@".contains(&byte);
    if !value.is_empty() && value.bytes().all(is_plain) {
        value.to_owned()
    } else {
        quote(value)
    }
}

/// Quotes a path for the host's `/bin/sh`, which may lack `$'…'`. `None` where that cannot be done on one line.
pub fn quote_portably(path: &OsStr) -> Option<String> {
    let text = path.to_str()?;
    if text.contains(|character: char| character.is_ascii_control()) {
        return None;
    }
    Some(quote(text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::formats::shell::statement::statements;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn quoted_text_stays_one_inert_word(value in r#"[a-z {}$`'"\\%#;\n\r\t\x1bé]{0,16}"#) {
            let quoted = quote(&value);
            prop_assert!(!quoted.contains(['\n', '\r']) && !quoted.contains("{{"), "{}", quoted);
            let statements = statements(&format!("x {quoted}")).unwrap();
            prop_assert_eq!(statements.len(), 1);
            prop_assert_eq!(statements[0].literals(), Some(vec!["x".to_owned(), value]));
        }
    }
}
