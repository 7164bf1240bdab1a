//! What a module's functions could change. Most functions are never followed, so this is read from their source.

use std::sync::LazyLock;

use regex::Regex;
use ruff_python_ast::name::Name;
use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::TextRange;
use rustc_hash::{FxHashMap, FxHashSet};

use super::stack::with_room;

/// The methods that change a list, set or dictionary.
const MUTATORS: [&str; 11] = [
    "add",
    "append",
    "clear",
    "discard",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "setdefault",
    "update",
];

/// The usual ways to save `sys.path`.
const COPIES_OF_THE_PATH: [&str; 5] = [
    "sys.path",
    "sys.path[:]",
    "sys.path.copy()",
    "list(sys.path)",
    "copy.copy(sys.path)",
];
/// How many edits of `sys.path` in one module are tested for being harmless. Each test reads the whole text.
const MOST_TESTED_EDITS: usize = 32;

static IMPORT_SYSTEM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u)
          meta_path | path_hooks | \.modules\[[\w.,'\x22%+{}()\ ]+\]\ *=[\ \w] | \.modules\.(?:setdefault|update)
        | sys\.path(?:\.(?:insert|append|extend)|\ \+?=\ |\[[\d:]+\]\ =\ ) | addsitedir";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What the code of one module could change, whether or not the walk sees it run.
#[derive(Clone, Default)]
pub struct Effects {
    /// The names that `global` or `nonlocal` lists.
    pub rebound_names: FxHashSet<Name>,
    /// The names of the containers that a function changes in place.
    pub mutated_names: FxHashSet<Name>,
    /// The attributes that a function sets on something imported.
    pub patches: Vec<Patch>,
    /// The environment variables that a function sets.
    pub variables: Vec<String>,
    /// It may make modules that are no files, by an import hook or through `sys.modules`.
    pub makes_modules: bool,
    /// It may serve a whole package in place of the installed one.
    pub has_import_hook: bool,
    pub extends_search_path: bool,
    /// The functions and classes that do so.
    pub path_editing_functions: Vec<Name>,
}

/// An assignment such as `np.float = float`.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    /// The last part of the dotted name of what is patched, such as `numpy`.
    pub owner: Name,
    /// `None` where the name is computed.
    pub attribute: Option<Name>,
}

impl Effects {
    /// Reads the effects of a module. Its functions must still have their bodies.
    pub fn of(text: &str, statements: &[Stmt]) -> Self {
        let mut reader = Reader::default();
        for (number, found) in IMPORT_SYSTEM.find_iter(text).enumerate() {
            if found.as_str().starts_with("sys.path") || found.as_str() == "addsitedir" {
                reader.effects.extends_search_path = true;
                if number >= MOST_TESTED_EDITS || !restores_path(text, found) {
                    reader.path_edits.push(found.start());
                }
            } else {
                reader.effects.makes_modules = true;
                reader.effects.has_import_hook |= found.as_str() == "meta_path";
            }
        }
        reader.visit_body(statements);
        reader.finish()
    }
}

/// Whether a match is an assignment that only puts back a copy of `sys.path`, which nothing else changes.
fn restores_path(text: &str, edit: regex::Match) -> bool {
    let value = text[edit.end()..]
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end();
    let is_name = value
        .chars()
        .all(|letter| letter.is_alphanumeric() || "._".contains(letter));
    if !edit.as_str().ends_with(" = ") || value.is_empty() || !is_name {
        return false;
    }
    let mut is_saved = false;
    for (start, _) in text.match_indices(value) {
        let rest = text[start + value.len()..]
            .lines()
            .next()
            .unwrap_or_default();
        match rest.strip_prefix(" = ") {
            Some(assigned) if COPIES_OF_THE_PATH.contains(&assigned.trim_end()) => is_saved = true,
            Some(_) => return false,
            None if rest.starts_with(['.', '[']) || rest.starts_with(" +=") => return false,
            None => {}
        }
    }
    is_saved
}

/// Collects effects from the statements of a module.
#[derive(Default)]
struct Reader<'a> {
    effects: Effects,
    is_in_function: bool,
    /// The offsets at which the text edits `sys.path`, in order.
    path_edits: Vec<usize>,
    /// For each name that some import binds, the last part of what it stands for.
    imported: FxHashMap<&'a str, &'a str>,
    /// Each object that a function sets an attribute of, with that attribute unless it is computed.
    stores: Vec<(&'a Expr, Option<&'a str>)>,
}

impl<'a> StatementVisitor<'a> for Reader<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Global(ast::StmtGlobal { names, .. })
            | Stmt::Nonlocal(ast::StmtNonlocal { names, .. }) => {
                let names = names.iter().map(|name| name.id.clone());
                self.effects.rebound_names.extend(names);
            }
            Stmt::Import(ast::StmtImport { names, .. })
            | Stmt::ImportFrom(ast::StmtImportFrom { names, .. }) => {
                names.iter().for_each(|alias| self.read_alias(alias));
            }
            Stmt::ClassDef(class) => {
                self.read_definition(&class.name, class.range);
                with_room(|| self.visit_body(&class.body));
            }
            Stmt::FunctionDef(function) => {
                self.read_definition(&function.name, function.range);
                let was_in_function = std::mem::replace(&mut self.is_in_function, true);
                with_room(|| self.visit_body(&function.body));
                self.is_in_function = was_in_function;
            }
            Stmt::Assign(assignment) if self.is_in_function => {
                assignment
                    .targets
                    .iter()
                    .for_each(|target| self.read_target(target));
                self.read_call(&assignment.value);
            }
            Stmt::AugAssign(ast::StmtAugAssign { target, .. })
            | Stmt::AnnAssign(ast::StmtAnnAssign { target, .. })
                if self.is_in_function =>
            {
                self.read_target(target)
            }
            Stmt::Delete(deletion) if self.is_in_function => {
                deletion
                    .targets
                    .iter()
                    .for_each(|target| self.read_target(target));
            }
            Stmt::Expr(ast::StmtExpr { value, .. })
            | Stmt::Return(ast::StmtReturn {
                value: Some(value), ..
            }) if self.is_in_function => self.read_call(value),
            _ => with_room(|| walk_stmt(self, statement)),
        }
    }
}

