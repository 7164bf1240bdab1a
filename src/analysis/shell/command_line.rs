//! What the words of a command are, as far as the words alone can tell. A word that is not known is `None`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::common::table::{Names, table};
use crate::formats::shell::name::is_valid_name;

/// Stands for whichever program the user gives to `run`. The evaluator records the state in which it is started.
pub const JOB: &str = "sifready-job";

#[derive(Deserialize)]
struct Table {
    shells: Names,
    builtins: Names,
    special_builtins: Names,
    questions: Names,
    launchers: Names,
    gpu_tools: Names,
    environment_managers: Names,
    module_systems: Names,
}

static TABLE: LazyLock<Table> = table!("commands.toml");

/// What a shell is asked to run, with that word's position among the shell's arguments.
pub enum ShellInput<'a> {
    Text(&'a str, usize),
    Script(&'a str, usize),
}

/// The last part of a path: `env` of `/usr/bin/env`.
pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub fn is_shell(word: &str) -> bool {
    TABLE.shells.contains(base_name(word))
}

/// Whether a shell runs this command itself, so that no file of that name is needed.
pub fn is_builtin(word: &str) -> bool {
    TABLE.builtins.contains(word)
}

pub fn is_special_builtin(word: &str) -> bool {
    TABLE.special_builtins.contains(word)
}

/// Whether scripts use this command to ask a question, as they use `test`.
pub fn is_a_question(word: &str) -> bool {
    TABLE.questions.contains(word)
}

/// Whether `--nv` or `--rocm` binds this program from the host.
pub fn comes_with_a_gpu(word: &str) -> bool {
    TABLE.gpu_tools.contains(base_name(word))
}

pub fn is_environment_manager(word: &str) -> bool {
    TABLE.environment_managers.contains(base_name(word))
}

pub fn is_module_system(word: &str) -> bool {
    TABLE.module_systems.contains(word)
}

/// For a command that starts another, the position from which that one is looked for.
pub fn launcher_length(words: &[Option<&str>]) -> Option<usize> {
    let first = (*words.first()?)?;
    if TABLE.launchers.contains(base_name(first)) {
        return Some(1);
    }
    let run = words.iter().position(|word| *word == Some("run"))?;
    is_environment_manager(first).then_some(run + 1)
}

/// Splits `NAME=value`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| is_valid_name(name))
}

/// The value of the first of these options, as `--name VALUE` or `--name=VALUE`.
pub fn option_value<'a>(words: &[Option<&'a str>], names: &[&str]) -> Option<&'a str> {
    for (position, word) in words.iter().enumerate() {
        let word = word.unwrap_or_default();
        match word.split_once('=') {
            Some((name, value)) if names.contains(&name) => return Some(value),
            None if names.contains(&word) => return *words.get(position + 1)?,
            _ => {}
        }
    }
    None
}

/// What a shell's arguments ask it to run, and the letters of its options. `None` where it reads standard input.
pub fn shell_input<'a>(arguments: &[Option<&'a str>]) -> Option<(ShellInput<'a>, String)> {
    let mut letters = String::new();
    let mut position = 0;
    loop {
        let word = (*arguments.get(position)?)?;
        match word.strip_prefix('-') {
            None if letters.contains('c') => {
                return Some((ShellInput::Text(word, position), letters));
            }
            None if letters.contains('s') => return None,
            None => return Some((ShellInput::Script(word, position), letters)),
            Some("-login") => letters.push('l'),
            Some("-rcfile" | "-init-file") => position += 1,
            Some(long) if long.starts_with('-') => {}
            Some(short) => {
                letters += short;
                // As in `-euo pipefail`.
                position += usize::from(short.ends_with(['o', 'O']));
            }
        }
        position += 1;
    }
}

/// The module that the word at this position names in `python -m MODULE`, or in `gunicorn MODULE:app`.
pub fn python_module<'a>(arguments: &[Option<&'a str>], position: usize) -> Option<&'a str> {
    let word = arguments[position]?;
    if arguments[..position].last() == Some(&Some("-m")) {
        return Some(word);
    }
    Some(word.split_once(':')?.0)
}
