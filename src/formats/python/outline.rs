//! What a Python file imports, names and starts, apart from what stands under a condition or in a `try`.

use std::collections::HashSet;
use std::mem;

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::Ranged;

use super::commands::{HeldCommands, ImportedNames};

/// A condition with one of these words holds in a job: the file is the main one, and it has a GPU if it asks for one.
const USUAL_CONDITIONS: [&str; 2] = ["__name__", "cuda.is_available"];

/// The parts of a file that run whenever the code around them does.
#[derive(Default)]
pub struct Outline {
    pub imports: Vec<Import>,
    /// Each name, each attribute as `.name`, and each attribute of a name as `owner.name`.
    pub names: HashSet<String>,
    pub commands: Vec<StartedCommand>,
}

/// One module that is imported. `from a import b` gives both `a` and `a.b`.
pub struct Import {
    pub module: String,
    /// How many dots stand before it.
    pub level: u32,
    pub is_in_a_function: bool,
}

/// A program that is started by a name which the source spells.
pub struct StartedCommand {
    pub program: String,
    pub line: usize,
    /// The function that does it. `None` at the top of the module.
    pub function: Option<String>,
}

pub(super) struct OutlineReader<'a> {
    pub source: &'a str,
    pub outline: Outline,
    pub function: Option<&'a str>,
    pub imported: ImportedNames,
    /// Those of the function that is being read, or of the module.
    pub held: HeldCommands,
    /// The offset and the number of the line at which lines were last counted.
    pub counted: (usize, usize),
}

impl<'a> Visitor<'a> for OutlineReader<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::If(branch) => {
                let test = &self.source[branch.test.range()];
                if USUAL_CONDITIONS.iter().any(|word| test.contains(word))
                    && !test.starts_with("not")
                {
                    self.visit_body(&branch.body);
                }
            }
            Stmt::Try(attempt) if !attempt.handlers.is_empty() => {}
            Stmt::Match(_) => {}
            Stmt::FunctionDef(function) => {
                let outer = self.function.replace(function.name.as_str());
                let outer_held = mem::take(&mut self.held);
                walk_stmt(self, statement);
                (self.function, self.held) = (outer, outer_held);
            }
            Stmt::Import(import) => {
                for alias in &import.names {
                    self.add_import(&alias.name, 0);
                    self.bind(alias, alias.name.to_string());
                }
            }
            Stmt::ImportFrom(import) => self.add_import_from(import),
            // `command += …` keeps the first word.
            Stmt::AugAssign(addition) => self.visit_expr(&addition.value),
            _ => walk_stmt(self, statement),
        }
        self.held.follow(statement);
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::If(_) | Expr::BoolOp(_) => return,
            Expr::Name(name) => {
                self.outline.names.insert(name.id.to_string());
                self.held.visit_expr(expression);
            }
            Expr::Attribute(attribute) => {
                self.outline.names.insert(format!(".{}", attribute.attr));
                self.outline.names.extend(last_two_names(attribute));
            }
            Expr::Call(call) => self.add_command(call),
            _ => {}
        }
        walk_expr(self, expression);
    }
}

impl OutlineReader<'_> {
    fn add_import(&mut self, module: &str, level: u32) {
        let is_in_a_function = self.function.is_some();
        self.outline.imports.push(Import {
            module: module.into(),
            level,
            is_in_a_function,
        });
    }

    /// Notes what the name that an import binds stands for.
    fn bind(&mut self, alias: &ast::Alias, full_name: String) {
        let name = alias.asname.as_ref().unwrap_or(&alias.name);
        self.imported.insert(name.to_string(), full_name);
    }

    fn add_import_from(&mut self, import: &ast::StmtImportFrom) {
        let module = import.module.as_deref().unwrap_or_default();
        self.add_import(module, import.level);
        let owner = module.rsplit('.').next().unwrap_or(module);
        for alias in &import.names {
            self.add_import(
                format!("{module}.{}", alias.name).trim_start_matches('.'),
                import.level,
            );
            self.bind(alias, format!("{module}.{}", alias.name));
            self.outline.names.extend([
                format!("{owner}.{}", alias.name),
                format!(".{}", alias.name),
            ]);
        }
    }

    /// Records a call that starts a program, if the program's name is spelled out.
    fn add_command(&mut self, call: &ast::ExprCall) {
        if let Some(program) = self.held.started_by(call, &self.imported) {
            let (line, function) = (
                self.line_at(call.start().to_usize()),
                self.function.map(String::from),
            );
            self.outline.commands.push(StartedCommand {
                program,
                line,
                function,
            });
        }
    }

    /// Counts on from the last call, so that a file with many commands is read once.
    fn line_at(&mut self, offset: usize) -> usize {
        let (start, line) = if offset >= self.counted.0 {
            self.counted
        } else {
            (0, 1)
        };
        self.counted = (
            offset,
            line + self.source[start..offset].matches('\n').count(),
        );
        self.counted.1
    }
}

/// `cuda.jit` for `numba.cuda.jit`.
fn last_two_names(attribute: &ast::ExprAttribute) -> Option<String> {
    let owner = match &*attribute.value {
        Expr::Name(name) => name.id.as_str(),
        Expr::Attribute(inner) => inner.attr.as_str(),
        _ => return None,
    };
    Some(format!("{owner}.{}", attribute.attr))
}
