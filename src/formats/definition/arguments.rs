//! Build arguments: `{{ NAME }}`, which a build replaces by a value from its flags or from `%arguments`.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::file::{Definition, Line};
use super::sections::Section;
use crate::common::error::{Result, bail};
use crate::common::text::suggestion;

static ARGUMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{\s*(\w+)\s*\}\}").expect("valid"));
/// Apptainer replaces nothing after this in a line, wherever it stands.
static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new("#[^!]").expect("valid"));
/// Shell text whose value is not known, since it names a variable of the runtime's.
const UNKNOWN_VALUE: &str = "${APPTAINER_BUILD_ARGUMENT}";

/// The value of each build argument, by name.
pub(super) struct BuildArguments<'a>(HashMap<&'a str, &'a str>);

impl<'a> BuildArguments<'a> {
    pub fn of(definition: &'a Definition) -> Self {
        let sections = definition.sections_named("arguments");
        let defaults = sections
            .iter()
            .flat_map(Section::statements)
            .filter_map(|(_, text)| text.split_once('='));
        let given = definition
            .given_arguments
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        Self(
            defaults
                .map(|(name, value)| (name.trim(), value.trim()))
                .chain(given)
                .collect(),
        )
    }

    /// Replaces the arguments in one line. `otherwise` gives the text for one that has no value.
    fn replace(&self, line: &str, mut otherwise: impl FnMut(&str) -> String) -> String {
        let (code, comment) =
            line.split_at(COMMENT.find(line).map_or(line.len(), |found| found.start()));
        // A value may name other arguments, whose own values are not looked into.
        let inner = |found: &Captures| {
            self.0
                .get(&found[1])
                .copied()
                .unwrap_or(&found[0])
                .to_owned()
        };
        let replaced = ARGUMENT.replace_all(code, |found: &Captures| match self.0.get(&found[1]) {
            Some(value) => ARGUMENT.replace_all(value, inner).into_owned(),
            None => otherwise(&found[1]),
        });
        replaced.into_owned() + comment
    }

    /// Replaces the arguments in the line with this number, and fails on one that has no value.
    pub fn replace_in_line(&self, line: &str, number: usize) -> Result<String> {
        let mut undefined = None;
        let replaced = self.replace(line, |name| {
            undefined.get_or_insert(name.to_owned()).clone()
        });
        match undefined {
            Some(name) => {
                bail!(
                    "line {number}: the build argument {name} has no value; give it one in %arguments, or with --build-arg {name}=VALUE"
                )
            }
            None => Ok(replaced),
        }
    }
}

/// The name of the first build argument in a text.
pub(super) fn first_argument(text: &str) -> Option<&str> {
    Some(ARGUMENT.captures(text)?.get(1)?.as_str())
}

impl Definition {
    /// The file with every build argument replaced by its value.
    pub fn with_arguments_replaced(&self) -> Result<Self> {
        let arguments = BuildArguments::of(self);
        let mut expanded = self.clone();
        for (number, line) in (1..).zip(&mut expanded.lines) {
            if ARGUMENT.is_match(line.text()) {
                *line = Line::new(arguments.replace_in_line(line.text(), number)?);
            }
        }
        Ok(expanded)
    }

    /// Fails if a build argument is given that no stage uses, as a build does: its name is probably mistyped.
    pub fn ensure_arguments_are_used(&self) -> Result<()> {
        let text = String::from_utf8_lossy(&self.bytes()).into_owned();
        let used: HashSet<&str> = ARGUMENT
            .captures_iter(&text)
            .filter_map(|found| Some(found.get(1)?.as_str()))
            .collect();
        match self
            .given_arguments
            .keys()
            .find(|name| !used.contains(name.as_str()))
        {
            Some(name) => bail!(
                "it has no {{{{ {name} }}}} for that build argument{}",
                suggestion(name, used)
            ),
            None => Ok(()),
        }
    }

    /// A section's shell text with each build argument replaced by its value, or by one that is not known.
    pub fn with_arguments_in(&self, text: &str) -> String {
        let arguments = BuildArguments::of(self);
        text.split_inclusive('\n')
            .map(|line| arguments.replace(line, |_| UNKNOWN_VALUE.into()))
            .collect()
    }
}

/// Reads the `NAME=VALUE` lines of a `--build-arg-file`.
pub fn parse_argument_file(text: &str) -> Result<Vec<(String, String)>> {
    let mut arguments = Vec::new();
    for (number, line) in (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    {
        match line.split_once('=') {
            Some((name, value)) => {
                arguments.push((name.trim().to_owned(), value.trim().to_owned()))
            }
            None => bail!("line {number} is not NAME=VALUE"),
        }
    }
    Ok(arguments)
}