impl<'a> Reader<'a> {
    /// Notes whether the function or class in this range edits `sys.path`.
    fn read_definition(&mut self, name: &ast::Identifier, range: TextRange) {
        let range = range.to_std_range();
        let next = self
            .path_edits
            .partition_point(|&offset| offset < range.start);
        if self
            .path_edits
            .get(next)
            .is_some_and(|offset| range.contains(offset))
        {
            self.effects.path_editing_functions.push(name.id.clone());
        }
    }

    /// Notes what an imported name stands for.
    fn read_alias(&mut self, alias: &'a ast::Alias) {
        let dotted = alias.name.as_str();
        match &alias.asname {
            Some(name) => self.imported.insert(name, last_part(dotted)),
            None => {
                let package = dotted.split('.').next().unwrap_or(dotted);
                self.imported.insert(package, package)
            }
        };
    }

    /// Notes what an assignment or a `del` changes, unless that is a local name.
    fn read_target(&mut self, target: &'a Expr) {
        match target {
            Expr::Attribute(attribute) => {
                self.stores.push((&attribute.value, Some(&attribute.attr)))
            }
            Expr::Subscript(item) => self.read_mutation(&item.value, Some(&item.slice)),
            Expr::Tuple(targets) => {
                with_room(|| targets.iter().for_each(|target| self.read_target(target)))
            }
            _ => {}
        }
    }

    /// Notes what an expression changes, if it is a call of `setattr` or of a container's method.
    fn read_call(&mut self, expression: &'a Expr) {
        let Expr::Call(call) = expression else {
            return;
        };
        match (&*call.func, &*call.arguments.args) {
            (Expr::Name(function), [owner, name, _]) if function.id == "setattr" => {
                self.stores.push((owner, literal(name)));
            }
            (Expr::Attribute(method), arguments) if MUTATORS.contains(&method.attr.as_str()) => {
                self.read_mutation(&method.value, arguments.first());
            }
            _ => {}
        }
    }

    /// Notes that a container is changed, at this key if it has one.
    fn read_mutation(&mut self, mut container: &'a Expr, key: Option<&'a Expr>) {
        // A change to an item is a change to what holds it.
        while let Expr::Subscript(item) = container {
            container = &item.value;
        }
        let key = key.and_then(literal);
        match container {
            Expr::Name(name) => {
                self.effects.mutated_names.insert(name.id.clone());
            }
            Expr::Attribute(attribute) => match attribute.attr.as_str() {
                "environ" => self.effects.variables.extend(key.map(String::from)),
                "__dict__" => self.stores.push((&attribute.value, key)),
                name => self.stores.push((&attribute.value, Some(name))),
            },
            _ => {}
        }
    }

    /// Returns the last part of the dotted name that an expression stands for, if it begins with an imported name.
    fn imported_owner(&self, owner: &'a Expr) -> Option<&'a str> {
        let mut root = owner;
        while let Expr::Attribute(attribute) = root {
            root = &attribute.value;
        }
        let imported = self.imported.get(root.as_name_expr()?.id.as_str())?;
        Some(
            owner
                .as_attribute_expr()
                .map_or(imported, |attribute| attribute.attr.as_str()),
        )
    }

    /// Returns the effects, with the stores to imported things as patches.
    fn finish(mut self) -> Effects {
        for (owner, attribute) in std::mem::take(&mut self.stores) {
            if let Some(owner) = self.imported_owner(owner) {
                self.effects.patches.push(Patch {
                    owner: owner.into(),
                    attribute: attribute.map(Name::from),
                });
            }
        }
        self.effects
    }
}

/// Returns the text of a string literal, or `None` for any other expression.
fn literal(expression: &Expr) -> Option<&str> {
    Some(expression.as_string_literal_expr()?.value.to_str())
}

/// Returns `c` of `a.b.c`.
pub fn last_part(dotted: &str) -> &str {
    dotted.rsplit('.').next().unwrap_or(dotted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::python::Syntax;

    fn effects(source: &str) -> Effects {
        Effects::of(
            source,
            Syntax::parse(source, (3, 11)).ok().unwrap().statements(),
        )
    }

    #[test]
    fn reads_statements_and_not_prose() {
        let found = effects(
            "def f():\n    global a, \\\n  b\n    # the global state\n    sys.modules[n] = m\n",
        );
        assert_eq!(
            found.rebound_names,
            ["a", "b"].map(Name::from).into_iter().collect()
        );
        assert!(found.makes_modules && !found.extends_search_path);

        let found = effects("sys.path.insert(0, x)\nif sys.modules[n] == m: pass\n");
        assert!(found.extends_search_path && !found.makes_modules);
    }

    #[test]
    fn only_what_a_function_sets_on_something_imported_is_a_patch() {
        let found =
            effects("import a.b as c\nc.early = 1\ndef f(self):\n    self.own = c.late = 1\n");
        let patch = Patch {
            owner: "b".into(),
            attribute: Some("late".into()),
        };
        assert_eq!(found.patches, [patch]);
    }
}
