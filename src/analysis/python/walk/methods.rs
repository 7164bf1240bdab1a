//! Methods of texts, lists, dictionaries and paths.

use std::rc::Rc;

use super::operators::fill;
use super::value::{Dict, MOST_ITEMS, Sequence, Value};
use super::walker::{Flow, Walker};

impl Walker<'_> {
    /// Calls a method by its model. One without a model may change its owner and its arguments.
    pub fn call_method(&mut self, owner: &Value, method: &str, arguments: &[Value]) -> Flow<Value> {
        let result = match owner {
            Value::Text(text) => text_method(text, method, arguments),
            Value::Path(path) => self.path_method(path, method, arguments),
            Value::Sequence(list) => self.list_method(list, method, arguments),
            Value::Dict(dict) => self.dict_method(dict, method, arguments),
            Value::Globals(_) if matches!(method, "get" | "keys" | "items" | "values" | "copy") => {
                Some(Value::Unknown)
            }
            _ => None,
        };
        if let Some(value) = result {
            return Ok(value);
        }
        // A text changes nothing, and is no module's name here.
        if owner.as_text().is_none() {
            self.lose_track_of(owner);
            for argument in arguments {
                self.give_away(argument);
            }
        }
        self.unknown()
    }

    /// Calls a method of a list. Returns `None` for one that has no model.
    fn list_method(
        &mut self,
        list: &Rc<Sequence>,
        method: &str,
        arguments: &[Value],
    ) -> Option<Value> {
        let added = match (method, arguments) {
            ("append", [item]) => Some(vec![item.clone()]),
            ("extend", [items]) => items.items(),
            ("copy", []) => return Some(Value::list(Value::Sequence(list.clone()).items()?)),
            _ => return None,
        };
        let mut items = list.items.borrow_mut();
        match added {
            Some(added) if self.is_certain() && items.len() + added.len() <= MOST_ITEMS => {
                items.extend(added)
            }
            _ => list.is_complete.set(false),
        }
        Some(Value::None)
    }

    /// Calls a method of a dictionary. Returns `None` for one that has no model.
    fn dict_method(&mut self, dict: &Rc<Dict>, method: &str, arguments: &[Value]) -> Option<Value> {
        let whole = Value::Dict(dict.clone());
        match (method, arguments) {
            ("get", [key @ Value::Text(_), default @ ..]) => Some(match self.item(&whole, key) {
                Some(value) => value,
                None if dict.is_complete.get() => default.first().cloned().unwrap_or(Value::None),
                None => Value::Unknown,
            }),
            ("keys" | "values" | "items", []) if dict.is_complete.get() => {
                let entries = dict.entries.borrow();
                let view = entries.iter().map(|(key, value)| match method {
                    "keys" => Value::Text(key.clone()),
                    "values" => value.clone(),
                    _ => Value::tuple(vec![Value::Text(key.clone()), value.clone()]),
                });
                Some(Value::list(view.collect()))
            }
            ("get" | "keys" | "values" | "items" | "copy", _) => Some(Value::Unknown),
            ("update", [Value::Dict(other)]) if other.is_complete.get() => {
                let entries = other.entries.borrow().clone();
                for (key, value) in entries {
                    dict.set(&Value::Text(key), value, self.is_certain());
                }
                Some(Value::None)
            }
            _ => None,
        }
    }
}

/// Calls a method of a string. Returns `None` for one that has no model.
fn text_method(text: &str, method: &str, arguments: &[Value]) -> Option<Value> {
    match (method, arguments) {
        ("lower", []) => Some(Value::text(&text.to_lowercase())),
        ("upper", []) => Some(Value::text(&text.to_uppercase())),
        ("strip", []) => Some(Value::text(text.trim())),
        ("startswith", [starts]) => any_text(starts, |start| text.starts_with(start)),
        ("endswith", [ends]) => any_text(ends, |end| text.ends_with(end)),
        ("replace", [Value::Text(old), Value::Text(new)]) => {
            Some(Value::text(&text.replace(&**old, new)))
        }
        ("split", [Value::Text(separator)]) if !separator.is_empty() => Some(Value::list(
            text.split(&**separator).map(Value::text).collect(),
        )),
        ("join", [parts]) => {
            let parts = parts.items()?;
            let texts: Option<Vec<&str>> = parts.iter().map(Value::as_text).collect();
            Some(Value::text(&texts?.join(text)))
        }
        ("format", _) if text.matches('{').count() == arguments.len() => {
            fill(text, "{}", arguments)
        }
        _ => None,
    }
}

/// Whether a text, or any in a tuple of them, passes the test. Returns `None` if that is unknown.
fn any_text(texts: &Value, test: impl Fn(&str) -> bool) -> Option<Value> {
    for text in texts.items().unwrap_or_else(|| vec![texts.clone()]) {
        if test(text.as_text()?) {
            return Some(Value::Bool(true));
        }
    }
    Some(Value::Bool(false))
}
