//! Reads TOML values with their line numbers, so that every error can point at one.

use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::common::error::{Error, Result};
use crate::common::text::suggestion;

/// One value of a document, with what an error about it needs: its key, and the text in which to find its line.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a str,
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

/// Parses a document, and returns its top table for `Node::root`.
pub fn parse(document: &str) -> Result<Spanned<DeValue<'_>>> {
    let table = DeTable::parse(document).map_err(|error| syntax_error(document, &error))?;
    let span = table.span();
    Ok(Spanned::new(span, DeValue::Table(table.into_inner())))
}

/// Makes an error that names the line, with a hint for text that was pasted from a word processor or a web page.
fn syntax_error(document: &str, error: &toml::de::Error) -> Error {
    let offset = error.span().map_or(0, |span| span.start);
    let number = line_number(document, offset);
    let line = document.lines().nth(number - 1).unwrap_or_default();
    let hint = if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
        "; it holds curly quotes or a no-break space"
    } else if line.starts_with("```") {
        "; remove this Markdown fence"
    } else {
        ""
    };
    Error::new(format!("line {number}: {}{hint}", error.message().trim()))
}

fn line_number(document: &str, offset: usize) -> usize {
    let before = document.bytes().take(offset);
    before.filter(|&byte| byte == b'\n').count() + 1
}

impl<'a> Node<'a> {
    pub fn root(document: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            document,
            key: "the profile",
            value,
        }
    }

    fn child(&self, key: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            document: self.document,
            key,
            value,
        }
    }

    /// Makes an error that names this value's line.
    pub fn error(&self, message: impl Display) -> Error {
        Error::new(format!("line {}: {message}", self.line()))
    }

    pub fn line(&self) -> usize {
        line_number(self.document, self.value.span().start)
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value.get_ref(), DeValue::Table(_))
    }

    /// Returns the entries of a table. Fails, with a suggestion, on a key that is not in `known`.
    pub fn entries(&self, known: &[&str]) -> Result<Vec<Node<'a>>> {
        let entries = self.all_entries()?;
        if let Some(unknown) = entries.iter().find(|entry| !known.contains(&entry.key)) {
            let mut hint = suggestion(unknown.key, known.iter().copied());
            if hint.is_empty() {
                hint = format!("; it takes {}", known.join(", "));
            }
            let message = format!("`{}` is not a key of {}{hint}", unknown.key, self.key);
            return Err(unknown.error(message));
        }
        Ok(entries)
    }

    /// Returns the entries of a table, whatever their keys.
    pub fn all_entries(&self) -> Result<Vec<Node<'a>>> {
        let DeValue::Table(table) = self.value.get_ref() else {
            return Err(self.error(format!("{} must be a table", self.key)));
        };
        let entries = table
            .iter()
            .map(|(key, value)| self.child(key.get_ref(), value));
        Ok(entries.collect())
    }

    pub fn get(&self, key: &'a str) -> Option<Node<'a>> {
        let DeValue::Table(table) = self.value.get_ref() else {
            return None;
        };
        Some(self.child(key, table.get(key)?))
    }

    /// Returns a single value as text.
    /// Numbers and dates stay as they were typed, so `glibc = 2.30` does not become 2.3.
    pub fn text(&self) -> Result<&'a str> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.trim()),
            DeValue::Array(_) | DeValue::Table(_) => {
                Err(self.error(format!("{} must be a single value", self.key)))
            }
            _ => Ok(self.document.get(self.value.span()).unwrap_or_default()),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        self.text()?
            .parse()
            .map_err(|_| self.error(format!("{} must be true or false", self.key)))
    }

    /// Parses the value's text, and puts its line in front of an error.
    pub fn parsed<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(self.text()?).map_err(|error| self.error(error))
    }

    /// Returns the items of a list. A single value counts as a list of one.
    pub fn items(&self) -> Vec<Node<'a>> {
        match self.value.get_ref() {
            DeValue::Array(items) => items
                .iter()
                .map(|item| self.child(self.key, item))
                .collect(),
            _ => vec![*self],
        }
    }

    pub fn parsed_items<T>(&self, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
        self.items()
            .iter()
            .map(|item| item.parsed(&parse))
            .collect()
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.parsed_items(|text| Ok(text.to_owned()))
    }
}
