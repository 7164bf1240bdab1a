//! The state of a shell that is being followed, and the values of its words.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::invocation::UNKNOWN;
use super::lookup::{
    home_under_docker, {self},
};
use super::sourcing::MOST_VARIABLES;
use crate::analysis::context::Context;
use crate::formats::entry::clean_path;
use crate::formats::shell::parse;
use crate::formats::shell::word::Word;
use crate::image::rootfs::tree::Rootfs;

/// What decides how a shell reads its next statement.
#[derive(Clone)]
pub struct Shell<'a> {
    rootfs: &'a Rootfs,
    variables: BTreeMap<String, String>,
    /// The variables that were set under a condition, or from one that was.
    guessed: HashSet<String>,
    /// `$0`, `$1` and so on.
    pub parameters: Vec<String>,
    /// Where relative names are looked up.
    pub folder: PathBuf,
    /// Whether a script went there by itself.
    pub has_changed_folder: bool,
    /// False once something has run that may have defined functions or added to PATH.
    pub knows_every_command: bool,
}

/// A word's value.
pub struct Expanded {
    pub text: String,
    /// It rests on a variable that is not set, and that the caller may set, or on one that was set under a condition.
    pub is_guess: bool,
}

impl<'a> Shell<'a> {
    /// As a container starts, with WORKDIR as the current folder.
    pub fn new(context: &Context<'a>) -> Self {
        Self::with(context, Environment::of(context))
    }

    /// The same for an app, which has an environment of its own.
    pub fn with(context: &Context<'a>, environment: &Environment) -> Self {
        let mut variables: BTreeMap<String, String> = environment
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        variables
            .entry("HOME".into())
            .or_insert_with(|| home_under_docker(context.image));
        let mut shell = Self {
            rootfs: context.rootfs,
            variables,
            guessed: HashSet::new(),
            parameters: Vec::new(),
            folder: context.image.working_directory(),
            has_changed_folder: false,
            knows_every_command: true,
        };
        if !environment.unfollowed.is_empty() {
            shell.lose_track();
        }
        shell
    }

    /// Something has run that cannot be read, and it may have set anything.
    pub fn lose_track(&mut self) {
        self.knows_every_command = false;
        let library_path = self.variable("LD_LIBRARY_PATH");
        if !library_path.contains(UNKNOWN) {
            self.set("LD_LIBRARY_PATH", format!("{library_path}:{UNKNOWN}"));
        }
    }

    /// Empty where it is not set.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn set(&mut self, name: &str, value: String) {
        if self.variables.len() < MOST_VARIABLES {
            self.variables.insert(name.into(), value);
        }
    }

    pub fn assign(&mut self, name: &str, value: Expanded) {
        // Scripts try several places for one folder. The one that exists is the one that they end up with.
        let is_worse_guess = value.is_guess
            && self.variable(name).starts_with('/')
            && self.rootfs.exists(self.variable(name))
            && !value.text.contains(':')
            && !self.rootfs.exists(&value.text);
        if value.is_guess {
            self.guessed.insert(name.into());
        } else {
            self.guessed.remove(name);
        }
        if !is_worse_guess {
            self.set(name, value.text);
        }
    }

    pub fn program_named(&self, word: &str) -> Option<PathBuf> {
        lookup::program(self.rootfs, word, self.variable("PATH"), &self.folder)
    }

    pub fn expand(&self, word: &Word) -> Expanded {
        let is_guess = Cell::new(false);
        let text = self.expand_noting(word, &is_guess);
        Expanded {
            text: text.unwrap_or_else(|| UNKNOWN.into()),
            is_guess: is_guess.get(),
        }
    }

    fn expand_noting(&self, word: &Word, is_guess: &Cell<bool>) -> Option<String> {
        let value_of = |name: &str| {
            let value = self.value_of(name);
            if value.is_none() || self.guessed.contains(name) {
                is_guess.set(true);
            }
            value
        };
        let output_of =
            |command: &str| Some(self.output_of(command, is_guess).unwrap_or(UNKNOWN.into()));
        word.expand_with_commands(&value_of, &output_of)
    }

    fn value_of(&self, name: &str) -> Option<String> {
        if let Ok(position) = name.parse::<usize>() {
            return self.parameters.get(position).cloned();
        }
        if name == "PWD" {
            return Some(self.folder.to_string_lossy().into_owned());
        }
        self.variables.get(name).cloned()
    }

    /// What a command substitution prints, for the commands by which scripts find their own folder.
    fn output_of(&self, command: &str, is_guess: &Cell<bool>) -> Option<String> {
        let mut folder = self.folder.clone();
        let mut output = None;
        for statement in parse::statements(command).ok()? {
            let mut words = Vec::new();
            for word in &statement.words {
                words.push(self.expand_noting(word, is_guess)?);
            }

            words.retain(|word| !word.starts_with('-'));
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            output = match words[..] {
                ["cd", target] => {
                    folder = clean_path(&folder.join(target));
                    None
                }
                ["pwd"] => Some(folder.clone()),
                ["dirname", path] => Some(Path::new(path).parent()?.into()),
                ["basename", path] => Some(Path::new(path).file_name()?.into()),
                ["readlink" | "realpath", path] => Some(self.rootfs.canonical(folder.join(path))?),
                ["which" | "command", name] => Some(self.program_named(name)?),
                _ => return None,
            };
        }
        Some(output?.to_string_lossy().into_owned())
    }
}
