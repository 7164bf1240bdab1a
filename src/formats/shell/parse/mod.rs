//! Reads shell text into a syntax tree, by recursive descent.

mod compound;
mod words;

use std::fmt;
use std::ops::Range;

use super::scanner::Scanner;
use super::syntax::{
    AndOr, CommandKind, Connector, List, Pipeline, Redirection, RedirectionKind, ShellCommand,
    SyntaxTree,
};
use super::word::Word;

/// How deep commands, quotes and expansions may nest. It bounds the recursion here and in every walk of the tree.
const MOST_NESTING: usize = 40;
/// The characters that end a word unless they are quoted.
const METACHARACTERS: &str = " \t\r\n;&|()<>";
/// The reserved words that end a list.
const CLOSING_WORDS: [&str; 8] = ["then", "else", "elif", "fi", "do", "done", "esac", "}"];
/// Each operator with its kind and the descriptor that it changes by default. A longer one comes before its start.
const REDIRECTIONS: [(&str, RedirectionKind, u32); 12] = [
    ("<<<", RedirectionKind::Read, 0),
    ("<<-", RedirectionKind::Read, 0),
    ("<<", RedirectionKind::Read, 0),
    ("<>", RedirectionKind::Write, 0),
    ("<&", RedirectionKind::Duplicate, 0),
    ("<", RedirectionKind::Read, 0),
    ("&>>", RedirectionKind::Append, 1),
    ("&>", RedirectionKind::Write, 1),
    (">>", RedirectionKind::Append, 1),
    (">&", RedirectionKind::Duplicate, 1),
    (">|", RedirectionKind::Write, 1),
    (">", RedirectionKind::Write, 1),
];

/// Why a text has no tree.
#[derive(Debug, PartialEq)]
pub struct ParseError {
    pub line: usize,
    pub problem: SyntaxProblem,
}

#[derive(Debug, PartialEq)]
pub enum SyntaxProblem {
    /// A quote or bracket opens on that line and is never closed.
    Unclosed,
    /// A command that begins on that line lacks this word.
    Missing(&'static str),
    Unexpected(String),
    /// It may be valid, but nests deeper than is read.
    TooDeep,
}

/// A clause about the line, such as "has an unexpected `fi`".
impl fmt::Display for SyntaxProblem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unclosed => write!(formatter, "opens a quote or bracket that is never closed"),
            Self::Missing(word) => write!(formatter, "begins a command that lacks its `{word}`"),
            Self::Unexpected(text) if text.is_empty() => {
                write!(formatter, "ends in the middle of a command")
            }
            Self::Unexpected(text) => write!(formatter, "has an unexpected `{text}`"),
            Self::TooDeep => write!(
                formatter,
                "nests deeper than the limit of {MOST_NESTING} levels"
            ),
        }
    }
}

type Parsed<T> = std::result::Result<T, ParseError>;

pub fn parse(text: &str) -> Parsed<SyntaxTree> {
    let mut parser = Parser::new(Scanner::new(text), 0);
    let list = parser.list()?;
    if parser.scanner.peek().is_some() {
        return Err(parser.unexpected());
    }
    Ok(SyntaxTree {
        list,
        here_documents: parser.here_documents,
    })
}

/// A here-document whose body begins on the next line.
struct PendingDocument {
    marker: String,
    strips_tabs: bool,
    is_expanded: bool,
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    depth: usize,
    pending_documents: Vec<PendingDocument>,
    here_documents: Vec<Word>,
}

impl<'a> Parser<'a> {
    fn new(scanner: Scanner<'a>, depth: usize) -> Self {
        Self {
            scanner,
            depth,
            pending_documents: Vec::new(),
            here_documents: Vec::new(),
        }
    }

    /// Reads one level deeper.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MOST_NESTING {
            return Err(ParseError {
                line: self.scanner.line(),
                problem: SyntaxProblem::TooDeep,
            });
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads commands up to the end of the text, or to the word or bracket that closes them.
    fn list(&mut self) -> Parsed<List> {
        let mut list = Vec::new();
        loop {
            self.skip_empty_lines();
            if self.is_at_end_of_list() {
                return Ok(list);
            }
            let mut item = self.and_or()?;
            item.is_background = self.scanner.eat("&");
            let is_ended = item.is_background
                || self.is_at_end_of_list()
                || self.scanner.eat(";")
                || self.scanner.is_at("\n");
            if !is_ended {
                return Err(self.unexpected());
            }
            list.push(item);
        }
    }

    fn is_at_end_of_list(&self) -> bool {
        self.scanner.peek().is_none()
            || [")", ";;", ";&"]
                .iter()
                .any(|sign| self.scanner.is_at(sign))
            || CLOSING_WORDS.iter().any(|word| self.is_at_keyword(word))
    }

    fn and_or(&mut self) -> Parsed<AndOr> {
        let first = self.pipeline()?;
        let mut rest = Vec::new();
        loop {
            let connector = if self.scanner.eat("&&") {
                Connector::And
            } else if self.scanner.eat("||") {
                Connector::Or
            } else {
                return Ok(AndOr {
                    first,
                    rest,
                    is_background: false,
                });
            };
            self.skip_empty_lines();
            rest.push((connector, self.pipeline()?));
        }
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        let mut is_negated = false;
        while self.eat_keyword("!") {
            is_negated = !is_negated;
        }
        if self.eat_keyword("time") {
            self.eat_keyword("-p");
        }
        let mut commands = vec![self.command()?];
        while !self.scanner.is_at("||") && (self.scanner.eat("|&") || self.scanner.eat("|")) {
            self.skip_empty_lines();
            commands.push(self.command()?);
        }
        Ok(Pipeline {
            is_negated,
            commands,
        })
    }

