//! The built-in functions that decide what a module imports and binds.

use std::collections::BTreeSet;

use super::attributes::Lookup;
use super::value::{Dict, Value};
use super::walker::{Flow, Walker};

/// The built-in functions that the walk knows. Those without a model cannot change their arguments.
const FUNCTIONS: [&str; 30] = [
    "__import__",
    "all",
    "any",
    "bool",
    "callable",
    "dict",
    "dir",
    "enumerate",
    "exec",
    "frozenset",
    "getattr",
    "globals",
    "hasattr",
    "int",
    "isinstance",
    "len",
    "list",
    "locals",
    "object",
    "open",
    "print",
    "range",
    "repr",
    "set",
    "setattr",
    "sorted",
    "str",
    "tuple",
    "type",
    "vars",
];

/// Returns the built-in object of this name, or `None` if it is not known to be one.
pub fn builtin(name: &str) -> Option<Value> {
    let is_exception = name.ends_with("Error")
        || name.ends_with("Exception")
        || name.ends_with("Warning")
        || name == "SystemExit";
    if FUNCTIONS.contains(&name) || (is_exception && name != "WindowsError") {
        return Some(Value::Standard(format!("builtins.{name}").into()));
    }
    None
}

/// Whether a name is one such as `__NUMPY_SETUP__`, which only a package's `setup.py` adds to the built-in ones.
pub fn is_flag_of_a_build(name: &str) -> bool {
    name.starts_with("__") && name.ends_with("__") && !name.contains(char::is_lowercase)
}

impl Walker<'_> {
    /// Calls a built-in function by its model. The result of one without a model is unknown.
    pub fn call_builtin(&mut self, name: &str, arguments: &[Value]) -> Flow<Value> {
        let own_module = self.run.frame.module;
        let result = match (name, arguments) {
            ("globals", []) => Some(Value::Globals(own_module)),
            ("locals" | "vars", []) if self.run.frame.locals.is_none() => {
                Some(Value::Globals(own_module))
            }
            ("vars", [Value::Module(module)]) => Some(Value::Globals(*module)),
            ("getattr", [owner @ Value::Module(_), Value::Text(name)]) => {
                Some(self.attribute(owner, name)?)
            }
            ("getattr", [Value::Module(module), Value::Text(name), default]) => {
                Some(match self.ask_whether(*module, name)? {
                    Lookup::Has(value) => value,
                    Lookup::Lacks => default.clone(),
                    Lookup::Unknown => Value::Unknown,
                })
            }
            ("hasattr", [Value::Module(module), Value::Text(name)]) => {
                Some(match self.ask_whether(*module, name)? {
                    Lookup::Has(_) => Value::Bool(true),
                    Lookup::Lacks => Value::Bool(false),
                    Lookup::Unknown => Value::Unknown,
                })
            }
            ("setattr", [owner, name, value]) => {
                self.set_attribute(owner, name.as_text(), value.clone());
                Some(Value::None)
            }
            ("exec", _) => {
                self.open(own_module);
                for argument in arguments {
                    self.give_away(argument);
                }
                None
            }
            _ => pure_function(name, arguments),
        };
        match result {
            Some(value) => Ok(value),
            None => self.unknown(),
        }
    }

    /// As `ask`, but a name that may not be there is unknown.
    fn ask_whether(&mut self, module: usize, name: &str) -> Flow<Lookup> {
        let is_sure = self
            .bound_in(module, name)
            .is_some_and(|binding| binding.is_sure);
        Ok(match self.ask(module, name)? {
            Lookup::Has(_) if !is_sure => Lookup::Unknown,
            answer => answer,
        })
    }
}

/// Calls a built-in function that changes nothing. Returns `None` if it has no model, or may raise.
fn pure_function(name: &str, arguments: &[Value]) -> Option<Value> {
    match (name, arguments) {
        ("print" | "isinstance" | "hasattr" | "callable" | "dir" | "repr" | "type", _) => {
            Some(Value::Unknown)
        }
        ("object", []) => Some(Value::Object),
        ("dict", []) => Some(Value::Dict(Dict::new().into())),
        ("list" | "set" | "frozenset", []) => Some(Value::list(Vec::new())),
        ("set" | "frozenset", [items]) => distinct_texts(&items.items()?),
        ("list", [items]) => Some(Value::list(items.items()?)),
        ("tuple", [items]) => Some(Value::tuple(items.items()?)),
        ("bool", [value]) => Some(Value::from_truth(value.truth())),
        ("str", [value]) => Some(
            value
                .to_text()
                .map_or(Value::Unknown, |text| Value::text(&text)),
        ),
        ("int", [value]) => Some(Value::Int(value.to_text()?.parse().ok()?)),
        // A list may stand for a set, which has fewer items. An empty one has none either way.
        ("len", [Value::Sequence(sequence)])
            if sequence.is_tuple || sequence.items.borrow().len() <= 1 =>
        {
            Some(Value::Int(arguments[0].items()?.len() as i64))
        }
        ("any", [items]) => find_truth(items, true),
        ("all", [items]) => find_truth(items, false),
        _ => None,
    }
}

/// Returns what `set` makes of these items, or `None` unless each is a text.
fn distinct_texts(items: &[Value]) -> Option<Value> {
    let texts: BTreeSet<&str> = items.iter().map(Value::as_text).collect::<Option<_>>()?;
    Some(Value::list(texts.into_iter().map(Value::text).collect()))
}

/// Does what `any` does, if a true item is wanted, or what `all` does. Returns `None` if the result is unknown.
fn find_truth(items: &Value, wanted: bool) -> Option<Value> {
    let truths: Vec<Option<bool>> = items.items()?.iter().map(Value::truth).collect();
    if truths.contains(&Some(wanted)) {
        return Some(Value::Bool(wanted));
    }
    (!truths.contains(&None)).then_some(Value::Bool(!wanted))
}
