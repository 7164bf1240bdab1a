//! `from … import *`, and the names that may arrive by it.

use ruff_python_ast::name::Name;
use rustc_hash::FxHashSet;
use tracing::debug;

use super::value::{ModuleId, Value, is_special};
use super::walker::{Flow, Walker};
use crate::analysis::python::source::may_bind;

/// How many modules are searched for a name that a star may bring. Beyond them, it is unknown.
const MOST_STAR_SOURCES: usize = 256;

/// What a module's `__all__` says.
enum Exports {
    /// It has none, so a star takes every public name.
    Public,
    Listed(FxHashSet<Name>),
    Unknown,
}

impl Walker<'_> {
    /// Runs `from source import *`.
    pub fn import_all(&mut self, source: ModuleId) -> Flow {
        let importer = self.run.frame.module;
        self.modules[importer].stars.push(source);
        let exports = self.exports_of(source);
        if let Exports::Listed(_) = exports {
            self.import_listed_names(source)?;
        } else if self.modules[source].may_have_unseen_names() {
            let importer = &mut self.modules[importer];
            importer.has_star_of_unseen_names = true;
            importer.scope.forget_values();
        }
        let count = self.modules[source].scope.names.borrow().len();
        let Some(left) = self.star_names_left.checked_sub(count) else {
            debug!(
                "{}: the names of a star are not followed, since too many have been copied",
                self.place()
            );
            self.open(importer);
            return Ok(());
        };
        self.star_names_left = left;
        let names: Vec<Name> = self.modules[source]
            .scope
            .names
            .borrow()
            .keys()
            .cloned()
            .collect();
        for name in names {
            self.copy_name(source, &name, &exports);
        }
        Ok(())
    }

    /// Returns the items of a module's `__all__`, or `None` if it has none or they are unknown.
    fn listed_names(&self, module: ModuleId) -> Option<Vec<Name>> {
        let items = self.bound_in(module, "__all__")?.value.items()?;
        items
            .iter()
            .map(|item| item.as_text().map(Name::from))
            .collect()
    }

    fn exports_of(&self, module: ModuleId) -> Exports {
        match self.listed_names(module) {
            Some(names) => Exports::Listed(names.into_iter().collect()),
            None if self.bound_in(module, "__all__").is_some() => Exports::Unknown,
            None => Exports::Public,
        }
    }

    /// Deals with the names in `__all__` that the walk has not seen bound: submodules, and what a hook serves.
    fn import_listed_names(&mut self, source: ModuleId) -> Flow {
        for name in self.listed_names(source).unwrap_or_default() {
            if self.bound_in(source, &name).is_some() {
                continue;
            }
            if self.find_submodule(source, &name).is_some() {
                self.import_from(source, &name)?;
            } else {
                self.module().scope.bind(&name, Value::Unknown, false);
            }
        }
        Ok(())
    }

    /// Binds one of the source's names in the running module, as far as a star brings it.
    fn copy_name(&mut self, source: ModuleId, name: &str, exports: &Exports) {
        let importer = self.module();
        let is_private = name.starts_with('_');
        let is_exported = match exports {
            Exports::Listed(names) if names.contains(name) => true,
            Exports::Public if !is_private => true,
            Exports::Unknown if !is_private => false,
            Exports::Public => return,
            // Decorators add to an `__all__` that seems known, so the importer's own value may be replaced.
            _ if !is_special(name) && importer.scope.get(name).is_some() => false,
            _ => return,
        };
        let Some(binding) = self.bound_in(source, name) else {
            return;
        };
        let source = &self.modules[source];
        let value = match binding.value {
            Value::Module(_) => binding.value,
            _ if source.is_standard => self.standard_object(&source.name, name),
            value => value,
        };
        if importer.effects.mutated_names.contains(name) {
            value.forget_contents();
        }
        let is_certain = is_exported && binding.is_sure && self.is_certain();
        importer.scope.bind(name, value, is_certain);
    }

    /// Whether `__all__` is a list that nothing changes, and lacks the name.
    fn keeps_from_star(&mut self, module: ModuleId, name: &str) -> bool {
        let is_unlisted = |names: Vec<Name>| names.iter().all(|listed| listed != name);
        self.listed_names(module).is_some_and(is_unlisted)
            && self
                .source(module)
                .is_some_and(|text| text.matches("__all__").count() == 1)
    }

    /// Whether a module, or one that it takes a star from, may bind a name where the walk did not see it.
    pub fn may_bind_unseen(&mut self, module: ModuleId, name: &str) -> bool {
        let mut waiting = vec![module];
        let mut seen = FxHashSet::from_iter([module]);
        while let Some(source) = waiting.pop() {
            if source != module && self.keeps_from_star(source, name) {
                continue;
            }
            // Any import of a submodule, anywhere, makes it an attribute.
            if self.find_submodule(source, name).is_some() {
                return true;
            }
            let found = &self.modules[source];
            if found.is_opaque
                || found.is_open
                || found.is_running()
                || seen.len() > MOST_STAR_SOURCES
            {
                return true;
            }
            waiting.extend(found.stars.iter().filter(|&&star| seen.insert(star)));
            if self
                .source(source)
                .is_some_and(|text| may_bind(&text, name))
            {
                return true;
            }
        }
        false
    }
}
