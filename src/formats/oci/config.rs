//! The image config, edited in place so that fields this tool does not know survive.

use serde_json::{Map, Value, json};

use super::digest::Digest;
use super::manifest::parse_json;
use super::platform::Platform;
use crate::common::error::{Result, bail};
use crate::common::limits;

/// An image's config as JSON, beside the bytes that it was read from, whose digest is the image's id.
#[derive(Clone, Debug)]
pub struct Config {
    raw: Vec<u8>,
    pub document: Value,
}

/// Returns a field of an object, or `null` if it is missing.
/// Case is ignored, because Go matches JSON keys that way and so the runtimes do too.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    match spelling(object, key) {
        Some(name) => &object[name],
        None => &Value::Null,
    }
}

/// Returns a field for editing. It creates the field, and the object around it, if they are missing.
fn field_mut<'a>(object: &'a mut Value, key: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = Value::Object(Map::new());
    }
    let name = spelling(object, key).unwrap_or(key).to_owned();
    &mut object[name]
}

/// Returns `key` as this object spells it. Of several spellings, the last counts.
fn spelling<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    let mut names = object.as_object()?.keys().map(String::as_str);
    names.rfind(|name| name.eq_ignore_ascii_case(key))
}

/// Returns the text of a field, or an empty string if the field is missing or is not text.
fn text_field<'a>(object: &'a Value, key: &str) -> &'a str {
    field(object, key).as_str().unwrap_or_default()
}

/// Whether the value can be read as a list of strings.
/// One string passes for a list, and `null` for an empty list or string.
fn is_list_of_strings(value: &Value) -> bool {
    match value {
        Value::Null | Value::String(_) => true,
        Value::Array(items) => items.iter().all(|item| item.is_string() || item.is_null()),
        _ => false,
    }
}

/// Reads a value as a list of strings. One string is a list of one, and an item that is not text is empty.
fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items
            .iter()
            .map(|item| item.as_str().unwrap_or_default().to_owned())
            .collect(),
        _ => Vec::new(),
    }
}

impl Config {
    pub fn parse(raw: Vec<u8>) -> Result<Self> {
        let config = Self {
            document: parse_json(&raw)?,
            raw,
        };
        if !config.document.is_object()
            || !matches!(config.runtime_section(), Value::Object(_) | Value::Null)
        {
            bail!("it is not an image config");
        }
        for key in ["Env", "Entrypoint", "Cmd"] {
            if !is_list_of_strings(config.setting(key)) {
                bail!("its {key} is not a list of strings");
            }
        }
        if config.list("Env").len() > limits::ENV_ENTRIES {
            bail!(
                "its Env has more entries than the limit of {}",
                limits::ENV_ENTRIES
            );
        }
        Ok(config)
    }

    /// Makes a config for an input that has none, or has only the inner `config` section.
    pub fn synthetic(architecture: &str, runtime_section: Value) -> Self {
        let document =
            json!({"architecture": architecture, "os": "linux", "config": runtime_section});
        Self {
            raw: document.to_string().into_bytes(),
            document,
        }
    }

    /// Serialises the config. If it has not changed, this returns the original bytes, so that the image keeps its id.
    pub fn bytes(&self) -> Vec<u8> {
        let unchanged = serde_json::from_slice::<Value>(&self.raw)
            .is_ok_and(|original| original == self.document);
        if unchanged {
            self.raw.clone()
        } else {
            self.document.to_string().into_bytes()
        }
    }

    /// Returns the digest of the config as it was read, before any edit.
    pub fn original_digest(&self) -> Digest {
        Digest::of(&self.raw)
    }

    /// Returns the inner `config` object. It holds Env, Cmd and the other settings that the methods below take by key.
    pub fn runtime_section(&self) -> &Value {
        field(&self.document, "config")
    }

    fn setting(&self, key: &str) -> &Value {
        field(self.runtime_section(), key)
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        strings(self.setting(key))
    }

    pub fn text(&self, key: &str) -> &str {
        text_field(self.runtime_section(), key)
    }

