//! What the walk knows of an object.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use indexmap::IndexMap;
use ruff_python_ast::name::Name;
use ruff_text_size::TextRange;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::exception::{Exception, Lineage};
use super::stack::with_room;
use crate::formats::python::Syntax;

/// Longer texts and containers are data, on which no import depends.
pub const LONGEST_TEXT: usize = 1024;
pub const MOST_ITEMS: usize = 2048;
/// How deep containers are compared.
const DEEPEST_COMPARISON: usize = 4;

/// An index into the walker's modules.
pub type ModuleId = usize;

/// An object. Instances of classes are not modelled, so most values are unknown.
#[derive(Clone)]
pub enum Value {
    Unknown,
    /// Something that is true and not `None`. As a context manager, it lets exceptions through.
    Object,
    None,
    Bool(bool),
    Int(i64),
    Text(Rc<str>),
    /// A `pathlib.Path`.
    Path(Rc<str>),
    Sequence(Rc<Sequence>),
    Dict(Rc<Dict>),
    Module(ModuleId),
    /// The dictionary of a module's names.
    Globals(ModuleId),
    Function(Rc<PlainFunction>),
    Class(Rc<Class>),
    Exception(Rc<Exception>),
    /// Something of the standard library, by its dotted name, such as `os.path.join`.
    Standard(Rc<str>),
}

/// A tuple, list or set.
pub struct Sequence {
    pub is_tuple: bool,
    pub items: RefCell<Vec<Value>>,
    /// Where this is false it has these items, in some order, and perhaps others.
    pub is_complete: Cell<bool>,
    /// For a tuple: the contents of its items have been forgotten.
    has_escaped: Cell<bool>,
}

/// A dictionary, as far as its keys are text.
pub struct Dict {
    pub entries: RefCell<IndexMap<Rc<str>, Value, FxBuildHasher>>,
    pub is_complete: Cell<bool>,
}

/// A function. Its tree is dropped with its module's, and parsed again if it is ever called.
pub struct PlainFunction {
    pub module: ModuleId,
    /// From its name to the end of its body.
    pub range: TextRange,
    /// In the order of the parameters that have one.
    pub defaults: Vec<Value>,
    pub closure: Option<Rc<Scope>>,
}

/// A class. Its attributes are not modelled.
pub struct Class {
    pub lineage: Rc<Lineage>,
    /// False where making an instance can give no module new names.
    pub may_fill_a_module: bool,
}

/// A function's text, parsed.
pub struct ParsedFunction {
    pub syntax: Syntax,
    pub is_generator: bool,
}

/// The names of a module, class or call.
#[derive(Default)]
pub struct Scope {
    pub names: RefCell<FxHashMap<Name, Binding>>,
    pub parent: Option<Rc<Scope>>,
    /// How often unknown code may have overwritten its names.
    generation: Cell<u32>,
}

/// What a name stands for.
#[derive(Clone)]
pub struct Binding {
    pub value: Value,
    /// False where only code that may not have run binds it.
    pub is_sure: bool,
    /// The scope's generation when the name was bound.
    generation: u32,
}

impl Binding {
    /// Returns the same binding with an unknown value.
    pub fn without_value(self) -> Self {
        Self {
            value: Value::Unknown,
            ..self
        }
    }
}

/// Whether a name is one such as `__path__`, which only Python and a module's own statements bind.
pub fn is_special(name: &str) -> bool {
    name.starts_with("__") && name.ends_with("__")
}

impl Value {
    /// Returns a string, or an unknown value for one that is too long to keep.
    pub fn text(text: &str) -> Self {
        if text.len() > LONGEST_TEXT {
            Self::Unknown
        } else {
            Self::Text(text.into())
        }
    }

    /// Returns a boolean, or an unknown value for `None`.
    pub fn from_truth(truth: Option<bool>) -> Self {
        truth.map_or(Self::Unknown, Self::Bool)
    }

    pub fn tuple(items: Vec<Self>) -> Self {
        Self::sequence(true, items)
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::sequence(false, items)
    }

