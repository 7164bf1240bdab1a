//! Items of containers, among them a module's globals, `sys.modules`, `sys.path` and `os.environ`.

use ruff_python_ast::{self as ast, Expr};

use super::value::Value;
use super::walker::{Flow, Walker};

impl Walker<'_> {
    /// Evaluates `container[key]` or a slice.
    pub fn subscript(&mut self, subscript: &ast::ExprSubscript) -> Flow<Value> {
        let container = self.evaluate(&subscript.value)?;
        let found = if let Expr::Slice(slice) = &*subscript.slice {
            self.slice(&container, slice)?
        } else {
            let key = self.evaluate(&subscript.slice)?;
            self.item(&container, &key)
        };
        match found {
            Some(value) => Ok(value),
            None => self.unknown(),
        }
    }

    /// Returns an item of a container, or `None` if it is absent or unknown.
    pub fn item(&mut self, container: &Value, key: &Value) -> Option<Value> {
        match (container, key) {
            (Value::Sequence(sequence), Value::Int(index)) if sequence.is_complete.get() => {
                let items = sequence.items.borrow();
                items.get(position(*index, items.len())?).cloned()
            }
            (Value::Dict(dict), Value::Text(name)) => {
                let value = dict.get(name);
                self.noting_recognition(key, Some(value.is_some()));
                value
            }
            (Value::Globals(module), Value::Text(name)) => {
                Some(self.bound_in(*module, name)?.value)
            }
            (Value::Standard(object), Value::Text(name)) => match &**object {
                "os.environ" => self.world.variable(name)?.map(Value::text),
                // Another module may be there only because an earlier import of the walk brought it.
                "sys.modules" => {
                    let module = *self.by_name.get(name)?;
                    self.modules[module]
                        .is_running()
                        .then_some(Value::Module(module))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Returns a slice of a text or a sequence, or `None` if it is unknown.
    fn slice(&mut self, container: &Value, slice: &ast::ExprSlice) -> Flow<Option<Value>> {
        let mut bounds = [0, i64::MAX];
        for (bound, expression) in bounds.iter_mut().zip([&slice.lower, &slice.upper]) {
            if let Some(expression) = expression {
                let Value::Int(index) = self.evaluate(expression)? else {
                    return Ok(None);
                };
                *bound = index;
            }
        }
        let range = |length: usize| {
            let [start, end] = bounds.map(|index| position(index, length).unwrap_or(0).min(length));
            start..end.max(start)
        };
        Ok(match container {
            _ if slice.step.is_some() => None,
            Value::Text(text) if text.is_ascii() => Some(Value::text(&text[range(text.len())])),
            Value::Sequence(sequence) => {
                let items = container.items();
                items.map(|items| {
                    Value::sequence(sequence.is_tuple, items[range(items.len())].to_vec())
                })
            }
            _ => None,
        })
    }

    /// Returns what `item in container` gives, or `None` if that is unknown.
    pub fn contains(&mut self, container: &Value, item: &Value) -> Option<bool> {
        let answer = match (container, item) {
            (Value::Text(text), Value::Text(part)) => return Some(text.contains(&**part)),
            (Value::Sequence(sequence), _) => {
                let items = sequence.items.borrow();
                let is_among = items.iter().any(|other| other.equals(item) == Some(true));
                let is_decided = || {
                    sequence.is_complete.get()
                        && items.iter().all(|other| other.equals(item).is_some())
                };
                (is_among || is_decided()).then_some(is_among)
            }
            (Value::Dict(dict), Value::Text(key)) => {
                let is_among = dict.get(key).is_some();
                (is_among || dict.is_complete.get()).then_some(is_among)
            }
            (Value::Standard(object), Value::Text(name)) if &**object == "os.environ" => {
                Some(self.world.variable(name)?.is_some())
            }
            _ => None,
        };
        self.noting_recognition(item, answer)
    }

    /// Passes on whether `value` was found somewhere, and notes if it is the name that `__getattr__` was asked for.
    pub fn noting_recognition(&mut self, value: &Value, is_found: Option<bool>) -> Option<bool> {
        if let Some((asked, is_recognised)) = &mut self.asked_name {
            *is_recognised |= is_found == Some(true) && value.as_text() == Some(asked);
        }
        is_found
    }

    /// Runs `container[key] = value`.
    pub fn set_item(&mut self, container: &Value, key: &Value, value: Value) {
        match container {
            Value::Dict(dict) => dict.set(key, value, self.is_certain()),
            Value::Globals(module) => {
                self.set_attribute(&Value::Module(*module), key.as_text(), value)
            }
            Value::Standard(object) => match &**object {
                "sys.path" => self.lose_search_path(),
                "sys.modules" => self.register(key.as_text(), &value),
                "os.environ" => self.world.forget_variable(key.as_text()),
                _ => self.lose_track_of(&value),
            },
            _ => {
                container.forget_contents();
                self.lose_track_of(&value);
                self.may_raise();
            }
        }
    }

    /// Calls a method of `sys.modules` or `os.environ`. Returns `None` for any other function.
    pub fn call_on_standard_container(
        &mut self,
        function: &str,
        arguments: &[Value],
    ) -> Option<Value> {
        match (function, arguments) {
            ("os.environ.get" | "os.getenv", [Value::Text(name), default @ ..]) => {
                Some(match self.world.variable(name) {
                    Some(Some(value)) => Value::text(value),
                    Some(None) => default.first().cloned().unwrap_or(Value::None),
                    None => Value::Unknown,
                })
            }
            ("os.environ.update", [new @ Value::Dict(_)]) => {
                for name in new.items().unwrap_or_else(|| vec![Value::Unknown]) {
                    self.world.forget_variable(name.as_text());
                }
                Some(Value::None)
            }
            ("os.environ.pop", _) => {
                self.world
                    .remove_variable(arguments.first().and_then(Value::as_text));
                Some(Value::Unknown)
            }
            ("os.environ.setdefault" | "os.environ.update", _) => {
                self.world
                    .forget_variable(arguments.first().and_then(Value::as_text));
                Some(Value::Unknown)
            }
            ("sys.modules.get", [name, ..]) => Some(
                self.item(&Value::Standard("sys.modules".into()), name)
                    .unwrap_or(Value::Unknown),
            ),
            ("sys.modules.setdefault" | "sys.modules.update", _) => {
                self.register(arguments.first().and_then(Value::as_text), &Value::Unknown);
                Some(Value::Unknown)
            }
            _ => None,
        }
    }
}

/// Turns an index into a position from the start. A negative index counts from the end.
fn position(index: i64, length: usize) -> Option<usize> {
    let from_start = if index < 0 {
        index + length as i64
    } else {
        index
    };
    from_start.try_into().ok()
}
