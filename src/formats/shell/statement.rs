//! The simple commands of a script as a flat list, for code that reads or edits its text and runs nothing.

use std::ops::Range;

use super::parse::{ParseError, parse};
use super::syntax::CommandKind;
use super::word::{Assignment, Word};

/// A simple command without its redirections.
#[derive(Debug)]
pub struct Statement {
    /// Counts from 1.
    pub line: usize,
    pub words: Vec<Word>,
    /// It is part of a larger command, such as an `if`, a function or a list with `&&`.
    pub is_nested: bool,
}

/// Every simple command in a script, but for those in a command substitution.
pub fn statements(text: &str) -> std::result::Result<Vec<Statement>, ParseError> {
    let mut statements = Vec::new();
    for (command, is_nested) in parse(text)?.commands() {
        if let CommandKind::Simple(words) = &command.kind
            && !words.is_empty()
        {
            statements.push(Statement {
                line: command.line,
                words: words.clone(),
                is_nested,
            });
        }
    }
    Ok(statements)
}

/// Whether a command's arguments are assignments.
pub fn is_declaration(command: &str) -> bool {
    matches!(
        command,
        "export" | "declare" | "typeset" | "readonly" | "local"
    )
}

impl Statement {
    /// Its words. `None` where any holds an expansion.
    pub fn literals(&self) -> Option<Vec<String>> {
        self.words.iter().map(Word::literal).collect()
    }

    /// The first word. It is empty where that holds an expansion.
    pub fn command(&self) -> String {
        self.words
            .first()
            .and_then(Word::literal)
            .unwrap_or_default()
    }

    /// What `A=1 B=2` or `export A=1` assigns. A prefix to a command assigns nothing that lasts.
    pub fn assignments(&self) -> Vec<Assignment> {
        if self.is_declaration() {
            return self.words.iter().filter_map(Word::assignment).collect();
        }
        let assignments: Option<Vec<Assignment>> =
            self.words.iter().map(Word::prefix_assignment).collect();
        assignments.unwrap_or_default()
    }

    /// The words of a declaration that assign nothing, as in `export NAME`, each with its place. They are not checked.
    pub fn bare_names(&self) -> Vec<(String, Range<usize>)> {
        let arguments = self.words.iter().skip(1).filter(|_| self.is_declaration());
        let literals = arguments.filter_map(|word| Some((word.literal()?, word.span.clone())));
        literals
            .filter(|(name, _)| !name.contains('=') && !name.starts_with('-'))
            .collect()
    }

    pub fn is_declaration(&self) -> bool {
        is_declaration(&self.command())
    }

    /// From its first word to its last.
    pub fn span(&self) -> Range<usize> {
        let start = self.words.first().map_or(0, |word| word.span.start);
        let end = self.words.last().map_or(0, |word| word.span.end);
        start..end
    }
}