    /// Returns a tuple or a list, or an unknown value for one that is too long to keep.
    pub fn sequence(is_tuple: bool, items: Vec<Self>) -> Self {
        if items.len() > MOST_ITEMS {
            return Self::Unknown;
        }
        Self::Sequence(Rc::new(Sequence {
            is_tuple,
            items: items.into(),
            is_complete: true.into(),
            has_escaped: false.into(),
        }))
    }

    pub fn is_constant(&self) -> bool {
        matches!(
            self,
            Self::None | Self::Bool(_) | Self::Int(_) | Self::Text(_)
        )
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns what `os.fspath` gives, or `None` if that is unknown.
    pub fn as_path(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Path(text) => Some(text),
            _ => None,
        }
    }

    /// Returns what `str` gives, or `None` if that is unknown.
    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::Int(number) => Some(number.to_string()),
            _ => self.as_path().map(String::from),
        }
    }

    /// Returns what `bool` gives, or `None` if that is unknown.
    pub fn truth(&self) -> Option<bool> {
        let by_length =
            |length: usize, is_complete: bool| (length > 0 || is_complete).then_some(length > 0);
        match self {
            Self::Unknown | Self::Standard(_) => None,
            Self::None => Some(false),
            Self::Bool(truth) => Some(*truth),
            Self::Int(number) => Some(*number != 0),
            Self::Text(text) => Some(!text.is_empty()),
            Self::Sequence(sequence) => {
                by_length(sequence.items.borrow().len(), sequence.is_complete.get())
            }
            Self::Dict(dict) => by_length(dict.entries.borrow().len(), dict.is_complete.get()),
            _ => Some(true),
        }
    }

    /// Returns what a loop over it yields, or `None` unless all of that is known.
    pub fn items(&self) -> Option<Vec<Self>> {
        match self {
            Self::Sequence(sequence) if sequence.is_complete.get() => {
                Some(sequence.items.borrow().clone())
            }
            Self::Dict(dict) if dict.is_complete.get() => Some(
                dict.entries
                    .borrow()
                    .keys()
                    .cloned()
                    .map(Self::Text)
                    .collect(),
            ),
            _ => None,
        }
    }

    /// Whether the two are certainly one object, or equal constants.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Sequence(one), Self::Sequence(other)) => Rc::ptr_eq(one, other),
            (Self::Dict(one), Self::Dict(other)) => Rc::ptr_eq(one, other),
            (Self::Function(one), Self::Function(other)) => Rc::ptr_eq(one, other),
            (Self::Class(one), Self::Class(other)) => Rc::ptr_eq(one, other),
            (Self::Standard(one), Self::Standard(other)) => one == other,
            _ => self.equals(other) == Some(true),
        }
    }

    /// Returns what `==` gives, or `None` if that is unknown.
    pub fn equals(&self, other: &Self) -> Option<bool> {
        self.equals_within(other, DEEPEST_COMPARISON)
    }

    /// As `equals`, but looks into tuples only to this depth.
    fn equals_within(&self, other: &Self, depth: usize) -> Option<bool> {
        match (self, other) {
            (Self::Unknown | Self::Standard(_), _) | (_, Self::Unknown | Self::Standard(_)) => None,
            (Self::None, Self::None) => Some(true),
            (Self::None, _) | (_, Self::None) => Some(false),
            (Self::Bool(one), Self::Bool(other)) => Some(one == other),
            (Self::Int(one), Self::Int(other)) => Some(one == other),
            (Self::Text(one), Self::Text(other)) => Some(one == other),
            (Self::Module(one), Self::Module(other)) => Some(one == other),
            (Self::Sequence(one), Self::Sequence(two))
                if one.is_tuple && two.is_tuple && depth > 0 =>
            {
                let ones = self.items()?;
                let others = other.items()?;
                if ones.len() != others.len() {
                    return Some(false);
                }
                for (one, other) in ones.iter().zip(&others) {
                    if !one.equals_within(other, depth - 1)? {
                        return Some(false);
                    }
                }
                Some(true)
            }
            _ => None,
        }
    }

    /// Makes the contents of a container unknown, because code that is not followed may change them.
    pub fn forget_contents(&self) {
        let contents: Vec<Self> = match self {
            Self::Sequence(sequence) if !sequence.is_tuple => {
                sequence.is_complete.set(false);
                sequence.items.take()
            }
            Self::Sequence(tuple) if !tuple.has_escaped.replace(true) => {
                tuple.items.borrow().clone()
            }
            Self::Dict(dict) => {
                dict.is_complete.set(false);
                dict.entries.take().into_values().collect()
            }
            _ => return,
        };
        with_room(|| contents.iter().for_each(Self::forget_contents));
    }
}

