//! Edits of `sys.path`. After one that the walk cannot follow, no module is certainly absent.
//!
//! All imports of a walk share their modules, but each stands for a Python of its own. So such an edit counts only for
//! the imports that reach the module which makes it.

use std::path::{Path, PathBuf};

use tracing::debug;

use super::module::top_level;
use super::value::{ModuleId, Value};
use super::walker::Walker;
use crate::analysis::python::finder::{Code, Found};
use crate::analysis::python::source::spells;

/// A longer `sys.path` is taken as unknown, since every import searches all of it.
const MOST_FOLDERS: usize = 1024;

/// Whether a value is `sys.path`.
pub fn is_search_path(value: &Value) -> bool {
    matches!(value, Value::Standard(object) if &**object == "sys.path")
}

impl Walker<'_> {
    /// Calls a function that adds to `sys.path`. Returns `None` for any other function.
    pub fn call_on_search_path(&mut self, function: &str, arguments: &[Value]) -> Option<Value> {
        match (function, arguments) {
            ("sys.path.append" | "site.addsitedir", [folder, ..]) => drop(self.add_folder(folder)),
            ("sys.path.insert", [_, folder]) => {
                let added = self.add_folder(folder);
                let front = &mut self.world.front_folders;
                front.extend(added.filter(|folder| !front.contains(folder)));
            }
            ("sys.path.extend", [folders]) => {
                for folder in folders.items().unwrap_or_else(|| vec![Value::Unknown]) {
                    self.add_folder(&folder);
                }
            }
            ("sys.path.append" | "sys.path.insert" | "sys.path.extend" | "site.addsitedir", _) => {
                self.lose_search_path()
            }
            _ => return None,
        }
        Some(Value::None)
    }

    /// Adds a folder to the search path, and returns its canonical path if the image has it.
    ///
    /// It goes last wherever the code puts it, since the packages that are walked later must not find it first.
    fn add_folder(&mut self, folder: &Value) -> Option<PathBuf> {
        let written = folder
            .as_path()
            .map(Path::new)
            .filter(|path| path.is_absolute());
        let real = written.and_then(|path| self.world.rootfs.canonical(path));
        let path = &mut self.world.finder.path;
        match &real {
            Some(real) if path.contains(real) => {}
            Some(real) if path.len() < MOST_FOLDERS && self.world.rootfs.is_directory(real) => {
                path.push(real.clone())
            }
            None if written.is_some_and(|path| self.world.is_installed_with_python(path)) => {}
            // It is unknown, relative or an archive, or the host may supply it.
            _ => {
                self.lose_search_path();
                return None;
            }
        }
        real
    }

    /// Notes that the running module has edited `sys.path` in a way that the walk cannot follow.
    pub fn lose_search_path(&mut self) {
        if !self.modules[self.run.module].is_standard {
            debug!(
                "{}: an edit of sys.path is not followed, so no module is certainly absent",
                self.place()
            );
            self.mark_as_path_editor(self.run.module);
        }
    }

    /// Notes a call that is not followed, of a function or class with this name.
    pub fn note_unfollowed_call(&mut self, name: &str) {
        let Some(definers) = self.path_editing_functions.get(name).cloned() else {
            return;
        };
        let caller = self.run.frame.module;
        let source = self.source(caller).unwrap_or_default();
        let may_mean = |definer: &ModuleId| {
            let package = self.modules[*definer].top_level();
            package == self.modules[caller].top_level() || spells(&source, package)
        };
        if definers.iter().any(may_mean) {
            self.lose_search_path();
        }
    }

    /// Notes that the running module imports another, and so has whatever that does to `sys.path`.
    pub fn note_import(&mut self, imported: ModuleId) {
        let importer = self.run.module;
        let imported = &mut self.modules[imported];
        if imported.edits_search_path {
            self.mark_as_path_editor(importer);
        } else if imported.importers.last() != Some(&importer) {
            imported.importers.push(importer);
        }
    }

    /// Marks a module, and all that import it directly or indirectly.
    fn mark_as_path_editor(&mut self, module: ModuleId) {
        let mut waiting = vec![module];
        while let Some(module) = waiting.pop() {
            let module = &mut self.modules[module];
            module.edits_search_path = true;
            waiting.append(&mut module.importers);
        }
    }

    /// Whether the present import has come past an edit that was not followed.
    pub fn has_lost_search_path(&self) -> bool {
        self.modules[self.prompt].edits_search_path
    }

    /// Whether such an edit may have brought this module: a top-level one, or a part of a namespace package.
    pub fn may_be_on_lost_path(&self, dotted: &str) -> bool {
        let is_namespace = |parent| {
            let found = self.world.finder.dotted(parent);
            found.is_none_or(|found| matches!(found.code, Code::Nothing))
        };
        self.has_lost_search_path()
            && dotted
                .rsplit_once('.')
                .is_none_or(|(parent, _)| is_namespace(parent))
    }

    /// Whether a folder at the front of `sys.path` has another copy of a module's package than the walk would use.
    pub fn is_shadowed(&self, dotted: &str) -> bool {
        let name = top_level(dotted);
        let finder = &self.world.finder;
        let Some(front) = finder
            .in_folders(&self.world.front_folders, name)
            .and_then(file_of)
        else {
            return false;
        };
        let known = self
            .by_name
            .get(name)
            .and_then(|&id| self.modules[id].file.clone());
        let used = known.or_else(|| file_of(finder.top_level(name)?));
        used.is_some_and(|used| used != front && !finder.is_standard(&used))
    }
}

/// Returns the file that a module is made from, or `None` if it has none that is read.
fn file_of(found: Found) -> Option<PathBuf> {
    match found.code {
        Code::Source(file) => Some(file),
        Code::Extension(binary) => Some(binary.path.to_path_buf()),
        Code::Unreadable | Code::Nothing => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::imports::standard_library;
    use crate::testing::*;

    #[test]
    fn an_edit_counts_only_for_the_imports_that_reach_it() {
        let packages = [
            ("a", "import sys\nsys.path.append(input())"),
            ("b", "import shared"),
            ("c", "import a"),
            ("d", "import c, shared"),
            ("e", "import shared"),
        ];
        let shared = Tar::new().file(&format!("{SITE}/shared.py"), "import gone");
        let mut case = Case::new().python().files(standard_library()).files(shared);
        for (name, source) in packages {
            case = case.package(Dist::new(name, "1").text(&format!("{name}.py"), source));
        }
        let findings = format!("{:?}", case.findings());
        let failing = packages.map(|(name, _)| findings.contains(&format!("`import {name}`")));
        assert_eq!(failing, [false, true, false, false, true]);
    }
}
