//! Replaces secrets in everything but variables, which have edits of their own.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use crate::analysis::secrets::spellings::Spellings;
use crate::analysis::secrets::texts::{launcher_texts, recipe_of};
use crate::analysis::secrets::{Match, REMOVED};
use crate::common::blob::Blob;
use crate::common::error::Result;
use crate::image::Image;
use crate::image::launcher::paths::LABELS;
use crate::image::launcher::script_name::ScriptName;
use crate::input::source::Source;

/// The key of a text that is the value of no label or flag.
const NO_KEY: &str = "";

/// Replaces the secrets in the config, the command, a SIF's definition files and the runtime's scripts.
pub fn redact(image: &mut Image, secrets: &[Match]) -> Result<()> {
    let redactor = Redactor::new(secrets)?;
    redactor.clean_json(NO_KEY, &mut image.config.document);

    let command = &mut image.command;
    redactor.clean_words(command.entrypoint.iter_mut().chain(&mut command.cmd));

    if let Source::Built(built) = &mut image.source {
        for object in &mut built.objects {
            if let Some(recipe) = recipe_of(object)
                && let Some(cleaned) = redactor.cleaned(NO_KEY, &recipe)
            {
                object.data = Blob::of_bytes(cleaned.into_bytes());
            }
        }
    }

    for (path, text) in launcher_texts(image) {
        if let Some(cleaned) = redactor.cleaned_file(&path, &text) {
            image.set_script(&ScriptName::File(path), cleaned)?;
        }
    }
    Ok(())
}

/// Finds a set of secrets in texts, word lists and JSON, and replaces them.
struct Redactor<'a> {
    spellings: Spellings,
    /// The secrets with their keys. In a text that holds nothing but the secret, a weak one is known only by its key.
    whole_values: HashSet<KeyedValue<'a>>,
}

/// A secret with the label or word that it stands after.
#[derive(PartialEq, Eq, Hash)]
struct KeyedValue<'a> {
    key: &'a str,
    value: &'a str,
}

impl<'a> Redactor<'a> {
    fn new(secrets: &'a [Match]) -> Result<Self> {
        let mut whole_values = HashSet::new();
        for secret in secrets {
            let value = &secret.value;
            let word_before = secret.lead.split_whitespace().next_back();
            let flag = word_before.unwrap_or_default().trim_start_matches('-');
            whole_values.insert(KeyedValue {
                key: &secret.name,
                value,
            });
            whole_values.insert(KeyedValue { key: flag, value });
        }
        Ok(Self {
            spellings: Spellings::of(secrets)?,
            whole_values,
        })
    }

    /// Returns the text with its secrets replaced, or `None` if it holds none.
    /// `key` is the label or flag that the text is the value of.
    fn cleaned(&self, key: &str, text: &str) -> Option<String> {
        let key = key.trim_start_matches('-');
        if self.whole_values.contains(&KeyedValue { key, value: text }) {
            return Some(REMOVED.into());
        }
        let cleaned = self.spellings.replaced(text, REMOVED);
        (cleaned != text).then_some(cleaned)
    }

    /// Replaces the secrets in a command's words. Each word is the key of the next.
    fn clean_words<'w>(&self, words: impl IntoIterator<Item = &'w mut String>) {
        let mut word_before = NO_KEY;
        for word in words {
            if let Some(cleaned) = self.cleaned(word_before, word) {
                *word = cleaned;
            }
            word_before = word;
        }
    }

    fn clean_json(&self, key: &str, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Some(cleaned) = self.cleaned(key, text) {
                    *text = cleaned;
                }
            }
            Value::Array(items) if items.iter().all(Value::is_string) => {
                self.clean_words(items.iter_mut().filter_map(as_string_mut));
            }
            Value::Array(items) => {
                for item in items {
                    self.clean_json(key, item);
                }
            }
            Value::Object(fields) => {
                for (key, item) in fields {
                    self.clean_json(key, item);
                }
            }
            _ => {}
        }
    }

    /// Returns a file's text with its secrets replaced, or `None` if it holds none.
    /// The labels are cleaned as JSON, so that each value has its key.
    fn cleaned_file(&self, path: &Path, text: &str) -> Option<String> {
        if path == Path::new(LABELS)
            && let Ok(labels) = serde_json::from_str::<Value>(text)
        {
            let mut cleaned = labels.clone();
            self.clean_json(NO_KEY, &mut cleaned);
            return (cleaned != labels).then(|| format!("{cleaned:#}"));
        }
        self.cleaned(NO_KEY, text)
    }
}

fn as_string_mut(value: &mut Value) -> Option<&mut String> {
    match value {
        Value::String(text) => Some(text),
        _ => None,
    }
}
