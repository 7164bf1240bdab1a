//! One simple command of a script, and what it assigns.

use std::ops::Range;

use super::name::is_valid_name;
use super::word::Word;

/// A simple command without its redirections. Of the compound commands around it, only `is_nested` is kept.
#[derive(Debug)]
pub struct Statement {
    /// Counts from 1.
    pub line: usize,
    /// Without leading keywords such as `then`.
    pub words: Vec<Word>,
    /// Where each word stands in the text.
    pub spans: Vec<Range<usize>>,
    /// Whether it stands inside an `if`, a loop, a `case` or a function.
    pub is_nested: bool,
}

/// `NAME=value`. In a declaration the name is not checked.
pub struct Assignment {
    pub name: String,
    pub value: Word,
    /// Where the whole word stands in the text.
    pub span: Range<usize>,
}

impl Assignment {
    /// `A+=x` and `A[0]=x` assign to `A`. Any other name is as it was typed.
    pub fn variable(&self) -> &str {
        match self.name.split_once(['+', '[']) {
            Some((name, rest))
                if is_valid_name(name) && (rest.is_empty() || rest.ends_with(']')) =>
            {
                name
            }
            _ => &self.name,
        }
    }
}

impl Statement {
    /// Nothing where any word holds an expansion.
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
        let is_declaration = self.is_declaration();
        let mut assignments = Vec::new();
        for (word, span) in self.words.iter().zip(&self.spans) {
            if let Some((name, value)) = word.assignment()
                && (is_declaration || is_valid_name(&name))
            {
                let span = span.clone();
                assignments.push(Assignment { name, value, span });
            } else if !is_declaration {
                return Vec::new();
            }
        }
        assignments
    }

    /// The words of a declaration that assign nothing, as in `export NAME`, each with its place. They are not checked.
    pub fn bare_names(&self) -> Vec<(String, Range<usize>)> {
        let mut names = Vec::new();
        if !self.is_declaration() {
            return names;
        }
        for (word, span) in self.words.iter().zip(&self.spans).skip(1) {
            if let Some(name) = word.literal()
                && !name.contains('=')
                && !name.starts_with('-')
            {
                names.push((name, span.clone()));
            }
        }
        names
    }

    /// Whether it runs only in some cases. `script` is the text that it was read from.
    pub fn is_conditional(&self, script: &str) -> bool {
        let before = self.code_before(script);
        self.is_nested || before.ends_with("&&") || before.ends_with("||")
    }

    /// What precedes it, up to the last sign that is no blank and no continuation of a line.
    pub fn code_before<'s>(&self, script: &'s str) -> &'s str {
        script[..self.span().start]
            .trim_end_matches(|character: char| character.is_whitespace() || character == '\\')
    }

    pub fn is_declaration(&self) -> bool {
        matches!(self.command().as_str(), "export" | "declare" | "readonly")
    }

    /// From its first word to its last.
    pub fn span(&self) -> Range<usize> {
        let start = self.spans.first().map_or(0, |span| span.start);
        let end = self.spans.last().map_or(0, |span| span.end);
        start..end
    }
}
