//! Env as the image holds it: an ordered list that may have duplicates and malformed entries.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::formats::shell::name::is_valid_name;

/// One string of Env, split at its first `=`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvEntry {
    pub name: String,
    /// The text after the `=`, or `None` if the entry has no `=`.
    pub value: Option<String>,
}

impl EnvEntry {
    pub fn with_value(name: &str, value: &str) -> Self {
        Self {
            name: name.into(),
            value: Some(value.into()),
        }
    }

    pub fn parse(raw: &str) -> Self {
        match raw.split_once('=') {
            Some((name, value)) => Self::with_value(name, value),
            None => Self {
                name: raw.into(),
                value: None,
            },
        }
    }

    /// Returns the entry as the config spells it.
    pub fn raw(&self) -> String {
        match &self.value {
            Some(value) => format!("{}={value}", self.name),
            None => self.name.clone(),
        }
    }
}

/// Entries in their order, which can also be found and removed by name without a search.
#[derive(Clone, Debug, Default)]
struct Entries {
    by_position: BTreeMap<usize, EnvEntry>,
    positions: HashMap<String, Vec<usize>>,
    next_position: usize,
}

impl Entries {
    fn iter(&self) -> impl Iterator<Item = &EnvEntry> {
        self.by_position.values()
    }

    fn len(&self) -> usize {
        self.by_position.len()
    }

    fn has(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    fn push(&mut self, entry: EnvEntry) {
        self.insert(self.next_position, entry);
        self.next_position += 1;
    }

    fn insert(&mut self, position: usize, entry: EnvEntry) {
        self.positions
            .entry(entry.name.clone())
            .or_default()
            .push(position);
        self.by_position.insert(position, entry);
    }

    fn named(&self, name: &str) -> impl DoubleEndedIterator<Item = &EnvEntry> {
        self.positions
            .get(name)
            .into_iter()
            .flatten()
            .map(|position| &self.by_position[position])
    }

    /// Removes every entry of this name, and returns the position of the first.
    fn remove(&mut self, name: &str) -> Option<usize> {
        let positions = self.positions.remove(name)?;
        for position in &positions {
            self.by_position.remove(position);
        }
        positions.first().copied()
    }
}

impl PartialEq for Entries {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// An image's variables. A value can be in the config, in a script of exact values, or in both.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Env {
    /// The config's Env, which a runtime turns into a script with its own faulty quoting.
    config: Entries,
    /// Values that a script of exact values sets afterwards.
    exact: Entries,
}

impl Env {
    /// Parses the strings of a config's Env.
    pub fn of(raw: &[String]) -> Self {
        let mut env = Self::default();
        for entry in raw {
            env.push(EnvEntry::parse(entry));
        }
        env
    }

    pub fn push(&mut self, entry: EnvEntry) {
        self.config.push(entry);
    }

    pub fn push_exact(&mut self, name: &str, value: &str) {
        self.exact.push(EnvEntry::with_value(name, value));
    }

    /// Returns the length of the longer list: the config's, or that of the exact values.
    pub fn len(&self) -> usize {
        self.config.len().max(self.exact.len())
    }

    /// Returns the config's entries.
    pub fn entries(&self) -> impl Iterator<Item = &EnvEntry> {
        self.config.iter()
    }

    /// Returns the config's entries of one name, in their order.
    pub fn entries_named(&self, name: &str) -> impl DoubleEndedIterator<Item = &EnvEntry> {
        self.config.named(name)
    }

    pub fn is_in_config(&self, name: &str) -> bool {
        self.config.has(name)
    }

    /// Whether any entry has this name, with or without a value.
    pub fn has(&self, name: &str) -> bool {
        self.is_in_config(name) || self.exact.has(name)
    }

    /// Returns the names and values of the script of exact values.
    pub fn exact(&self) -> impl Iterator<Item = (&str, &str)> {
        self.exact.iter().map(|entry| {
            let value = entry.value.as_deref().unwrap_or_default();
            (entry.name.as_str(), value)
        })
    }

    /// Returns the value that the image means a variable to have.
    /// As under Docker, the config's last entry wins. A name that is not in the config gets its exact value.
    pub fn get(&self, name: &str) -> Option<&str> {
        match self.config.named(name).next_back() {
            Some(entry) => entry.value.as_deref(),
            None => self.exact_value(name),
        }
    }

    pub fn exact_value(&self, name: &str) -> Option<&str> {
        self.exact.named(name).next_back()?.value.as_deref()
    }

    /// Lists every name, valid or not, once and in order.
    pub fn names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let all = self.entries().chain(self.exact.iter());
        all.map(|entry| entry.name.as_str())
            .filter(|name| seen.insert(*name))
            .collect()
    }

    /// Returns the variables that a process should get: those with a valid name and a value.
    pub fn variables(&self) -> Vec<(&str, &str)> {
        let valid = self.names().into_iter().filter(|name| is_valid_name(name));
        valid
            .filter_map(|name| Some((name, self.get(name)?)))
            .collect()
    }

    /// Removes a variable from the config and from the exact values.
    /// Like the other edits, it returns whether anything changed.
    pub fn remove(&mut self, name: &str) -> bool {
        let was_there = self.has(name);
        self.config.remove(name);
        self.exact.remove(name);
        was_there
    }

    /// Sets a variable in the config. One entry of that name remains, at the position of the first.
    pub fn set(&mut self, name: &str, value: &str) -> bool {
        let entry = EnvEntry::with_value(name, value);
        let is_exact = self.exact_value(name) == Some(value);
        if is_exact && !self.is_in_config(name) {
            return false;
        }
        // The script of exact values runs later, so another value in it would win.
        let mut had_other_exact_value = false;
        if !is_exact {
            had_other_exact_value = self.exact.remove(name).is_some();
        }
        if self.config.named(name).eq([&entry]) {
            return had_other_exact_value;
        }
        match self.config.remove(name) {
            Some(position) => self.config.insert(position, entry),
            None => self.config.push(entry),
        }
        true
    }

    /// Puts a variable's value into the script of exact values. With `remove_from_config`, it is then only there.
    pub fn keep_exact(&mut self, name: &str, remove_from_config: bool) -> bool {
        let Some(value) = self.get(name).map(str::to_owned) else {
            return false;
        };
        let is_new = self.exact_value(name) != Some(&value);
        if is_new {
            self.exact.remove(name);
            self.push_exact(name, &value);
        }
        let mut was_removed = false;
        if remove_from_config {
            was_removed = self.config.remove(name).is_some();
        }
        is_new || was_removed
    }
}
