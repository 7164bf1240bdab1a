//! What a Python file imports, names and starts, apart from what stands under a condition or in a `try`.

use std::collections::HashSet;

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::Ranged;

/// The functions whose first argument is a command.
const STARTERS: [&str; 8] = [
    "subprocess.run",
    "subprocess.call",
    "subprocess.check_call",
    "subprocess.check_output",
    "subprocess.Popen",
    "os.system",
    "os.popen",
    "os.execvp",
];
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
                walk_stmt(self, statement);
                self.function = outer;
            }
            Stmt::Import(import) => import
                .names
                .iter()
                .for_each(|alias| self.add_import(&alias.name, 0)),
            Stmt::ImportFrom(import) => self.add_import_from(import),
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::If(_) | Expr::BoolOp(_) => return,
            Expr::Name(name) => drop(self.outline.names.insert(name.id.to_string())),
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

    fn add_import_from(&mut self, import: &ast::StmtImportFrom) {
        let module = import.module.as_deref().unwrap_or_default();
        self.add_import(module, import.level);
        let owner = module.rsplit('.').next().unwrap_or(module);
        for alias in &import.names {
            self.add_import(
                format!("{module}.{}", alias.name).trim_start_matches('.'),
                import.level,
            );
            self.outline.names.extend([
                format!("{owner}.{}", alias.name),
                format!(".{}", alias.name),
            ]);
        }
    }

    /// Records a call that starts a program, if the program's name is spelled out.
    fn add_command(&mut self, call: &ast::ExprCall) {
        let name = match &*call.func {
            Expr::Attribute(attribute) => last_two_names(attribute),
            Expr::Name(name) => Some(format!("subprocess.{}", name.id))
                .filter(|name| self.outline.names.contains(name)),
            _ => None,
        };
        let has_own_lookup = ["env", "executable"]
            .iter()
            .any(|keyword| call.arguments.find_keyword(keyword).is_some());
        if has_own_lookup || !name.is_some_and(|name| STARTERS.contains(&name.as_str())) {
            return;
        }
        if let Some(program) = call.arguments.args.first().and_then(first_word) {
            let (line, function) = (
                self.line_at(call.start().to_usize()),
                self.function.map(String::from),
            );
            self.outline.commands.push(StartedCommand {
                program: program.into(),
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

/// The first word of a command that is a list or a line of text. `None` where it is computed, or has a fallback.
fn first_word(command: &Expr) -> Option<&str> {
    let word = match command {
        Expr::List(ast::ExprList { elts, .. }) | Expr::Tuple(ast::ExprTuple { elts, .. }) => {
            elts.first()?.as_string_literal_expr()?.value.to_str()
        }
        Expr::StringLiteral(text) => Some(text.value.to_str())
            .filter(|line| !line.contains("||"))?
            .split(' ')
            .next()?,
        Expr::FString(text) => {
            text.value
                .elements()
                .next()?
                .as_literal()?
                .value
                .split_once(' ')?
                .0
        }
        Expr::BinOp(joined) => match &*joined.left {
            Expr::StringLiteral(text) => text.value.to_str().split_once(' ')?.0,
            other => first_word(other)?,
        },
        _ => return None,
    };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._+-/".contains(letter);
    (!word.is_empty() && word.chars().all(is_plain)).then_some(word)
}
