//! What the words of a command are, as far as the words alone can tell.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::common::table::table;
use crate::formats::shell::name::is_valid_name;

#[derive(Deserialize)]
struct Table {
    shells: Group,
    builtins: Group,
    inert: Group,
    launchers: Group,
    gpu_tools: Group,
    environment_managers: Group,
}

#[derive(Deserialize)]
struct Group {
    names: HashSet<String>,
}

static TABLE: LazyLock<Table> = table!("commands.toml");

/// `env` of `/usr/bin/env`.
pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub fn is_shell(word: &str) -> bool {
    TABLE.shells.names.contains(base_name(word))
}

/// A shell runs it itself, so no file of that name is needed.
pub fn is_builtin(word: &str) -> bool {
    TABLE.builtins.names.contains(word) || is_inert(word)
}

/// It starts nothing, whatever files it names.
pub fn is_inert(word: &str) -> bool {
    TABLE.inert.names.contains(word)
}

/// The runtime binds it from the host.
pub fn comes_with_a_gpu(word: &str) -> bool {
    TABLE.gpu_tools.names.contains(base_name(word))
}

pub fn is_environment_manager(word: &str) -> bool {
    TABLE.environment_managers.names.contains(base_name(word))
}

/// For a command that starts another, the position from which that one is looked for.
pub fn launcher_length(words: &[&str]) -> Option<usize> {
    let first = words.first()?;
    if TABLE.launchers.names.contains(base_name(first)) {
        return Some(1);
    }
    if is_environment_manager(first) {
        return Some(words.iter().position(|word| *word == "run")? + 1);
    }
    None
}

/// Splits `NAME=value`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| is_valid_name(name))
}

/// The value of the first of these options, as `--name VALUE` or `--name=VALUE`.
pub fn option_value<'a>(words: &[&'a str], names: &[&str]) -> Option<&'a str> {
    for (position, word) in words.iter().enumerate() {
        match word.split_once('=') {
            Some((name, value)) if names.contains(&name) => return Some(value),
            None if names.contains(word) => return words.get(position + 1).copied(),
            _ => {}
        }
    }
    None
}

/// What a shell is asked to run.
pub enum ShellInput<'a> {
    /// With `$0` and the other parameters.
    Text(&'a str, &'a [&'a str]),
    /// The script's name, and then its arguments.
    Script(&'a [&'a str]),
}

/// Nothing for a shell that reads standard input.
pub fn shell_input<'a>(arguments: &'a [&'a str]) -> Option<ShellInput<'a>> {
    let mut is_text = false;
    let mut position = 0;
    while let Some(flag) = arguments.get(position)?.strip_prefix('-') {
        let is_short = !flag.starts_with('-');
        is_text |= is_short && flag.contains('c');
        // As in `-euo pipefail`.
        let takes_a_value = is_short && flag.ends_with('o');
        position += if takes_a_value { 2 } else { 1 };
    }
    if is_text {
        return Some(ShellInput::Text(
            arguments[position],
            &arguments[position + 1..],
        ));
    }
    Some(ShellInput::Script(&arguments[position..]))
}

/// The module in `python -m MODULE`, or in `gunicorn MODULE:app`.
pub fn python_module<'a>(arguments: &[&'a str], position: usize) -> Option<&'a str> {
    let word = arguments[position];
    if arguments[..position].last() == Some(&"-m") {
        return Some(word);
    }
    let (module, _) = word.split_once(':')?;
    Some(module)
}