    /// Returns the pairs of a setting such as Labels or Volumes. A value that is not text is read as empty.
    pub fn map(&self, key: &str) -> Vec<(&str, &str)> {
        let pairs = self.setting(key).as_object().into_iter().flatten();
        pairs
            .map(|(name, value)| (name.as_str(), value.as_str().unwrap_or_default()))
            .collect()
    }

    /// Sets a list such as Env or Cmd. A list that has these items already stays as it was written.
    pub fn set_list(&mut self, key: &str, items: &[String]) {
        if !self.setting(key).is_string() && self.list(key) == items {
            return;
        }
        let value = if items.is_empty() {
            Value::Null
        } else {
            json!(items)
        };
        let runtime_section = field_mut(&mut self.document, "config");
        *field_mut(runtime_section, key) = value;
    }

    pub fn set_label(&mut self, name: &str, value: &str) {
        let labels = field_mut(field_mut(&mut self.document, "config"), "Labels");
        *field_mut(labels, name) = value.into();
    }

    pub fn platform(&self) -> Platform {
        let platform = Platform {
            os: text_field(&self.document, "os").into(),
            architecture: text_field(&self.document, "architecture").into(),
            variant: text_field(&self.document, "variant").into(),
        };
        platform.normalised()
    }

    pub fn set_platform(&mut self, platform: &Platform) {
        *field_mut(&mut self.document, "os") = json!(platform.os);
        *field_mut(&mut self.document, "architecture") = json!(platform.architecture);
    }

    pub fn created(&self) -> Option<jiff::Timestamp> {
        field(&self.document, "created").as_str()?.parse().ok()
    }

    pub fn diff_ids(&self) -> Result<Vec<Digest>> {
        let rootfs = field(&self.document, "rootfs");
        let ids = strings(field(rootfs, "diff_ids"));
        ids.iter().map(|id| Digest::parse(id)).collect()
    }

    pub fn set_diff_ids(&mut self, ids: &[Digest]) {
        let rootfs = field_mut(&mut self.document, "rootfs");
        *field_mut(rootfs, "type") = json!("layers");
        *field_mut(rootfs, "diff_ids") = ids.iter().map(Digest::to_string).collect();
    }

    /// Returns each build step's command, and whether the step made a layer.
    pub fn history(&self) -> Vec<(&str, bool)> {
        let Value::Array(steps) = field(&self.document, "history") else {
            return Vec::new();
        };
        let mut history = Vec::new();
        for step in steps {
            let has_layer = field(step, "empty_layer") != true;
            history.push((text_field(step, "created_by"), has_layer));
        }
        history
    }

    /// Adds a step for a new layer to the history, if there is a history. podman insists that it matches the layers.
    pub fn record_layer(&mut self, created_by: &str) {
        if !self.history().is_empty()
            && let Value::Array(steps) = field_mut(&mut self.document, "history")
        {
            steps.push(json!({"created_by": created_by}));
        }
    }

    /// Replaces the command that the history records for one build step.
    pub fn set_step(&mut self, index: usize, created_by: &str) {
        if let Some(step) = field_mut(&mut self.document, "history").get_mut(index) {
            *field_mut(step, "created_by") = json!(created_by);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads_and_keeps_the_bytes() {
        let raw = br#"{ "config": {"env": ["A=1", null], "Cmd": "sh", "Labels": {"a": null}, "Shell": ["x"]} }"#;
        let mut config = Config::parse(raw.to_vec()).unwrap();
        assert_eq!(config.list("Env"), ["A=1", ""]);
        assert_eq!(config.list("Cmd"), ["sh"]);
        assert_eq!(config.bytes(), raw);
        config.set_list("Env", &["B=2".into()]);
        let edited = r#"{"config":{"env":["B=2"],"Cmd":"sh","Labels":{"a":null},"Shell":["x"]}}"#;
        assert_eq!(String::from_utf8(config.bytes()).unwrap(), edited);
    }

    #[test]
    fn names_what_is_wrong() {
        let error = |raw: &[u8]| Config::parse(raw.to_vec()).unwrap_err().to_string();
        assert!(error(br#"{"config": {"Env": {"A": "1"}}}"#).contains("Env is not a list"));
        assert!(error(b"{\"a\": \"\xff\"}").contains("UTF-8"));
    }
}
