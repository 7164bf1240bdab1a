//! The lines of a requirements or constraints file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::arguments::{self, Argument};
use crate::common::error::Result;

static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(^|\s)#.*").expect("valid"));
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("valid"));
static FIRST_OPTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(^|\s)-").expect("valid"));

/// Each line that says something, with its number: continued lines are joined, and comments removed.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut is_continued = false;
    for (number, line) in (1..).zip(text.lines()) {
        let line = COMMENT.replace(line, "");
        let line = line.trim_end();
        let content = line.trim_end_matches('\\');
        match lines.last_mut() {
            Some((_, earlier)) if is_continued => earlier.push_str(content),
            _ => lines.push((number, content.to_owned())),
        }
        is_continued = content.len() < line.len();
    }
    lines.retain(|(_, line)| !line.trim().is_empty());
    lines
}

/// The text with each `${NAME}` replaced, where that variable has a value.
pub fn with_variables<'a>(text: &'a str, variables: &BTreeMap<String, String>) -> Cow<'a, str> {
    VARIABLE.replace_all(text, |found: &Captures| match variables.get(&found[1]) {
        Some(value) if !value.is_empty() => value.clone(),
        _ => found[0].to_owned(),
    })
}

/// A line is one requirement, which may hold spaces, and then options. `${NAME}` is replaced where it is set.
pub fn parse_line(line: &str, variables: &BTreeMap<String, String>) -> Result<Vec<Argument>> {
    let line = with_variables(line, variables);
    let options_start = FIRST_OPTION
        .find(&line)
        .map_or(line.len(), |found| found.start());
    let (requirement, options) = line.split_at(options_start);

    let mut parsed = Vec::new();
    if !requirement.trim().is_empty() {
        parsed.push(Argument::Requirement(requirement.trim().to_owned()));
    }
    let words: Vec<String> = options
        .split_whitespace()
        .map(|word| word.trim_matches(['"', '\'']).to_owned())
        .collect();
    parsed.extend(arguments::parse(&words)?);
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_continuations_and_variables() {
        let lines = logical_lines(
            "# top \\\n\n a == 1 \\\n  --hash=sha256:0  # why\n-i ${HOST}/simple#x\n",
        );
        let variables = BTreeMap::from([("HOST".to_owned(), "https://h".to_owned())]);
        let parsed: Vec<_> = lines
            .iter()
            .map(|(number, line)| (*number, parse_line(line, &variables).unwrap()))
            .collect();
        assert_eq!(
            parsed,
            [
                (
                    3,
                    vec![
                        Argument::Requirement("a == 1".into()),
                        Argument::Hash("sha256:0".into())
                    ]
                ),
                (5, vec![Argument::IndexUrl("https://h/simple#x".into())]),
            ]
        );
    }
}
