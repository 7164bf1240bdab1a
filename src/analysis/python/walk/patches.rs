//! What modules set on one another.

use ruff_python_ast::name::Name;
use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::{Effects, last_part};
use super::value::ModuleId;

/// The attributes that may have been set on modules from outside them.
#[derive(Default)]
pub struct Patches {
    /// For the last part of a module's name, the attributes that some function sets on it.
    named: FxHashMap<Name, FxHashSet<Name>>,
    /// For the last part of a module's name, the modules whose functions set attributes on it by computed names.
    computed: FxHashMap<Name, Vec<ModuleId>>,
    /// The attributes that were set on an unknown object, which may have been any module.
    on_unknown: FxHashSet<Name>,
}

impl Patches {
    /// Adds those that the functions of a module make.
    pub fn add(&mut self, patcher: ModuleId, effects: &Effects) {
        for patch in &effects.patches {
            let owner = patch.owner.clone();
            match &patch.attribute {
                Some(name) => drop(self.named.entry(owner).or_default().insert(name.clone())),
                None => self.computed.entry(owner).or_default().push(patcher),
            }
        }
    }

    pub fn add_on_unknown(&mut self, name: &str) {
        self.on_unknown.insert(name.into());
    }

    /// Whether some function sets this attribute on this module.
    pub fn sets(&self, module: &str, name: &str) -> bool {
        let names = self.named.get(last_part(module));
        names.is_some_and(|names| names.contains(name))
    }

    pub fn is_set_on_unknown(&self, name: &str) -> bool {
        self.on_unknown.contains(name)
    }

    /// Returns the modules whose functions set attributes on this one by computed names.
    pub fn computed_on(&self, module: &str) -> Vec<ModuleId> {
        self.computed
            .get(last_part(module))
            .cloned()
            .unwrap_or_default()
    }
}
