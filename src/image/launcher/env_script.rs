//! The script that carries an image's Env, as the runtimes generate it and as sifready writes it.

use crate::common::limits;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::parse;
use crate::formats::shell::quote::quote;
use crate::image::env::{Env, EnvEntry};

const HEADER: &str = "#!/bin/sh\n# The image's variables, byte for byte. Written by sifready.\n";

/// The launcher clears every variable but these, whose values are the caller's and must stay so.
const CALLERS: [&str; 4] = ["HOME", "PWD", "SINGULARITY_SHELL", "SINGULARITY_APPNAME"];

fn guard(name: &str) -> String {
    if CALLERS.contains(&name) {
        format!("[ -n \"${{{name}:-}}\" ] || ")
    } else {
        String::new()
    }
}

/// No guard is needed for `--env`: the runtimes apply it after every script up to `99-base.sh`.
pub fn write<'a>(
    variables: impl IntoIterator<Item = (&'a str, &'a str)>,
    other_lines: &str,
) -> String {
    let exports: String = variables
        .into_iter()
        .map(|(name, value)| format!("{}export {name}={}\n", guard(name), quote(value)))
        .collect();
    format!("{HEADER}{exports}{other_lines}")
}

#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    pub env: Env,
    /// From the first line that someone else added, to the end.
    pub other_lines: String,
}

/// `escapes_once` is true for Apptainer 1.5 and SingularityCE 4.4, which no longer wrap values in Go's quoting.
pub fn read(script: &str, escapes_once: bool) -> Reading {
    let (mut reading, mut rest) = (Reading::default(), script);
    // One past the limit, so that the caller can refuse it.
    while !rest.is_empty() && reading.env.len() <= limits::ENV_ENTRIES {
        let (line, after_line) = rest.split_once('\n').unwrap_or((rest, ""));
        if let Some((name, escaped, after)) = generated_export(rest) {
            let twice = escaped
                .filter(|_| !escapes_once)
                .and_then(|escaped| unescape(&go_unquote(escaped)?));
            match (twice, escaped.map(unescape)) {
                (None, Some(None)) => break,
                (None, Some(Some(value)))
                    if is_valid_name(name) && reading.env.get(name).is_none() =>
                {
                    reading.env.push_exact(name, &value);
                }
                (twice, once) => reading.env.push(EnvEntry {
                    name: name.into(),
                    value: twice.or(once.flatten()),
                }),
            }
            rest = after;
        } else if let Some((name, value)) = exact_export(line) {
            reading.env.push_exact(&name, &value);
            rest = after_line;
        } else if line.trim().is_empty() || line.starts_with('#') {
            rest = after_line;
        } else {
            break;
        }
    }
    // A hand edit may sit between generated lines; those after it must still be seen, or a bad name would be kept.
    for line in rest.split_inclusive('\n') {
        match generated_export(line).filter(|(name, ..)| !is_valid_name(name)) {
            Some((name, escaped, _)) => reading.env.push(EnvEntry {
                name: name.into(),
                value: escaped.map(str::to_owned),
            }),
            None => reading.other_lines.push_str(line),
        }
    }
    reading
}

/// `export NAME="${NAME:-"value"}"`, `export NAME="${NAME:-}"` or `export PATH="value"`, whatever NAME holds.
fn generated_export(text: &str) -> Option<(&str, Option<&str>, &str)> {
    let rest = text.strip_prefix("export ")?;
    let equals = rest.find('=').filter(|&at| at < 4096)?;
    let (name, rest) = (&rest[..equals], rest[equals + 1..].strip_prefix('"')?);
    let (value, rest) = match rest
        .strip_prefix("${")
        .and_then(|rest| rest.strip_prefix(name)?.strip_prefix(":-"))
    {
        Some(default) => match default.strip_prefix('"').and_then(until_closing_quote) {
            Some((value, rest)) => (Some(value), rest.strip_prefix("}\"")?),
            None => (None, default.strip_prefix("}\"")?),
        },
        None if name == "PATH" => {
            until_closing_quote(rest).map(|(value, rest)| (Some(value), rest))?
        }
        None => return None,
    };
    Some((
        name,
        value,
        if rest.is_empty() {
            rest
        } else {
            rest.strip_prefix('\n')?
        },
    ))
}

fn until_closing_quote(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    let end = text.find(|character| {
        let closes = character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        closes
    })?;
    Some((&text[..end], &text[end + 1..]))
}

fn exact_export(line: &str) -> Option<(String, String)> {
    let line = CALLERS
        .iter()
        .find_map(|name| line.strip_prefix(&guard(name)))
        .unwrap_or(line);
    let [statement] = &parse::statements(line).ok()?[..] else {
        return None;
    };
    let [parse::Assignment { name, value, .. }] = &statement.assignments()[..] else {
        return None;
    };
    let is_plain_export =
        statement.command() == "export" && statement.words.len() == 2 && is_valid_name(name);
    Some((name.clone(), value.literal().filter(|_| is_plain_export)?))
}

/// Undoes the runtimes' shell escaping. Nothing where they could not have written this.
fn unescape(text: &str) -> Option<String> {
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => characters.next().filter(|next| "\\\"`$".contains(*next))?,
            '"' | '`' | '$' => return None,
            other => other,
        });
    }
    Some(plain)
}

/// Undoes Go's `%q`.
fn go_unquote(text: &str) -> Option<String> {
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        let escape = if character == '\\' {
            Some(characters.next()?)
        } else {
            None
        };
        let mut code = |digits| {
            char::from_u32(
                u32::from_str_radix(&characters.by_ref().take(digits).collect::<String>(), 16)
                    .ok()?,
            )
        };
        plain.push(match escape {
            None if character.is_control() => return None,
            None => character,
            Some('x') => code(2)?,
            Some('u') => code(4)?,
            Some('U') => code(8)?,
            Some(letter) => "\\\"\x07\x08\x0c\n\r\t\x0b"
                .chars()
                .nth("\\\"abfnrtv".find(letter)?)?,
        });
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recovers_env_from_what_a_runtime_generated() {
        let script = r#"#!/bin/sh
export PATH="/bin:\\$q"
export X:/y="${X:/y:-}"
export B="${B:-"x\\\"y\n\u00a0\\`"}"
export a b="${a b:-"1"}"
export MINE=$B
export c.d="${c.d:-"2"}"
"#;
        let reading = read(script, false);
        let raw: Vec<String> = reading.env.entries().map(EnvEntry::raw).collect();
        assert_eq!(
            raw,
            ["PATH=/bin:$q", "X:/y", "B=x\"y\n\u{a0}`", "a b=1", "c.d=2"]
        );
        assert_eq!(reading.other_lines, "export MINE=$B\n");
    }

    #[test]
    fn values_escaped_once_are_exact() {
        let reading = read("export A=\"${A:-\"a\\$b\nc\"}\"\n", false);
        assert_eq!(
            (reading.env.entries().count(), reading.env.get("A")),
            (0, Some("a$b\nc"))
        );
        assert_eq!(
            read(r#"export A="${A:-"a\\\\b"}""#, true).env.get("A"),
            Some(r"a\\b")
        );
    }

    #[test]
    fn reads_back_what_it_wrote() {
        let variables = [
            ("A", "it's `x`\n$(y) {{z}}"),
            ("EMPTY", ""),
            ("HOME", "/root"),
        ];
        assert_eq!(
            read(&write(variables, ""), false).env.variables(),
            variables
        );
    }
}
