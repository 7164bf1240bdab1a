//! The variables and the current folder of `%post`, and the words that a command comes to with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::pattern;
use crate::common::error::{Result, bail};
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::plain::{PlainCommand, PlainWord};
use crate::formats::shell::word::Word;
use crate::image::rootfs::tree::Rootfs;

const ROOTS_HOME: &str = "/root";

/// What a shell would remember from one command to the next.
#[derive(Clone)]
pub struct Shell {
    pub variables: BTreeMap<String, String>,
    /// The names that `%post` itself has exported.
    pub exported: Vec<String>,
    pub folder: PathBuf,
}

/// A command with its words expanded.
pub struct Expanded {
    /// Without assignments. Empty for a command that only assigns.
    pub words: Vec<String>,
    /// The shell as the command sees it, with any assignments in front of it.
    pub shell: Shell,
}

impl Shell {
    pub fn new(mut variables: BTreeMap<String, String>) -> Self {
        variables.insert("HOME".into(), ROOTS_HOME.into());
        let mut shell = Self {
            variables,
            exported: Vec::new(),
            folder: PathBuf::new(),
        };
        shell.enter("/".into());
        shell
    }

    pub fn enter(&mut self, folder: PathBuf) {
        self.variables
            .insert("PWD".into(), folder.display().to_string());
        self.folder = folder;
    }

    pub fn search_path(&self) -> &str {
        self.variables.get("PATH").map_or("", String::as_str)
    }

    pub fn expand(&self, command: &PlainCommand, rootfs: &Rootfs) -> Result<Expanded> {
        let mut shell = self.clone();
        let (assigning, others) = split_assignments(command);
        let is_export = is_export(command);
        for PlainWord { word, .. } in assigning {
            // All values of one `export` are expanded before any is assigned.
            let before = if is_export { self } else { &shell };
            let (name, value) = match word.assignment() {
                Some((name, value)) => (name, Some(before.value_of(&value)?)),
                None => (before.value_of(word)?, None),
            };
            if !is_valid_name(&name) {
                bail!("`{name}` is not a variable name");
            }
            if is_export || !others.is_empty() {
                shell.exported.push(name.clone());
            }
            if let Some(value) = value {
                shell.variables.insert(name, value);
            }
        }
        let mut words = Vec::new();
        for word in others {
            words.extend(self.fields_of(word, rootfs)?);
        }
        Ok(Expanded { words, shell })
    }

    fn value_of(&self, word: &Word) -> Result<String> {
        let Some(value) = word.expand(&|name| self.variables.get(name).cloned()) else {
            bail!("a value in it is too long")
        };
        Ok(value)
    }

    fn fields_of(&self, word: &PlainWord, rootfs: &Rootfs) -> Result<Vec<String>> {
        let mut value = self.value_of(&word.word)?;
        if word.is_in_home {
            value.replace_range(..1, self.variables.get("HOME").map_or("", String::as_str));
        }
        let fields = if word.is_split {
            value.split_whitespace().collect()
        } else {
            vec![value.as_str()]
        };
        let names_in = |folder: &Path| {
            rootfs
                .names_in(self.folder.join(folder))
                .map(String::from)
                .collect()
        };
        let mut expanded = Vec::new();
        for field in fields {
            if word.is_pattern || (word.is_split && field.contains(['*', '?'])) {
                let paths = pattern::expand(field, names_in);
                expanded.extend(paths.iter().map(|path| path.display().to_string()));
            } else {
                expanded.push(field.to_owned());
            }
        }
        Ok(expanded)
    }
}

fn is_export(command: &PlainCommand) -> bool {
    let first = command.words.first().and_then(|first| first.word.literal());
    first.is_some_and(|first| first == "export")
}

/// The words that assign or export, and those of the command that follows them.
pub fn split_assignments(command: &PlainCommand) -> (&[PlainWord], &[PlainWord]) {
    if is_export(command) {
        return (&command.words[1..], &[]);
    }
    let assigns = |word: &&PlainWord| {
        word.word
            .assignment()
            .is_some_and(|(name, _)| is_valid_name(&name))
    };
    command
        .words
        .split_at(command.words.iter().take_while(assigns).count())
}
