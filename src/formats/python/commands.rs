//! Finds the program that a call such as `subprocess.run` starts, where the source spells its name.

use std::collections::HashMap;

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{self as ast, Expr, Stmt};

/// The functions whose first argument is a command.
const STARTERS: [&str; 9] = [
    "subprocess.run",
    "subprocess.call",
    "subprocess.check_call",
    "subprocess.check_output",
    "subprocess.getoutput",
    "subprocess.Popen",
    "os.system",
    "os.popen",
    "os.execvp",
];
/// The methods of a list that leave its first item alone.
const APPENDERS: [&str; 2] = ["append", "extend"];

/// What each name that a file imports stands for, as `sp` for `subprocess` and `system` for `os.system`.
pub(super) type ImportedNames = HashMap<String, String>;

/// The variables of one scope that hold a command, each with its program.
#[derive(Default)]
pub(super) struct HeldCommands(HashMap<String, String>);

impl HeldCommands {
    /// Follows a statement that certainly runs.
    pub fn follow(&mut self, statement: &Stmt) {
        let Stmt::Assign(ast::StmtAssign { targets, value, .. }) = statement else {
            return self.visit_stmt(statement);
        };
        // More letters may be added to a lone word.
        let is_a_lone_word = value
            .as_string_literal_expr()
            .is_some_and(|text| !text.value.to_str().contains(' '));
        let program = self.program_in(value).filter(|_| !is_a_lone_word);
        self.visit_stmt(statement);
        if let ([Expr::Name(name)], Some(program)) = (&targets[..], program) {
            self.0.insert(name.id.to_string(), program);
        }
    }

    /// Returns the program that a call starts. `None` for any other call, and for one with a search path of its own.
    pub fn started_by(&self, call: &ast::ExprCall, imported: &ImportedNames) -> Option<String> {
        let function = match &*call.func {
            Expr::Name(name) => imported.get(name.id.as_str())?.clone(),
            Expr::Attribute(attribute) => {
                let owner = attribute.value.as_name_expr()?.id.as_str();
                let module = imported.get(owner).map_or(owner, String::as_str);
                format!("{module}.{}", attribute.attr)
            }
            _ => return None,
        };
        let has_own_lookup = ["env", "executable"]
            .iter()
            .any(|keyword| call.arguments.find_keyword(keyword).is_some());
        if has_own_lookup || !STARTERS.contains(&function.as_str()) {
            return None;
        }
        self.program_in(call.arguments.args.first()?)
    }

    /// The first word of a command that is a list or a line of text. `None` where it is computed, or has a fallback.
    fn program_in(&self, command: &Expr) -> Option<String> {
        let word = match command {
            Expr::Name(name) => return self.0.get(name.id.as_str()).cloned(),
            Expr::Call(call) => return self.program_in(converted_command(call)?),
            Expr::List(ast::ExprList { elts, .. }) | Expr::Tuple(ast::ExprTuple { elts, .. }) => {
                elts.first()?.as_string_literal_expr()?.value.to_str()
            }
            Expr::StringLiteral(text) => {
                without_fallback(text.value.to_str())?.split(' ').next()?
            }
            Expr::FString(text) => {
                let mut literals = text.value.elements().filter_map(|part| part.as_literal());
                if literals.any(|literal| without_fallback(&literal.value).is_none()) {
                    return None;
                }
                let start = text.value.elements().next()?.as_literal()?;
                start.value.split_once(' ')?.0
            }
            Expr::BinOp(joined) => match &*joined.left {
                Expr::StringLiteral(text) => {
                    without_fallback(text.value.to_str())?.split_once(' ')?.0
                }
                other => return self.program_in(other),
            },
            _ => return None,
        };
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._+-/".contains(letter);
        (!word.is_empty() && word.chars().all(is_plain)).then(|| word.to_owned())
    }

    fn forget(&mut self, variable: &Expr) {
        if let Expr::Name(name) = variable {
            self.0.remove(name.id.as_str());
        }
    }
}

/// Visiting code forgets each variable whose first word that code may change.
impl Visitor<'_> for HeldCommands {
    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            _ if self.0.is_empty() => {}
            Stmt::AugAssign(addition) => self.visit_expr(&addition.value),
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            Expr::Name(name) if !name.ctx.is_load() => self.forget(expression),
            Expr::Subscript(item) if !item.ctx.is_load() => self.forget(&item.value),
            Expr::Attribute(method) if !APPENDERS.contains(&method.attr.as_str()) => {
                self.forget(&method.value)
            }
            _ => {}
        }
        walk_expr(self, expression);
    }
}

/// The command in `shlex.split(command)`, `" ".join(command)`, `command.split()` or `command.format(…)`.
fn converted_command(call: &ast::ExprCall) -> Option<&Expr> {
    let method = call.func.as_attribute_expr()?;
    let argument = call.arguments.args.first();
    match (&*method.value, method.attr.as_str()) {
        (Expr::Name(module), "split") if module.id == "shlex" => argument,
        (Expr::StringLiteral(separator), "join") if separator.value.to_str() == " " => argument,
        (text, "split") if argument.is_none() => Some(text),
        (text, "format") => Some(text),
        _ => None,
    }
}

/// Returns a line for a shell, unless it goes on after a failure with `||`.
fn without_fallback(line: &str) -> Option<&str> {
    (!line.contains("||")).then_some(line)
}
