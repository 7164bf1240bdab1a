//! The lines of `%files` as copies.

use std::path::Path;

use crate::additions::copy::{CopyStyle, FileCopy};
use crate::additions::listing::{Links, Listing};
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::definition::Definition;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::pattern::{Files, Pattern};
use crate::formats::shell::statement::{Statement, statements};
use crate::formats::shell::word::{Operator, Parameter, Part, PartKind, Word};

/// The characters of a path, each with whether it is quoted.
type Characters = Vec<(char, bool)>;

/// The files of this machine.
struct HostFiles;

/// The copies that `%files` asks for. As for a runtime, a relative source starts at the working directory.
pub fn copies(definition: &Definition, output: Option<&Path>) -> Result<Vec<FileCopy>> {
    let mut copies = Vec::new();
    for entry in definition.files_entries()? {
        let line = format!("line {}", entry.number);
        let Some(sources) = sources(&entry.source) else {
            bail!(
                "{line}: only a shell can tell which files `{}` names; write them with plain variables, `*` and `{{a,b}}`",
                entry.source
            )
        };
        for source in &sources {
            copies.push(FileCopy {
                listing: Listing::read(Path::new(source), Links::Follow, output)
                    .with_context(|| &line)?,
                destination: Path::new("/").join(entry.destination.as_ref().unwrap_or(source)),
                style: CopyStyle::Cp {
                    is_one_of_several: sources.len() > 1 && entry.destination.is_some(),
                },
            });
        }
    }
    Ok(copies)
}

/// The copies from this machine that can be worked out. Those from another stage are left out.
pub fn of_this_machine(definition: &Definition, output: Option<&Path>) -> Vec<FileCopy> {
    let from_the_host = definition
        .sections_named("files")
        .into_iter()
        .filter(|section| section.arguments().is_empty());
    let alone = |line: &str| {
        let mut one = Definition::new("scratch", "");
        one.append_section("files", &[line.to_owned()]);
        copies(&one, output).unwrap_or_default()
    };
    from_the_host
        .flat_map(|section| section.statements())
        .flat_map(|(_, line)| alone(line))
        .collect()
}

/// The paths that a source stands for once a shell has expanded it. `None` where that is not certain.
fn sources(typed: &str) -> Option<Vec<String>> {
    let text = typed.replace(' ', "\\ ");
    let statements = statements(&text).ok()?;
    let [Statement { words, .. }] = &statements[..] else {
        return None;
    };
    let word = words.first().filter(|word| word.span == (0..text.len()))?;

    let mut paths = Vec::new();
    for characters in without_braces(&expanded(word)?)? {
        let pattern = Pattern::new(&characters)?;
        let matches = if pattern.literal().is_some() {
            Vec::new()
        } else {
            pattern.paths(&HostFiles)?
        };
        if matches.is_empty() {
            paths.push(characters.iter().map(|(character, _)| character).collect());
        }
        paths.extend(matches);
    }
    paths
        .iter()
        .all(|path: &String| !path.is_empty())
        .then_some(paths)
}

/// A word with the values of this process's variables in it, and with its home in place of a tilde.
fn expanded(word: &Word) -> Option<Characters> {
    let mut characters = Vec::new();
    for (position, Part { kind, is_quoted }) in word.parts.iter().enumerate() {
        let (value, text) = match kind {
            PartKind::Text(text) if position == 0 && !is_quoted && text.starts_with('~') => (
                std::env::var("HOME").ok()?,
                text[1..].starts_with('/').then(|| &text[1..])?,
            ),
            PartKind::Text(text) => (String::new(), text.as_str()),
            PartKind::Parameter(Parameter {
                name,
                operator: Operator::None,
                ..
            }) if is_valid_name(name) => {
                let value = if name == "PWD" {
                    std::env::current_dir().ok()?.to_str()?.into()
                } else {
                    std::env::var(name).unwrap_or_default()
                };
                // The shell would split it, or match it.
                (
                    Some(value)
                        .filter(|value| !value.contains([' ', '\t', '\n', '*', '?', '[']))?,
                    "",
                )
            }
            _ => return None,
        };
        characters.extend(value.chars().map(|character| (character, true)));
        characters.extend(text.chars().map(|character| (character, *is_quoted)));
    }
    Some(characters)
}

/// The words that one list such as `{a,b}` makes. `None` for several lists, and for a range.
fn without_braces(characters: &Characters) -> Option<Vec<Characters>> {
    let pieces: Vec<&[(char, bool)]> = characters
        .split(|character| matches!(character, ('{' | '}', false)))
        .collect();
    match pieces[..] {
        [whole] => Some(vec![whole.to_vec()]),
        [before, list, after]
            if characters[before.len()].0 == '{' && list.contains(&(',', false)) =>
        {
            Some(
                list.split(|character| *character == (',', false))
                    .map(|choice| [before, choice, after].concat())
                    .collect(),
            )
        }
        _ => None,
    }
}

impl Files for HostFiles {
    fn names_in(&self, folder: &str) -> Option<Vec<String>> {
        let entries = Path::new(".").join(folder).read_dir().into_iter().flatten();
        entries
            .map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect()
    }

    fn has(&self, path: &str) -> Option<bool> {
        Some(Path::new(path).symlink_metadata().is_ok())
    }
}
