//! The script that carries an image's Env, as the runtimes generate it and as sifready writes it.

use super::generated_export::{GeneratedExport, unescape_once, unescape_twice};
use crate::common::limits;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::quote::quote;
use crate::formats::shell::statement::statements;
use crate::image::env::{Env, EnvEntry};

const HEADER: &str = "#!/bin/sh\n# The image's variables, byte for byte. Written by sifready.\n";

/// The launcher clears every variable but these, whose values are the caller's and must stay so.
const CALLER_VARIABLES: [&str; 4] = ["HOME", "PWD", "SINGULARITY_SHELL", "SINGULARITY_APPNAME"];

/// Returns the test that precedes an export so that the caller's value is kept. It is empty for most names.
fn guard(name: &str) -> String {
    if CALLER_VARIABLES.contains(&name) {
        format!("[ -n \"${{{name}:-}}\" ] || ")
    } else {
        String::new()
    }
}

/// Writes a script that exports each variable exactly, followed by `other_lines`.
/// `--env` needs no guard: the runtimes apply it after every script up to `99-base.sh`.
pub fn write<'a>(
    variables: impl IntoIterator<Item = (&'a str, &'a str)>,
    other_lines: &str,
) -> String {
    let mut script = HEADER.to_owned();
    for (name, value) in variables {
        script += &format!("{}export {name}={}\n", guard(name), quote(value));
    }
    script + other_lines
}

/// A script taken apart, so that it can be written again without losing what a person added.
#[derive(Debug, Default, PartialEq)]
pub struct ParsedEnv {
    pub env: Env,
    /// The text from the first line that someone else added, to the end.
    pub other_lines: String,
}

/// Parses an env script into its variables and the lines that a person added.
/// `escapes_once` is true for Apptainer 1.5 and SingularityCE 4.4, which no longer wrap values in Go's quoting.
pub fn read(script: &str, escapes_once: bool) -> ParsedEnv {
    let mut env = Env::default();
    let mut rest = script;
    // Read one entry past the limit, so that the caller can refuse the script.
    while !rest.is_empty() && env.len() <= limits::ENV_ENTRIES {
        let Some(after_line) = read_line(rest, escapes_once, &mut env) else {
            break;
        };
        rest = after_line;
    }
    // A hand edit may sit between generated lines; those after it must still be seen, or a bad name would be kept.
    let mut other_lines = String::new();
    for line in rest.split_inclusive('\n') {
        match GeneratedExport::parse(line) {
            Some(export) if !is_valid_name(export.name) => env.push(EnvEntry {
                name: export.name.into(),
                value: export.escaped_value.map(str::to_owned),
            }),
            _ => other_lines.push_str(line),
        }
    }
    ParsedEnv { env, other_lines }
}

/// Reads one export, comment or blank line, and returns the text after it.
/// Returns `None` for a line that a person added.
fn read_line<'a>(text: &'a str, escapes_once: bool, env: &mut Env) -> Option<&'a str> {
    if let Some(export) = GeneratedExport::parse(text) {
        add_generated(&export, escapes_once, env)?;
        return Some(export.rest);
    }
    let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
    if let Some((name, value)) = exact_export(line) {
        env.push_exact(&name, &value);
        return Some(rest);
    }
    if line.trim().is_empty() || line.starts_with('#') {
        return Some(rest);
    }
    None
}

/// Unescapes a generated export, and adds it to `env`. Returns `None` if no runtime could have written the value.
fn add_generated(export: &GeneratedExport, escapes_once: bool, env: &mut Env) -> Option<()> {
    let name = export.name;
    let Some(escaped) = export.escaped_value else {
        env.push(EnvEntry {
            name: name.into(),
            value: None,
        });
        return Some(());
    };
    if !escapes_once && let Some(value) = unescape_twice(escaped) {
        env.push(EnvEntry::with_value(name, &value));
        return Some(());
    }
    // A value that is escaped once arrives unharmed, unless its name is bad or an earlier line has set it.
    let value = unescape_once(escaped)?;
    if is_valid_name(name) && env.get(name).is_none() {
        env.push_exact(name, &value);
    } else {
        env.push(EnvEntry::with_value(name, &value));
    }
    Some(())
}

/// Parses a line such as `write` makes into its name and value: one export of a literal value, perhaps after a guard.
fn exact_export(line: &str) -> Option<(String, String)> {
    let unguarded = CALLER_VARIABLES
        .iter()
        .find_map(|name| line.strip_prefix(&guard(name)))
        .unwrap_or(line);
    let statements = statements(unguarded).ok()?;
    let [statement] = statements.as_slice() else {
        return None;
    };
    if statement.command() != "export" || statement.words.len() != 2 {
        return None;
    }
    let assignment = statement.assignments().pop()?;
    if !is_valid_name(&assignment.name) {
        return None;
    }
    Some((assignment.name, assignment.value.literal()?))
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
        assert_eq!(reading.env.entries().count(), 0);
        assert_eq!(reading.env.get("A"), Some("a$b\nc"));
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
