//! Attributes, and when a module can be known to lack one.

use tracing::debug;

use super::paths;
use super::value::{Binding, ModuleId, Value};
use super::walker::{Flow, Stop, Walker};
use crate::analysis::python::failure::Cause;

/// How many public names of its own a module may have, and still be taken for one that native code fills.
const MOST_NAMES_OF_A_STUB: usize = 2;

/// What a module says when it is asked for a name.
pub enum Lookup {
    Has(Value),
    Lacks,
    Unknown,
}

impl Walker<'_> {
    /// Evaluates `owner.name`. Only a module can be known to lack it.
    pub fn attribute(&mut self, owner: &Value, name: &str) -> Flow<Value> {
        match owner {
            Value::Module(module) => match self.ask(*module, name)? {
                Lookup::Has(value) => Ok(value),
                Lookup::Lacks => {
                    let module = self.modules[*module].name.to_string();
                    Err(self.raise(
                        "AttributeError",
                        Cause::NoName {
                            module,
                            name: name.into(),
                        },
                    ))
                }
                Lookup::Unknown => self.unknown(),
            },
            Value::Standard(object) => Ok(self.standard_object(object, name)),
            _ => {
                if name == "f_globals" {
                    self.open(self.run.module);
                }
                match paths::attribute(owner, name).or_else(|| version_field(owner, name)) {
                    Some(value) => Ok(value),
                    None => {
                        // It is a method, which may be called from anywhere.
                        self.lose_track_of(owner);
                        self.unknown()
                    }
                }
            }
        }
    }

    /// Returns what other modules find bound to a module's attribute, before its `__getattr__` is asked.
    pub fn bound_in(&self, module: ModuleId, name: &str) -> Option<Binding> {
        let binding = self.global_binding(module, name)?;
        Some(if self.modules[module].is_opaque {
            binding.without_value()
        } else {
            binding
        })
    }

    /// Does what `getattr` does.
    pub fn ask(&mut self, module: ModuleId, name: &str) -> Flow<Lookup> {
        if name == "__dict__" {
            return Ok(Lookup::Has(Value::Globals(module)));
        }
        let binding = self.bound_in(module, name);
        if self.modules[module].is_standard {
            return Ok(self.ask_standard(module, name, binding));
        }
        if let Some(binding) = binding {
            if !binding.is_sure {
                self.may_raise();
            }
            return Ok(Lookup::Has(binding.value));
        }
        if !self.can_lack(module, name) {
            return Ok(self.unknown_attribute(
                module,
                name,
                "the module is half filled, or is filled from outside",
            ));
        }
        let is_absent = match self.bound_in(module, "__getattr__") {
            Some(hook) => return self.ask_hook(module, &hook.value, name),
            None => self.is_never_bound(module, name),
        };
        Ok(if is_absent {
            Lookup::Lacks
        } else {
            self.unknown_attribute(module, name, "code that is not followed may bind it")
        })
    }

    /// Logs why a name that was not seen being bound is not certainly absent. A native module's names are never seen,
    /// so those are left out.
    fn unknown_attribute(&self, module: ModuleId, name: &str, reason: &str) -> Lookup {
        let module = &self.modules[module];
        if !module.is_opaque {
            debug!(
                "{}: {}.{name} is not found, but {reason}",
                self.place(),
                module.name
            );
        }
        Lookup::Unknown
    }

    /// Looks a name up in a standard module, whose objects are known by their dotted names.
    fn ask_standard(&mut self, module: ModuleId, name: &str, binding: Option<Binding>) -> Lookup {
        let dotted = self.modules[module].name.clone();
        let value = self.standard_object(&dotted, name);
        match binding {
            _ if !matches!(value, Value::Standard(_)) => Lookup::Has(value),
            Some(Binding {
                value: Value::Module(inner),
                ..
            }) if name != "path" => Lookup::Has(Value::Module(inner)),
            Some(Binding { is_sure: true, .. }) => Lookup::Has(value),
            None if self.can_lack(module, name)
                && self.is_never_bound(module, name)
                && !self.has_hook_for_other_names(module) =>
            {
                Lookup::Lacks
            }
            _ => {
                if !self.is_modelled(&dotted, name) {
                    self.may_raise();
                }
                Lookup::Has(value)
            }
        }
    }

    /// Whether a standard module's `__getattr__` serves names that it does not spell, as that of `collections` does.
    fn has_hook_for_other_names(&self, module: ModuleId) -> bool {
        self.bound_in(module, "__getattr__").is_some()
            && &*self.modules[module].name == "collections"
    }

    /// Whether a module's own source can show that it lacks a name. A half-filled module may get the name yet, another
    /// module may patch it in, and native code may add any name to the modules of its own package.
    fn can_lack(&mut self, module: ModuleId, name: &str) -> bool {
        if self.may_be_patched_in(module, name) {
            return false;
        }
        let module = &self.modules[module];
        let is_own_package = module.top_level() == self.module().top_level();
        let is_filled_natively = is_own_package && self.world.has_native_code(module.top_level());
        let is_special = name.starts_with("__") && name != "__version__";
        !module.is_opaque && !module.is_running() && !is_filled_natively && !is_special
    }

    /// Whether a module may be there to be filled by its package's native code, as one that is all but empty is.
    fn is_left_for_native_code(&self, module: ModuleId) -> bool {
        let module = &self.modules[module];
        let names = module.scope.names.borrow();
        let mut public_names = names.keys().filter(|name| !name.starts_with('_'));
        let is_stub = module.folders.is_empty() && public_names.nth(MOST_NAMES_OF_A_STUB).is_none();
        is_stub && self.world.has_native_code(module.top_level())
    }

    /// Whether nothing that the walk passed over could have bound the name.
    fn is_never_bound(&mut self, module: ModuleId, name: &str) -> bool {
        !self.is_left_for_native_code(module)
            && !self.may_be_replaced(module)
            && !self.may_bind_unseen(module, name)
    }

    /// Runs a module's `__getattr__`. A name that it finds in a table of removed ones is gone, whatever else is unknown.
    fn ask_hook(&mut self, module: ModuleId, hook: &Value, name: &str) -> Flow<Lookup> {
        if !matches!(hook, Value::Function(_)) || !self.is_certain() {
            return Ok(self.unknown_attribute(module, name, "its __getattr__ is not followed"));
        }
        let outer = self.asked_name.replace((name.into(), false));
        let flow = self.call_positional(hook, vec![Value::text(name)]);
        let asked = std::mem::replace(&mut self.asked_name, outer);
        let is_recognised = asked.is_some_and(|(_, is_recognised)| is_recognised);
        match flow {
            Ok(Value::Unknown) => Ok(Lookup::Unknown),
            Ok(value) => Ok(Lookup::Has(value)),
            Err(Stop::Raise(_)) if !is_recognised && !self.is_never_bound(module, name) => {
                Ok(self.unknown_attribute(module, name, "code that is not followed may bind it"))
            }
            Err(Stop::Raise(exception)) if exception.class.derives_from("AttributeError") => {
                Ok(Lookup::Lacks)
            }
            Err(stop) => Err(stop),
        }
    }

    /// Runs `owner.name = value`. `name` is `None` where it is unknown.
    pub fn set_attribute(&mut self, owner: &Value, name: Option<&str>, value: Value) {
        match (owner, name) {
            (Value::Module(module), Some("__class__") | None) => self.open(*module),
            (Value::Module(module), Some("path")) if &*self.modules[*module].name == "sys" => {
                self.lose_search_path()
            }
            (Value::Module(module), Some(name)) => {
                // A patch by another package is there only for those who have imported that package.
                let is_own =
                    self.modules[*module].top_level() == self.modules[self.run.module].top_level();
                self.modules[*module]
                    .scope
                    .bind(name, value, is_own && self.is_certain());
            }
            (Value::Unknown, Some(name)) => {
                self.patches.add_on_unknown(name);
                self.lose_track_of(&value);
            }
            _ => self.lose_track_of(&value),
        }
    }
}

