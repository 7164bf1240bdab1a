//! Modules that the finder does not find, and that an import hook, an alias or an unseen edit of the path may supply.

use tracing::debug;

use super::effects::Effects;
use super::module::top_level;
use super::value::{ModuleId, Value};
use super::walker::Walker;
use crate::analysis::python::source::spells;

impl Walker<'_> {
    /// Records what a module's code could change, before that code runs.
    pub fn note_effects(&mut self, id: ModuleId, effects: Effects) {
        let module = &mut self.modules[id];
        if effects.makes_modules && !module.is_standard {
            self.module_makers.push(id);
        }
        if effects.extends_search_path && !module.is_standard {
            self.path_extenders.push(id);
        }
        if !module.is_standard {
            self.patches.add(id, &effects);
            for name in &effects.path_editing_functions {
                self.path_editing_functions
                    .entry(name.clone())
                    .or_default()
                    .push(id);
            }
            for name in &effects.variables {
                self.world.forget_variable(Some(name));
            }
        }
        if effects.mutated_names.contains("__path__") {
            module.scope.bind("__path__", Value::Unknown, false);
        }
        module.effects = effects;
    }

    /// Whether a module that the finder does not find may be imported all the same.
    pub fn may_exist_unseen(&mut self, dotted: &str) -> bool {
        self.may_be_on_lost_path(dotted) || self.may_be_made(dotted)
    }

    /// Whether code that has been imported may make a module that has no file on the search path.
    pub fn may_be_made(&mut self, dotted: &str) -> bool {
        let may_exist = match dotted.rsplit_once('.') {
            Some((parent, _)) => self.may_have_any_submodule(parent),
            None => self.world.may_have_any_module(),
        };
        if may_exist {
            debug!(
                "{}: {dotted} is not found, but its package or a part of the path may hold any module",
                self.place()
            );
            return true;
        }
        let (makers_seen, extenders_seen) = self.ruled_out.get(dotted).copied().unwrap_or_default();
        for index in makers_seen..self.module_makers.len() {
            let maker = self.module_makers[index];
            if self.may_make(maker, dotted) {
                debug!(
                    "{}: {dotted} is not found, but {} may make it",
                    self.place(),
                    self.modules[maker].name
                );
                return true;
            }
        }
        for index in extenders_seen..self.path_extenders.len() {
            let extender = self.path_extenders[index];
            if !dotted.contains('.') && self.may_put_on_path(extender, dotted) {
                debug!(
                    "{}: {dotted} is not found, but {} may put it on sys.path",
                    self.place(),
                    self.modules[extender].name
                );
                return true;
            }
        }
        self.ruled_out.insert(
            dotted.into(),
            (self.module_makers.len(), self.path_extenders.len()),
        );
        false
    }

    /// Whether another package's import hook may serve something else under this module's name.
    pub fn may_be_replaced(&mut self, module: ModuleId) -> bool {
        let package = self.modules[module].top_level().to_owned();
        let mut hooks = self.module_makers.clone();
        hooks.retain(|&maker| {
            self.modules[maker].effects.has_import_hook
                && self.modules[maker].top_level() != package
        });
        hooks.into_iter().any(|hook| {
            self.source(hook)
                .is_some_and(|source| quotes(&source, &package))
        })
    }

    /// Whether a package may have submodules that the finder does not see.
    fn may_have_any_submodule(&self, parent: &str) -> bool {
        let Some(&id) = self.by_name.get(parent) else {
            return true;
        };
        let module = &self.modules[id];
        let package = top_level(parent);
        // Native code registers submodules of its own package.
        let is_filled_natively =
            package == self.module().top_level() && self.world.has_native_code(package);
        // A package that is the front of an extension has the submodules which that registers.
        let is_extension =
            |&star: &ModuleId| self.modules[star].is_opaque && !self.modules[star].is_standard;
        module.is_opaque
            || module.stars.iter().any(is_extension)
            || module.effects.makes_modules
            || *module.name != *parent
            || is_filled_natively
            || self.alias_makers.contains(package)
            || self.search_path_of(id).is_none()
    }

    /// Whether `maker` may make this module. An import hook, or a list of aliases, spells what it serves.
    fn may_make(&mut self, maker: ModuleId, dotted: &str) -> bool {
        let module = &self.modules[maker];
        let serves_any_name =
            module.effects.has_import_hook || self.alias_makers.contains(module.top_level());
        // A module that tries an import spells its name too.
        if maker == self.run.frame.module && !serves_any_name {
            return false;
        }
        let is_own_package = top_level(dotted) == module.top_level();
        let has_import_hook = module.effects.has_import_hook;
        let source = self.source(maker).unwrap_or_default();
        if has_import_hook && quotes(&source, top_level(dotted)) {
            return true;
        }
        match dotted.rsplit_once('.') {
            Some((_, name)) if is_own_package => spells(&source, name),
            _ => quotes(&source, dotted),
        }
    }

    /// Whether a function of `extender` may put this module on the path. A package is taken to add its own folders, and
    /// a script any.
    fn may_put_on_path(&mut self, extender: ModuleId, name: &str) -> bool {
        let extender = &self.modules[extender];
        let is_installed = extender
            .file
            .as_ref()
            .is_some_and(|file| self.world.is_installed_with_python(file));
        if !is_installed {
            return extender.top_level() == self.modules[self.run.module].top_level()
                || &*extender.name == "__main__";
        }
        let Some(&package) = self.by_name.get(extender.top_level()) else {
            return false;
        };
        let mut folders = self.modules[package].folders.iter();
        folders.any(|folder| self.world.holds_module(folder, name))
    }
}

/// Whether the name stands alone in a string.
fn quotes(source: &str, name: &str) -> bool {
    source.contains(&format!("'{name}'")) || source.contains(&format!("\"{name}\""))
}
