//! The words and shapes by which a secret is recognised. `src/data/secrets.toml` explains each list.

use std::sync::{LazyLock, OnceLock};

use regex::Regex;
use serde::Deserialize;

use crate::common::table::table;

#[derive(Deserialize)]
pub struct Table {
    pub small_words: Words,
    pub names: Names,
    #[serde(rename = "shape")]
    pub shapes: Vec<Shape>,
}

pub static TABLE: LazyLock<Table> = table!("secrets.toml");

/// The words by which a name says that its value is a secret, or that it is none.
#[derive(Deserialize)]
pub struct Names {
    pub password: Words,
    pub short_password: Words,
    pub token: Words,
    pub key: Words,
    pub qualifiers: Words,
    pub switches: Words,
    pub public: Words,
}

/// A list of words, which are compared with their case.
#[derive(Deserialize)]
pub struct Words(Vec<String>);

impl Words {
    pub fn contains(&self, word: &str) -> bool {
        self.0.iter().any(|listed| listed == word)
    }

    /// Whether the word ends in a listed one, as `PGPASSWORD` and `PASSWORD` end in `PASSWORD`.
    pub fn contains_suffix_of(&self, word: &str) -> bool {
        self.0.iter().any(|listed| word.ends_with(listed))
    }
}

/// A form of text that is a secret wherever it stands, such as one issuer's tokens.
#[derive(Deserialize)]
pub struct Shape {
    pub what: String,
    regex: String,
    /// The regex, compiled on first use. Few images hold any secret, so most shapes are never compiled on their own.
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

impl Shape {
    /// Returns the regex with ASCII word boundaries.
    /// A Unicode word boundary would keep the regex engine off its fast path.
    pub fn pattern(&self) -> String {
        self.regex.replace(r"\b", r"(?-u:\b)")
    }

    pub fn compiled(&self) -> &Regex {
        self.compiled
            .get_or_init(|| Regex::new(&self.pattern()).expect("the built-in patterns are valid"))
    }
}