    /// Reads one command with its redirections, and the blanks and comment after it.
    fn command(&mut self) -> Parsed<ShellCommand> {
        let (line, start) = (self.scanner.line(), self.scanner.position());
        let mut compound = self.nested(Self::compound_command)?;
        let mut end = self.scanner.position();
        let mut words = Vec::new();
        let mut redirections = Vec::new();
        loop {
            self.skip_blanks();
            if let Some(redirection) = self.redirection()? {
                redirections.push(redirection);
            } else if compound.is_none() && self.is_at_word() {
                words.push(self.word()?);
            } else if let [name] = &words[..]
                && compound.is_none()
                && self.scanner.is_at("(")
            {
                compound = Some(self.function_definition(name)?);
            } else {
                break;
            }
            end = self.scanner.position();
        }

        if end == start {
            return Err(self.unexpected());
        }
        Ok(ShellCommand {
            kind: compound.unwrap_or(CommandKind::Simple(words)),
            redirections,
            line,
            span: start..end,
        })
    }

    /// Reads a redirection, if one comes next.
    fn redirection(&mut self) -> Parsed<Option<Redirection>> {
        let mut ahead = self.scanner.clone();
        let number = ahead.take_while(|next| next.is_ascii_digit());
        let is_named = number.is_empty()
            && ahead.eat("{")
            && !ahead.take_while(super::name::is_name_character).is_empty()
            && ahead.eat("}");
        let is_substitution = ahead.is_at("<(") || ahead.is_at(">(");
        let has_stray_brace = !is_named && self.scanner.is_at("{");
        let found = REDIRECTIONS
            .iter()
            .find(|(sign, ..)| ahead.is_at(sign) && (number.is_empty() || !sign.starts_with('&')));
        let Some(&(sign, kind, default_descriptor)) =
            found.filter(|_| !is_substitution && !has_stray_brace)
        else {
            return Ok(None);
        };

        self.scanner = ahead;
        self.scanner.eat(sign);
        self.skip_blanks();
        let target = self.required_word()?;
        if matches!(sign, "<<" | "<<-") {
            self.pending_documents.push(PendingDocument {
                marker: target.text_with(""),
                strips_tabs: sign == "<<-",
                is_expanded: target.parts.iter().all(|part| !part.is_quoted),
            });
        }
        let descriptor = (!is_named).then(|| number.parse().unwrap_or(default_descriptor));
        Ok(Some(Redirection {
            descriptor,
            kind,
            target,
        }))
    }

    /// Skips spaces, continued lines and a comment, and stops before the newline.
    fn skip_blanks(&mut self) {
        self.scanner.skip(" \t\r");
        while self.scanner.eat("\\\n") {
            self.scanner.skip(" \t\r");
        }
        if self.scanner.is_at("#") {
            self.scanner.rest_of_line();
        }
    }

    /// Also skips newlines, and the here-documents that begin after them.
    fn skip_empty_lines(&mut self) {
        self.skip_blanks();
        while self.scanner.eat("\n") {
            for document in std::mem::take(&mut self.pending_documents) {
                let body = self
                    .scanner
                    .here_document(&document.marker, document.strips_tabs);
                if document.is_expanded {
                    self.keep_document(body);
                }
            }
            self.skip_blanks();
        }
    }

    /// A shell reads a body only when its command runs, so a mistake in one is no error here.
    fn keep_document(&mut self, body: Range<usize>) {
        let mut parser = Parser::new(self.scanner.within(body), self.depth);
        self.here_documents.extend(parser.document_body().ok());
    }

    fn is_at_keyword(&self, keyword: &str) -> bool {
        let after = self.scanner.rest().strip_prefix(keyword);
        after.is_some_and(|after| {
            after.starts_with("\\\n")
                || after
                    .chars()
                    .next()
                    .is_none_or(|next| METACHARACTERS.contains(next))
        })
    }

    /// Reads a reserved word and the blanks after it, if it comes next.
    fn eat_keyword(&mut self, keyword: &str) -> bool {
        let is_there = self.is_at_keyword(keyword);
        if is_there {
            self.scanner.eat(keyword);
            self.skip_blanks();
        }
        is_there
    }

    fn unexpected(&self) -> ParseError {
        let text = self
            .scanner
            .rest()
            .split_whitespace()
            .next()
            .unwrap_or_default();
        ParseError {
            line: self.scanner.line(),
            problem: SyntaxProblem::Unexpected(text.chars().take(20).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_its_line() {
        let error = |text: &str| {
            parse(text)
                .map(drop)
                .map_err(|error| (error.line, error.problem))
        };
        assert_eq!(error("A=1\nB=\"x\n\n"), Err((2, SyntaxProblem::Unclosed)));
        assert_eq!(
            error("\nif a; then\n b\n"),
            Err((2, SyntaxProblem::Missing("fi")))
        );
        assert_eq!(
            error("a\nfi"),
            Err((2, SyntaxProblem::Unexpected("fi".into())))
        );
        assert_eq!(
            error(&"{ ".repeat(100_000)),
            Err((1, SyntaxProblem::TooDeep))
        );
        assert_eq!(error("cat <<'E' >x\nit's\nE\nA=1"), Ok(()));
    }

    /// The machine's own `sh` is the judge. The second tier asks both bash and dash.
    #[test]
    fn agrees_with_a_real_shell_on_what_is_closed() {
        for script in crate::testing::scripts::QUOTING {
            let judged = std::process::Command::new("sh")
                .args(["-n", "-c", script])
                .output()
                .unwrap();
            assert_eq!(parse(script).is_ok(), judged.status.success(), "{script}");
        }
    }
}