impl Dict {
    pub fn new() -> Self {
        Self {
            entries: RefCell::default(),
            is_complete: true.into(),
        }
    }

    pub fn get(&self, key: &str) -> Option<Value> {
        self.entries.borrow().get(key).cloned()
    }

    /// Stores an item. If the key or the store itself is uncertain, whatever it could overwrite becomes unknown.
    pub fn set(&self, key: &Value, value: Value, is_certain: bool) {
        let mut entries = self.entries.borrow_mut();
        match key {
            Value::Text(key) if is_certain && entries.len() < MOST_ITEMS => {
                entries.insert(key.clone(), value);
                return;
            }
            Value::Text(key) => {
                if let Some(old) = entries.get_mut(key) {
                    *old = Value::Unknown;
                }
            }
            Value::Unknown => entries.values_mut().for_each(|old| *old = Value::Unknown),
            _ => {}
        }
        self.is_complete.set(false);
        drop(entries);
        value.forget_contents();
    }
}

impl Scope {
    /// Returns an empty scope whose code also sees the names of `parent`.
    pub fn inside(parent: Option<Rc<Self>>) -> Rc<Self> {
        Rc::new(Self {
            names: RefCell::default(),
            parent,
            generation: Cell::default(),
        })
    }

    /// Returns a name's binding in this scope alone.
    pub fn get(&self, name: &str) -> Option<Binding> {
        let binding = self.names.borrow().get(name).cloned()?;
        let is_current = binding.generation == self.generation.get();
        // Whoever binds a module's name again binds it to the same module.
        let is_lasting =
            || is_special(name) || matches!(binding.value, Value::Module(_) | Value::Standard(_));
        Some(if is_current || is_lasting() {
            binding
        } else {
            binding.without_value()
        })
    }

    /// Makes the present values unknown, except modules and special names. The names stay bound.
    pub fn forget_values(&self) {
        self.generation.set(self.generation.get().wrapping_add(1));
    }

    /// Binds a name. A binding that may not happen leaves a name that stands for either value.
    pub fn bind(&self, name: &str, value: Value, is_certain: bool) {
        let (value, is_sure) = match self.get(name) {
            _ if is_certain => (value, true),
            Some(old) if old.value.is_same(&value) => return,
            // Code that uses the name has either this module or a NameError.
            None if matches!(value, Value::Module(_)) => (value, false),
            old => {
                value.forget_contents();
                if let Some(old) = &old {
                    old.value.forget_contents();
                }
                (Value::Unknown, old.is_some_and(|old| old.is_sure))
            }
        };
        let binding = Binding {
            value,
            is_sure,
            generation: self.generation.get(),
        };
        self.names.borrow_mut().insert(name.into(), binding);
    }
}

// Values can be nested without limit, and are dropped by recursion.

impl Drop for Sequence {
    fn drop(&mut self) {
        with_room(|| self.items.get_mut().clear());
    }
}

impl Drop for Dict {
    fn drop(&mut self) {
        with_room(|| self.entries.get_mut().clear());
    }
}

impl Drop for PlainFunction {
    fn drop(&mut self) {
        with_room(|| {
            self.defaults.clear();
            self.closure = None;
        });
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        with_room(|| self.parent = None);
    }
}
