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
use crate::input::source::Source;

struct Redactor<'a> {
    spellings: Spellings,
    /// Each weak secret with the label or word that it stands after, for texts that hold nothing else.
    whole_values: HashSet<(&'a str, &'a str)>,
}

pub fn redact(image: &mut Image, secrets: &[Match]) -> Result<()> {
    let mut whole_values = HashSet::new();
    for secret in secrets {
        let word_before = secret
            .lead
            .split_whitespace()
            .next_back()
            .unwrap_or_default();
        whole_values.insert((secret.name.as_str(), secret.value.as_str()));
        whole_values.insert((word_before.trim_start_matches('-'), secret.value.as_str()));
    }
    let redactor = Redactor {
        spellings: Spellings::of(secrets)?,
        whole_values,
    };

    redactor.clean_json("", &mut image.config.document);
    let command = &mut image.command;
    redactor.clean_words(command.entrypoint.iter_mut().chain(&mut command.cmd));
    let objects = if let Source::Built(built) = &mut image.source {
        &mut built.objects[..]
    } else {
        &mut []
    };
    for object in objects {
        if let Some(cleaned) = recipe_of(object).and_then(|recipe| redactor.cleaned("", &recipe)) {
            object.data = Blob::of_bytes(cleaned.into_bytes());
        }
    }
    for (path, text) in launcher_texts(image) {
        if let Some(cleaned) = redactor.cleaned_file(&path, &text) {
            image.set_script(&path, cleaned)?;
        }
    }
    Ok(())
}

impl Redactor<'_> {
    /// Nothing where the text holds no secret. `key` is the label or flag that the text is the value of.
    fn cleaned(&self, key: &str, text: &str) -> Option<String> {
        if self
            .whole_values
            .contains(&(key.trim_start_matches('-'), text))
        {
            return Some(REMOVED.into());
        }
        let cleaned = self.spellings.replaced(text, REMOVED);
        (cleaned != text).then_some(cleaned)
    }

    fn clean_words<'w>(&self, words: impl Iterator<Item = &'w mut String>) {
        let mut before = String::new();
        for word in words {
            if let Some(cleaned) = self.cleaned(&before, word) {
                *word = cleaned;
            }
            before.clone_from(word);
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
                self.clean_words(items.iter_mut().filter_map(|item| match item {
                    Value::String(word) => Some(word),
                    _ => None,
                }));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_json(key, item)),
            Value::Object(map) => map
                .iter_mut()
                .for_each(|(key, item)| self.clean_json(key, item)),
            _ => {}
        }
    }

    fn cleaned_file(&self, path: &Path, text: &str) -> Option<String> {
        if path == Path::new(LABELS)
            && let Ok(labels) = serde_json::from_str::<Value>(text)
        {
            let mut cleaned = labels.clone();
            self.clean_json("", &mut cleaned);
            return (cleaned != labels).then(|| format!("{cleaned:#}"));
        }
        self.cleaned("", text)
    }
}
