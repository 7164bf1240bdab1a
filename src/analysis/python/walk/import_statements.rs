//! `import`, `from … import`, and their equivalents in `importlib`.

use ruff_python_ast as ast;
use tracing::debug;

use super::attributes::Lookup;
use super::module::top_level;
use super::value::{Binding, ModuleId, Value};
use super::walker::{Flow, Walker};
use crate::analysis::python::failure::Cause;
use crate::analysis::python::finder::{Code, Found};

/// From this version on, `__lazy_modules__` lists the modules whose import waits for their first use.
const LAZY_IMPORTS: (u32, u32) = (3, 15);

impl Walker<'_> {
    pub fn import_statement(&mut self, import: &ast::StmtImport) -> Flow {
        for alias in &import.names {
            if import.is_lazy || self.is_listed_as_lazy(&alias.name) {
                self.log_lazy_import(&alias.name);
                let name = alias.asname.as_deref().unwrap_or(top_level(&alias.name));
                self.bind(name, Value::Unknown);
                continue;
            }
            let module = self.import(&alias.name)?;
            match &alias.asname {
                Some(name) => {
                    let value = self.as_attribute_of_parent(&alias.name, module);
                    self.bind(name, value);
                }
                None => {
                    let name = top_level(&alias.name);
                    let package = self.import(name)?;
                    self.bind(name, Value::Module(package));
                }
            }
        }
        Ok(())
    }

    fn log_lazy_import(&self, dotted: &str) {
        debug!(
            "{}: {dotted} is not followed, since its import is lazy",
            self.place()
        );
    }

    /// Whether the running module's `__lazy_modules__` may list this module.
    fn is_listed_as_lazy(&mut self, dotted: &str) -> bool {
        if self.world.version < LAZY_IMPORTS || self.run.frame.locals.is_some() {
            return false;
        }
        let list = self.scope().get("__lazy_modules__");
        list.is_some_and(|list| self.contains(&list.value, &Value::text(dotted)) != Some(false))
    }

    /// Sends the files that a module's own imports name to be parsed ahead. The last go first, since the walk itself
    /// begins with the first.
    pub fn announce_imports(&mut self, statements: &[ast::Stmt]) {
        for statement in statements.iter().rev() {
            if !self.ahead.has_room() {
                return;
            }
            for dotted in self.modules_named_by(statement) {
                if !self.by_name.contains_key(dotted.as_str())
                    && let Some(Found {
                        code: Code::Source(path),
                        ..
                    }) = self.world.finder.dotted(&dotted)
                    && let Some(file) = self.world.rootfs.get(&path)
                {
                    self.ahead.announce(path, file);
                }
            }
        }
    }

    /// Returns the modules that an import statement will probably load.
    fn modules_named_by(&self, statement: &ast::Stmt) -> Vec<String> {
        let import = match statement {
            ast::Stmt::Import(import) => {
                return import
                    .names
                    .iter()
                    .map(|alias| alias.name.to_string())
                    .collect();
            }
            ast::Stmt::ImportFrom(import) => import,
            _ => return Vec::new(),
        };
        let written = import.module.as_deref().unwrap_or_default();
        let Some(parent) = absolute_name(self.module().package(), import.level as usize, written)
        else {
            return Vec::new();
        };
        match self.by_name.get(parent.as_str()) {
            Some(&package) if self.has_submodules(package) => {
                let unbound = import
                    .names
                    .iter()
                    .filter(|alias| self.bound_in(package, &alias.name).is_none());
                unbound
                    .map(|alias| format!("{parent}.{}", alias.name))
                    .collect()
            }
            _ => vec![parent],
        }
    }

    /// Returns what `import a.b as c` binds: the attribute `a.b`, which the package may have bound to something else.
    fn as_attribute_of_parent(&self, dotted: &str, module: ModuleId) -> Value {
        let attribute = dotted
            .rsplit_once('.')
            .and_then(|(parent, name)| self.modules[*self.by_name.get(parent)?].scope.get(name));
        attribute.map_or(Value::Module(module), |binding| binding.value)
    }

    pub fn import_from_statement(&mut self, import: &ast::StmtImportFrom) -> Flow {
        let written = import.module.as_deref().unwrap_or_default();
        if written == "__future__" {
            let module = &mut self.modules[self.run.frame.module];
            module.postpones_annotations |= import
                .names
                .iter()
                .any(|alias| &alias.name == "annotations");
            return Ok(());
        }
        let module = match absolute_name(self.module().package(), import.level as usize, written) {
            Some(dotted) if import.is_lazy || self.is_listed_as_lazy(&dotted) => {
                self.log_lazy_import(&dotted);
                self.add_stand_in(&dotted)
            }
            Some(dotted) => self.import(&dotted)?,
            None => self.add_opaque(written),
        };
        for alias in &import.names {
            if &alias.name == "*" {
                self.import_all(module)?;
            } else {
                let value = self.import_from(module, &alias.name)?;
                self.bind(alias.asname.as_ref().unwrap_or(&alias.name), value);
            }
        }
        Ok(())
    }

    /// Returns what `from module import name` binds: an attribute, or else a submodule.
    pub fn import_from(&mut self, module: ModuleId, name: &str) -> Flow<Value> {
        let binding = self.bound_in(module, name);
        let is_known = binding
            .as_ref()
            .is_some_and(|binding| binding.is_sure && !matches!(binding.value, Value::Unknown));
        let dotted = format!("{}.{name}", self.modules[module].name);
        if !is_known && self.find_submodule(module, name).is_some() {
            return self.import_submodule_from(module, &dotted, binding);
        }
        match self.ask(module, name)? {
            Lookup::Has(value) => Ok(value),
            Lookup::Lacks if !self.has_submodules(module) || !self.may_exist_unseen(&dotted) => {
                let module = self.modules[module].name.to_string();
                Err(self.raise(
                    "ImportError",
                    Cause::NoImportedName {
                        module,
                        name: name.into(),
                    },
                ))
            }
            _ => self.unknown(),
        }
    }

    fn has_submodules(&self, module: ModuleId) -> bool {
        !self.modules[module].folders.is_empty()
    }

    /// Imports a submodule for `from package import name`, unless the package may have such an attribute already.
    fn import_submodule_from(
        &mut self,
        package: ModuleId,
        dotted: &str,
        binding: Option<Binding>,
    ) -> Flow<Value> {
        let package = &self.modules[package];
        let may_have_attribute = match binding {
            Some(binding) => !matches!(binding.value, Value::Module(_)),
            None => package.is_opaque || (package.is_open && !package.is_running()),
        };
        if !may_have_attribute {
            return Ok(Value::Module(self.import(dotted)?));
        }
        self.perhaps(|walker| walker.import(dotted).map(drop))?;
        Ok(Value::Unknown)
    }

    /// Does what `importlib.import_module` does. An argument is `None` where it is unknown.
    pub fn import_module(&mut self, name: Option<&str>, package: Option<&str>) -> Flow<Value> {
        let dotted = name.and_then(|name| {
            let relative = name.trim_start_matches('.');
            absolute_name(
                package.unwrap_or_default(),
                name.len() - relative.len(),
                relative,
            )
        });
        // A package that imports itself has put something else in its way first.
        match dotted.filter(|dotted| **dotted != *self.modules[self.run.module].name) {
            Some(dotted) => Ok(Value::Module(self.import(&dotted)?)),
            None => {
                debug!(
                    "{}: an import is not followed, since its name is unknown",
                    self.place()
                );
                self.note_computed_load();
                self.unknown()
            }
        }
    }

    /// Does what `importlib.util.find_spec` does, which imports the parent and not the module.
    pub fn find_spec(&mut self, dotted: &str) -> Flow<Value> {
        let found = match dotted.rsplit_once('.') {
            _ if dotted.starts_with('.') => return self.unknown(),
            Some((parent, name)) => {
                let parent = self.import(parent)?;
                self.find_submodule(parent, name)
            }
            None => self.world.finder.top_level(dotted),
        };
        if found.is_some() {
            return Ok(Value::Object);
        }
        if self.may_exist_unseen(dotted) {
            return Ok(Value::Unknown);
        }
        self.note_miss(Cause::NoModule(dotted.into()));
        Ok(Value::None)
    }
}

/// Resolves a relative import that has `level` leading dots. Returns `None` if they lead out of the package.
fn absolute_name(package: &str, level: usize, written: &str) -> Option<String> {
    if level == 0 {
        return Some(written.into());
    }
    let mut base = package;
    for _ in 1..level {
        base = base.rsplit_once('.')?.0;
    }
    match (base, written) {
        ("", _) => None,
        (_, "") => Some(base.into()),
        _ => Some(format!("{base}.{written}")),
    }
}
