//! Exceptions, and which handlers catch them.

use std::rc::Rc;

use ruff_text_size::TextSize;

use crate::analysis::python::failure::Cause;

/// Each standard exception that the walk can raise, with its parent.
const PARENTS: [(&str, &str); 16] = [
    ("Exception", "BaseException"),
    ("SystemExit", "BaseException"),
    ("AssertionError", "Exception"),
    ("AttributeError", "Exception"),
    ("ImportError", "Exception"),
    ("ModuleNotFoundError", "ImportError"),
    ("PackageNotFoundError", "ModuleNotFoundError"),
    ("NameError", "Exception"),
    ("OSError", "Exception"),
    ("FileNotFoundError", "OSError"),
    ("RuntimeError", "Exception"),
    ("NotImplementedError", "RuntimeError"),
    ("SyntaxError", "Exception"),
    ("SystemError", "Exception"),
    ("TypeError", "Exception"),
    ("ValueError", "Exception"),
];
/// Longer chains of classes are not followed.
const MOST_ANCESTORS: usize = 32;

/// A class, by its own name and those of its ancestors.
pub struct Lineage {
    pub names: Vec<Rc<str>>,
    /// False where some base is unknown.
    pub is_complete: bool,
}

impl Lineage {
    /// Returns the lineage of a standard class, such as `builtins.ImportError`.
    pub fn of_standard(dotted: &str) -> Self {
        let mut name = match dotted.rsplit('.').next().unwrap_or(dotted) {
            "IOError" | "EnvironmentError" => "OSError",
            name => name,
        };
        let mut names = vec![name.into()];
        while let Some((_, parent)) = PARENTS.iter().find(|(child, _)| *child == name) {
            name = parent;
            names.push(name.into());
        }
        Self {
            names,
            is_complete: name == "BaseException",
        }
    }

    /// Returns the lineage of a new class. A base is `None` where it is unknown.
    pub fn deriving(name: &str, bases: &[Option<Rc<Self>>]) -> Self {
        let mut lineage = Self {
            names: vec![name.into()],
            is_complete: true,
        };
        for base in bases {
            match base {
                Some(base)
                    if base.is_exception()
                        && lineage.names.len() + base.names.len() < MOST_ANCESTORS =>
                {
                    lineage.names.extend(base.names.iter().cloned());
                    lineage.is_complete &= base.is_complete;
                }
                _ => lineage.is_complete = false,
            }
        }
        lineage
    }

    pub fn name(&self) -> &str {
        self.names.first().map_or("", |name| name)
    }

    pub fn is_exception(&self) -> bool {
        self.derives_from("BaseException")
    }

    pub fn derives_from(&self, name: &str) -> bool {
        self.names.iter().any(|known| **known == *name)
    }

    /// Whether `except handler` catches an instance of this class. Returns `None` if that is unknown.
    pub fn is_caught_by(&self, handler: &Self) -> Option<bool> {
        if self.derives_from(handler.name()) {
            return Some(true);
        }
        // `os.error` and its like are other names for OSError.
        (self.is_complete && handler.name() != "error").then_some(false)
    }
}

/// A cause, and the statement at which it arose.
#[derive(Clone)]
pub struct RaiseSite {
    pub cause: Cause,
    /// An index into the walker's modules.
    pub module: usize,
    pub offset: TextSize,
}

/// An instance of an exception class.
pub struct Exception {
    pub class: Rc<Lineage>,
    /// The site of the first exception in the chain that led to this one.
    pub origin: RaiseSite,
}
