//! Python source as a syntax tree. The grammar is ruff's.

mod commands;
mod depth;
pub mod outline;

use ruff_python_ast::visitor::Visitor;
use ruff_python_ast::{PySourceType, PythonVersion, Stmt, Suite};
use ruff_python_parser::{ParseOptions, parse_unchecked};
use ruff_text_size::TextSize;

use self::outline::{Outline, OutlineReader};

/// Source that may nest deeper is not parsed. CPython's own compiler gives up at a few thousand levels.
const DEEPEST_TREE: usize = 3000;
/// More than the parser takes of the stack for one level, even when it is not optimised.
const STACK_BYTES_PER_LEVEL: usize = 16 << 10;
/// For the parser's outermost calls, and for the reserve below which it would move to a small stack of its own.
const SPARE_STACK_BYTES: usize = 256 << 10;
/// Older Pythons accept what ruff does not, such as `async` as a name.
const OLDEST_GRAMMAR: (u32, u32) = (3, 7);

/// The statements of a file, or of a part of one.
pub struct Syntax {
    statements: Suite,
    /// An upper bound. A tree is dropped by recursion.
    depth: usize,
}

/// Why there is no tree.
pub struct SyntaxError {
    pub offset: TextSize,
    pub message: String,
    /// False where Python's own grammar may differ from the one that is known here.
    pub is_certain: bool,
}

impl Syntax {
    /// Parses source as that version of Python would. Syntax that came after it is an error.
    pub fn parse(source: &str, version: (u32, u32)) -> Result<Self, SyntaxError> {
        let depth = depth::depth_within(source, DEEPEST_TREE).ok_or_else(|| SyntaxError {
            offset: TextSize::default(),
            message: "it is nested too deeply".into(),
            is_certain: false,
        })?;
        let newest = numbers(PythonVersion::latest_preview());
        let (major, minor) = version.clamp(OLDEST_GRAMMAR, newest);
        let target = PythonVersion::from((major as u8, minor as u8));
        let options = ParseOptions::from(PySourceType::Python).with_target_version(target);
        let parsed = with_stack_for(depth, || parse_unchecked(source, options));

        let invalid = parsed
            .errors()
            .first()
            .map(|error| (error.location, error.error.to_string()));
        let too_new = parsed
            .unsupported_syntax_errors()
            .first()
            .map(|error| (error.range, error.to_string()));
        let syntax = Self {
            depth,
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
                // The newest grammar is a preview, which may lack something.
                is_certain: (OLDEST_GRAMMAR..=numbers(PythonVersion::latest())).contains(&version)
                    && !is_at_a_semicolon(source, range.start()),
            }),
        }
    }

    /// Frees most of a module's tree. The bodies do not run as it is imported, and each function keeps its range.
    pub fn drop_function_bodies(&mut self) {
        with_stack_for(self.depth, || drop_bodies(&mut self.statements));
    }

    /// Sums up the tree, which was parsed from this source.
    pub fn outline(&self, source: &str) -> Outline {
        let mut reader = OutlineReader {
            source,
            outline: Outline::default(),
            function: None,
            imported: Default::default(),
            held: Default::default(),
            counted: (0, 1),
        };
        with_stack_for(self.depth, || reader.visit_body(&self.statements));
        reader.outline
    }

    pub fn statements(&self) -> &[Stmt] {
        &self.statements
    }
}

impl Drop for Syntax {
    fn drop(&mut self) {
        with_stack_for(self.depth, || self.statements.clear());
    }
}

fn numbers(version: PythonVersion) -> (u32, u32) {
    (version.major.into(), version.minor.into())
}

/// Runs `work` with enough stack to recurse through a tree of this depth.
fn with_stack_for<T>(depth: usize, work: impl FnOnce() -> T) -> T {
    let bytes = SPARE_STACK_BYTES + depth * STACK_BYTES_PER_LEVEL;
    stacker::maybe_grow(bytes, bytes, work)
}

/// Whether an error is at a semicolon. Ruff refuses some lines there that Python takes, such as `raise; x` and `x;
/// match = 1`, and minified code has them.
fn is_at_a_semicolon(source: &str, offset: TextSize) -> bool {
    source
        .split_at_checked(offset.to_usize())
        .is_some_and(|(before, rest)| {
            rest.starts_with(';') || before.trim_end_matches([' ', '\t']).ends_with(';')
        })
}

/// Drops the bodies of the functions and methods among these statements.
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

/// Returns the number of the line that holds an offset, counted from 1.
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
    fn a_lazy_import_needs_python_3_15() {
        let source = "lazy import json\nlazy from os import path\n";
        assert!(Syntax::parse(source, (3, 15)).is_ok());
        assert!(Syntax::parse(source, (3, 16)).is_ok());
        assert!(Syntax::parse(source, (3, 14)).err().unwrap().is_certain);
    }

    /// Every way to nest that the parser or a tree's destructor recurses through.
    fn nested(depth: usize) -> Vec<String> {
        let shapes = [
            ("", "(", "a", ",)", " = 1"),
            ("del ", "[", "a", "]", ""),
            ("for ", "[*", "a", "]", " in b: pass"),
            ("", "-", "a", "", " = 1"),
            ("x = ", "not ", "a", "", ""),
            ("x = ", "", "a", "+a", ""),
            ("x = ", "", "a", ".b()", ""),
            ("x = ", "a**", "a", "", ""),
            ("x = ", "lambda a, b: ", "a", "", ""),
            ("x = ", "yield a, ", "a", "", ""),
            ("x = ", "a if b else ", "a", "", ""),
            ("x = ", "f'{", "a", "}'", ""),
            ("x = ", "[a for a in ", "a", "]", ""),
            ("x = ", "(')', ", "a", ")", ""),
            ("x = ", "([}", "a", "", ""),
            ("with (", "", "a", "+a", ") + 1: pass"),
            ("match a:\n case ", "[", "a", "]", "(): pass"),
        ];
        let sources = shapes.iter().map(|(start, opener, middle, closer, end)| {
            let (openers, closers) = (opener.repeat(depth), closer.repeat(depth));
            format!("{start}{openers}{middle}{closers}{end}\n")
        });
        sources.collect()
    }

    #[test]
    fn source_that_nests_too_deeply_is_refused_and_not_blamed() {
        for source in nested(50_000) {
            let error = Syntax::parse(&source, (3, 12)).err().unwrap();
            assert!(!error.is_certain, "{source:.20}");
        }
    }

    #[test]
    fn the_deepest_source_that_is_parsed_fits_on_the_stack() {
        for depth in [DEEPEST_TREE / 5, DEEPEST_TREE / 2 - 5, DEEPEST_TREE - 5] {
            let sources = nested(depth);
            let results: Vec<_> = sources
                .iter()
                .map(|source| Syntax::parse(source, (3, 12)))
                .collect();
            assert!(results[0].is_ok());
        }
    }

    #[test]
    fn a_long_table_is_not_deep() {
        let source = format!("x = [{}]\n", "(-1, a.b),".repeat(10 * DEEPEST_TREE));
        assert!(Syntax::parse(&source, (3, 11)).is_ok());
    }
}
