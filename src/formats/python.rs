//! Python source as a syntax tree. The grammar is ruff's.

use ruff_python_ast::token::TokenKind;
use ruff_python_ast::{PySourceType, PythonVersion, Stmt, Suite};
use ruff_python_parser::{ParseOptions, parse_unchecked};
use ruff_text_size::TextSize;

/// What dropping one level of a tree may take of the stack.
const STACK_BYTES_PER_LEVEL: usize = 256;
/// Older Pythons accept what ruff does not, such as `async` as a name.
const OLDEST_GRAMMAR: (u32, u32) = (3, 7);

/// The statements of a file, or of a part of one.
pub struct Syntax {
    statements: Suite,
    /// The tree is no deeper than the tokens on its longest line, apart from indented blocks.
    longest_line: usize,
}

/// Why there is no tree.
pub struct SyntaxError {
    pub offset: TextSize,
    pub message: String,
    /// False where Python's own grammar may differ from the one that is known here.
    pub is_certain: bool,
}

impl Syntax {
    /// Syntax that came after `version` is an error.
    pub fn parse(source: &str, version: (u32, u32)) -> Result<Self, SyntaxError> {
        let (major, minor) = PythonVersion::latest().as_tuple();
        let newest = (major.into(), minor.into());
        let (major, minor) = version.clamp(OLDEST_GRAMMAR, newest);
        let target = PythonVersion::from((major as u8, minor as u8));
        let options = ParseOptions::from(PySourceType::Python).with_target_version(target);
        let parsed = parse_unchecked(source, options);

        let invalid = parsed
            .errors()
            .first()
            .map(|error| (error.location, error.error.to_string()));
        let too_new = parsed
            .unsupported_syntax_errors()
            .first()
            .map(|error| (error.range, error.to_string()));
        let lines = parsed
            .tokens()
            .split(|token| token.kind() == TokenKind::Newline);
        let syntax = Self {
            longest_line: lines.map(<[_]>::len).max().unwrap_or(0),
            statements: parsed
                .try_into_module()
                .map(|module| module.into_suite())
                .unwrap_or_default(),
        };
        match invalid.or(too_new) {
            None => Ok(syntax),
            Some((range, message)) => Err(SyntaxError {
                offset: range.start(),
                message,
                is_certain: (OLDEST_GRAMMAR..=newest).contains(&version)
                    && !is_at_a_semicolon(source, range.start()),
            }),
        }
    }

    /// Frees most of a module's tree. The bodies do not run as it is imported, and each function keeps its range.
    pub fn drop_function_bodies(&mut self) {
        let needed = self.stack_bytes();
        stacker::maybe_grow(needed, 2 * needed, || drop_bodies(&mut self.statements));
    }

    /// `a + a + …` is as deep as it is long, and a tree is dropped by recursion.
    fn stack_bytes(&self) -> usize {
        (self.longest_line + 1024) * STACK_BYTES_PER_LEVEL
    }

    pub fn statements(&self) -> &[Stmt] {
        &self.statements
    }
}

impl Drop for Syntax {
    fn drop(&mut self) {
        let needed = self.stack_bytes();
        stacker::maybe_grow(needed, 2 * needed, || self.statements.clear());
    }
}

/// Ruff refuses some lines there that Python takes, such as `raise; x` and `x; match = 1`. Minified code has them.
fn is_at_a_semicolon(source: &str, offset: TextSize) -> bool {
    source
        .split_at_checked(offset.to_usize())
        .is_some_and(|(before, rest)| {
            rest.starts_with(';') || before.trim_end_matches([' ', '\t']).ends_with(';')
        })
}

/// Those of functions and of methods.
fn drop_bodies(statements: &mut [Stmt]) {
    for statement in statements {
        let members = match statement {
            Stmt::ClassDef(class) => &mut class.body[..],
            other => std::slice::from_mut(other),
        };
        for function in members
            .iter_mut()
            .filter_map(Stmt::as_function_def_stmt_mut)
        {
            function.body = Suite::default();
        }
    }
}

/// Counted from 1.
pub fn line_at(source: &str, offset: TextSize) -> usize {
    let before = source
        .as_bytes()
        .get(..offset.to_usize())
        .unwrap_or_default();
    memchr::memchr_iter(b'\n', before).count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_decides_what_is_valid() {
        let source = "x = 1\nmatch x:\n    case 1: pass\n";
        assert_eq!(
            Syntax::parse(source, (3, 10))
                .ok()
                .unwrap()
                .statements()
                .len(),
            2
        );
        let error = Syntax::parse(source, (3, 9)).err().unwrap();
        assert!(error.is_certain && line_at(source, error.offset) == 2);
        assert!(
            !Syntax::parse("async = 1\n", (3, 6))
                .err()
                .unwrap()
                .is_certain
        );
    }

    #[test]
    fn a_deep_tree_does_not_overflow_the_stack() {
        let source = format!("x = a{}\n", "+a".repeat(100_000));
        assert!(Syntax::parse(&source, (3, 11)).is_ok());
    }
}
