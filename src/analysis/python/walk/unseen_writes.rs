//! The names that code which the walk does not follow may have bound. Such a name is unknown: it is never certainly
//! absent, and its last known value is not trusted.

use super::search_path::is_search_path;
use super::value::{Binding, ModuleId, Value, is_special};
use super::walker::Walker;
use crate::analysis::python::source::spells;

impl Walker<'_> {
    /// Returns what a module's own code finds under a global name. The value is unknown if it may have been replaced.
    pub fn global_binding(&self, module: ModuleId, name: &str) -> Option<Binding> {
        let module = &self.modules[module];
        let binding = module.scope.get(name)?;
        let is_replaceable = !is_special(name) && !matches!(binding.value, Value::Module(_));
        let is_flag = is_replaceable && binding.value.is_constant();
        let may_be_replaced = module.effects.rebound_names.contains(name)
            || is_replaceable && self.patches.sets(&module.name, name)
            || is_flag && (module.has_unseen_writer || self.patches.is_set_on_unknown(name));
        Some(if may_be_replaced {
            binding.without_value()
        } else {
            binding
        })
    }

    /// Whether code outside a module may have given it this attribute.
    pub fn may_be_patched_in(&mut self, module: ModuleId, name: &str) -> bool {
        let dotted = self.modules[module].name.clone();
        let is_set_on_unknown = !is_special(name) && self.patches.is_set_on_unknown(name);
        if is_set_on_unknown || self.patches.sets(&dotted, name) {
            return true;
        }
        let patchers = self.patches.computed_on(&dotted);
        patchers.into_iter().any(|patcher| {
            // A package makes up names for its own modules. One that patches another's spells them.
            self.modules[patcher].top_level() == self.modules[module].top_level()
                || self
                    .source(patcher)
                    .is_some_and(|source| spells(&source, name))
        })
    }

    /// Notes that any name may just have been bound in a module.
    pub fn open(&mut self, module: ModuleId) {
        let module = &mut self.modules[module];
        module.is_open = true;
        module.scope.forget_values();
    }

    /// Notes that a value has gone where the walk does not see what is stored in it.
    pub fn lose_track_of(&mut self, value: &Value) {
        value.forget_contents();
        if let Value::Globals(module) = value {
            self.open(*module);
        }
    }

    /// Notes that code which is not followed gets hold of a value.
    pub fn give_away(&mut self, value: &Value) {
        value.forget_contents();
        if is_search_path(value) {
            self.lose_search_path();
        }
        let id = match value {
            Value::Module(id) | Value::Globals(id) => *id,
            // A helper finds its caller by `__name__`.
            Value::Text(name) if *name == self.modules[self.run.module].name => self.run.module,
            _ => return,
        };
        // Packages fill their own modules. Another's is passed to be used.
        if self.modules[id].top_level() == self.modules[self.run.module].top_level() {
            self.open(id);
        }
    }

    /// Binds a name in the running code's scope.
    pub fn bind(&mut self, name: &str, value: Value) {
        let is_certain = self.is_certain();
        let is_mutated =
            self.run.frame.locals.is_none() && self.module().effects.mutated_names.contains(name);
        let is_lost = !is_certain && matches!(value, Value::Globals(_));
        if is_mutated || is_lost {
            self.lose_track_of(&value);
        }
        self.scope().bind(name, value, is_certain);
    }
}
