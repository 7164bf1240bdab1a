//! Reads TOML values with their line numbers, so that every complaint can point at one.

use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::common::error::{Error, Result};
use crate::common::text::suggestion;

#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())]
        .iter()
        .filter(|&&byte| byte == b'\n')
        .count()
        + 1
}

pub fn parse(text: &str) -> Result<Spanned<DeValue<'_>>> {
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        let typed = text.lines().nth(line - 1).unwrap_or_default();
        let hint = if typed.contains(['“', '”', '‘', '’', '\u{a0}']) {
            "; it holds curly quotes or a no-break space"
        } else if typed.starts_with("```") {
            "; remove this Markdown fence"
        } else {
            ""
        };
        Error::new(format!("line {line}: {}{hint}", error.message().trim()))
    })?;
    Ok(Spanned::new(
        table.span(),
        DeValue::Table(table.into_inner()),
    ))
}

impl<'a> Node<'a> {
    pub fn root(text: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            text,
            key: "the profile",
            value,
        }
    }

    pub fn complain(&self, message: impl Display) -> Error {
        Error::new(format!("line {}: {message}", self.line()))
    }

    pub fn line(&self) -> usize {
        line_at(self.text, self.value.span().start)
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value.get_ref(), DeValue::Table(_))
    }

    /// Every key must be one of `known`.
    pub fn entries(&self, known: &[&str]) -> Result<Vec<Node<'a>>> {
        let entries = self.all_entries()?;
        if let Some(unknown) = entries.iter().find(|entry| !known.contains(&entry.key)) {
            let mut hint = suggestion(unknown.key, known.iter().copied());
            if hint.is_empty() {
                hint = format!("; it takes {}", known.join(", "));
            }
            return Err(unknown.complain(format!(
                "`{}` is not a key of {}{hint}",
                unknown.key, self.key
            )));
        }
        Ok(entries)
    }

    pub fn all_entries(&self) -> Result<Vec<Node<'a>>> {
        let DeValue::Table(table) = self.value.get_ref() else {
            return Err(self.complain(format!("{} must be a table", self.key)));
        };
        Ok(table
            .iter()
            .map(|(key, value)| Node {
                text: self.text,
                key: key.get_ref(),
                value,
            })
            .collect())
    }

    pub fn get(&self, key: &'a str) -> Option<Node<'a>> {
        let DeValue::Table(table) = self.value.get_ref() else {
            return None;
        };
        table
            .iter()
            .find(|(name, _)| name.get_ref() == key)
            .map(|(_, value)| Node {
                text: self.text,
                key,
                value,
            })
    }

    /// Numbers and dates are taken as they were typed, so `glibc = 2.30` does not become 2.3.
    pub fn text(&self) -> Result<&'a str> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.trim()),
            DeValue::Array(_) | DeValue::Table(_) => {
                Err(self.complain(format!("{} must be a single value", self.key)))
            }
            _ => Ok(self.text.get(self.value.span()).unwrap_or_default()),
        }
    }

    pub fn parsed<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(self.text()?).map_err(|error| self.complain(error))
    }

    /// A single value counts as a list of one.
    pub fn items(&self) -> Vec<Node<'a>> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Node { value, ..*self }).collect(),
            _ => vec![*self],
        }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items()
            .iter()
            .map(|item| item.text().map(str::to_owned))
            .collect()
    }
}