/// Returns `major` or `minor` of `sys.version_info`.
fn version_field(owner: &Value, name: &str) -> Option<Value> {
    let index = ["major", "minor"].iter().position(|field| *field == name)?;
    owner.items()?.get(index).cloned()
}

#[cfg(test)]
mod tests {
    use crate::testing::imports::standard_library;
    use crate::testing::*;

    /// Whether `app` gets a finding, beside a package `lib` that has an extension.
    fn is_blamed(app: &str, lib: &str, errors: &str) -> bool {
        let lib = Dist::new("lib", "1")
            .text("lib/__init__.py", lib)
            .text("lib/errors.py", errors)
            .binary("lib/_core.so", &ElfFile::module());
        let app = Dist::new("app", "1").text("app.py", app);
        let case = Case::new().python().files(standard_library());
        format!("{:?}", case.package(lib).package(app).findings()).contains("`import app` fails")
    }

    #[test]
    fn native_code_may_fill_a_stub() {
        let app = "from lib.errors import Conflict";
        assert!(!is_blamed(app, "from . import _core", "def lookup(): pass"));
        assert!(is_blamed(app, "from . import _core", "a = b = c = 1"));
        assert!(is_blamed(app, "", "def lookup(): pass"));
    }

    #[test]
    fn the_front_of_an_extension_may_have_any_submodule() {
        assert!(!is_blamed("import lib.store", "from ._core import *", ""));
        assert!(is_blamed("import lib.store", "from ._core import run", ""));
    }
}
