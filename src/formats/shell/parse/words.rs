//! Words: their quotes and their expansions.

use super::{METACHARACTERS, ParseError, Parsed, Parser, SyntaxProblem};
use crate::formats::shell::name::{is_name_character, is_valid_name};
use crate::formats::shell::word::{Operator, Parameter, PartKind, Word};

/// The characters that a backslash escapes between double quotes. Before any other, the backslash stays.
const ESCAPED_IN_QUOTES: &str = "$`\"\\";
/// The parameters whose name is one sign, as in `$?`.
const SPECIAL_PARAMETERS: &str = "@*#?$!-";
/// The operators of `${…}` that may follow a colon.
const SUBSTITUTIONS: [(&str, Operator); 4] = [
    ("-", Operator::Default),
    ("=", Operator::Assign),
    ("+", Operator::Alternative),
    ("?", Operator::Require),
];

impl Parser<'_> {
    pub(super) fn is_at_word(&self) -> bool {
        let is_substitution = self.scanner.is_at("<(") || self.scanner.is_at(">(");
        is_substitution
            || self
                .scanner
                .peek()
                .is_some_and(|next| !METACHARACTERS.contains(next))
    }

    pub(super) fn required_word(&mut self) -> Parsed<Word> {
        if !self.is_at_word() {
            return Err(self.unexpected());
        }
        self.word()
    }

    pub(super) fn word(&mut self) -> Parsed<Word> {
        let start = self.scanner.position();
        let mut word = Word::default();
        loop {
            let line = self.scanner.line();
            if self.scanner.eat("<(") || self.scanner.eat(">(") {
                let mut inside = Word::default();
                inside.push(
                    self.nested(|parser| parser.command_substitution(line))?,
                    false,
                );
                word.push(PartKind::Unsupported(inside), false);
            } else if self.scanner.is_at("(") && opens_a_bracket(self.scanner.since(start)) {
                let is_array = self.scanner.since(start).ends_with('=');
                word.push(
                    PartKind::Unsupported(self.nested(|parser| parser.bracketed(is_array))?),
                    false,
                );
            } else if self.is_at_word() {
                self.piece(&mut word, false)?;
            } else {
                word.span = start..self.scanner.position();
                return Ok(word);
            }
        }
    }

    /// Reads a here-document's body, in which quotes are plain text.
    pub(super) fn document_body(&mut self) -> Parsed<Word> {
        let mut body = Word::default();
        while self.scanner.peek().is_some() {
            if !self.scanner.eat("\"") {
                self.piece(&mut body, true)?;
            }
        }
        Ok(body)
    }

    /// Adds one character, quoted string or expansion to the word.
    fn piece(&mut self, word: &mut Word, in_quotes: bool) -> Parsed<()> {
        let (line, start) = (self.scanner.line(), self.scanner.position());
        let unclosed = || ParseError {
            line,
            problem: SyntaxProblem::Unclosed,
        };
        match self.scanner.next().ok_or_else(unclosed)? {
            '\\' => self.backslash(word, in_quotes),
            '\'' if !in_quotes => {
                word.push_text(self.scanner.single_quoted().ok_or_else(unclosed)?, true)
            }
            '"' => self.nested(|parser| parser.double_quoted(word, line))?,
            '`' => {
                let text = self.scanner.backquoted().ok_or_else(unclosed)?;
                word.push(
                    PartKind::Command {
                        text,
                        start: start + 1,
                    },
                    in_quotes,
                );
            }
            '$' if !in_quotes && self.scanner.eat("'") => {
                word.push_text(&self.scanner.dollar_quoted().ok_or_else(unclosed)?, true)
            }
            '$' if self.is_at_arithmetic() => word.push(
                PartKind::Arithmetic(self.nested(Self::arithmetic)?),
                in_quotes,
            ),
            '$' if self.scanner.eat("(") => word.push(
                self.nested(|parser| parser.command_substitution(line))?,
                in_quotes,
            ),
            '$' if self.scanner.eat("{") => word.push(
                self.nested(|parser| parser.braced_parameter(in_quotes, line))?,
                in_quotes,
            ),
            '$' => self.bare_parameter(word, in_quotes),
            _ => word.push_text(self.scanner.since(start), in_quotes),
        }
        Ok(())
    }

    /// Adds pieces up to a closing sign, and reads that too. `line` is where the opening one stood.
    fn pieces_until(
        &mut self,
        closing: &str,
        word: &mut Word,
        in_quotes: bool,
        line: usize,
    ) -> Parsed<()> {
        while !self.scanner.eat(closing) {
            if self.scanner.peek().is_none() {
                return Err(ParseError {
                    line,
                    problem: SyntaxProblem::Unclosed,
                });
            }
            self.piece(word, in_quotes)?;
        }
        Ok(())
    }

    fn double_quoted(&mut self, word: &mut Word, line: usize) -> Parsed<()> {
        // `""` is a field, although it has no text.
        if self.scanner.is_at("\"") {
            word.push_text("", true);
        }
        self.pieces_until("\"", word, true, line)
    }

    /// Reads what follows a backslash.
    fn backslash(&mut self, word: &mut Word, in_quotes: bool) {
        match self.scanner.next() {
            None => word.push_text("\\", true),
            // The line goes on.
            Some('\n') => {}
            Some(character) => {
                if in_quotes && !ESCAPED_IN_QUOTES.contains(character) {
                    word.push_text("\\", true);
                }
                word.push_text(character.encode_utf8(&mut [0; 4]), true);
            }
        }
    }

    /// Whether `((` begins arithmetic here. It begins two subshells if the two brackets do not close together.
    pub(super) fn is_at_arithmetic(&self) -> bool {
        let Some(inside) = self.scanner.rest().strip_prefix("((") else {
            return false;
        };
        let mut depth = 0;
        for (position, character) in inside.char_indices() {
            match character {
                '(' => depth += 1,
                ')' if depth == 0 => return inside[position..].starts_with("))"),
                ')' => depth -= 1,
                _ => {}
            }
        }
        false
    }

    /// Reads `((…))`, in which `<<` and `#` are operators and a bare name is a variable.
    pub(super) fn arithmetic(&mut self) -> Parsed<Word> {
        let start = self.scanner.position();
        let mut expression = Word::default();
        let mut depth = 0;
        loop {
            match self.scanner.peek() {
                Some('(') => depth += 1,
                Some(')') => depth -= 1,
                Some(next) if next.is_ascii_alphabetic() || next == '_' => {
                    self.bare_parameter(&mut expression, false);
                    continue;
                }
                _ => {}
            }
            self.piece(&mut expression, false)?;
            if depth == 0 {
                expression.span = start..self.scanner.position();
                return Ok(expression);
            }
        }
    }

    /// Reads an array's elements or an extended pattern, with the brackets around them.
    fn bracketed(&mut self, is_array: bool) -> Parsed<Word> {
        let line = self.scanner.line();
        let mut inside = Word::default();
        let mut depth = 0;
        loop {
            match self.scanner.peek() {
                None => {
                    return Err(ParseError {
                        line,
                        problem: SyntaxProblem::Unclosed,
                    });
                }
                Some('(') => depth += 1,
                Some(')') => depth -= 1,
                Some(' ' | '\t' | '\n') if is_array => {
                    self.skip_empty_lines();
                    continue;
                }
                _ => {}
            }
            self.piece(&mut inside, false)?;
            if depth == 0 {
                return Ok(inside);
            }
        }
    }

    /// Reads the rest of `$(…)`. Its commands are parsed here only to find where it ends.
    fn command_substitution(&mut self, line: usize) -> Parsed<PartKind> {
        let start = self.scanner.position();
        self.list_until(")", line)?;
        let text = self.scanner.since(start);
        Ok(PartKind::Command {
            text: text[..text.len() - 1].to_owned(),
            start,
        })
    }

    /// Reads the rest of `${…}`.
    fn braced_parameter(&mut self, in_quotes: bool, line: usize) -> Parsed<PartKind> {
        // A length, or an indirect reference.
        let is_prefixed = !self.scanner.is_at("#}")
            && !self.scanner.is_at("!}")
            && (self.scanner.eat("#") || self.scanner.eat("!"));
        let start = self.scanner.position();
        let mut name = self.scanner.take_while(is_name_character);
        if name.is_empty() {
            name = self.special_parameter();
        }
        // The first element of an array is its plain value.
        self.scanner.eat("[0]");

        let has_colon = self.scanner.eat(":");
        let operator = if is_prefixed {
            Operator::Other
        } else {
            self.operator(has_colon)
        };
        // In a pattern, the quotes around the whole expansion do not count.
        let is_quoted = in_quotes && !matches!(operator, Operator::Trim { .. } | Operator::Other);
        let mut word = Word::default();
        self.pieces_until("}", &mut word, is_quoted, line)?;
        Ok(PartKind::Parameter(Parameter {
            name: name.into(),
            start,
            operator,
            has_colon,
            word,
        }))
    }

    fn operator(&mut self, has_colon: bool) -> Operator {
        if let Some((_, operator)) = SUBSTITUTIONS
            .iter()
            .find(|(sign, _)| self.scanner.eat(sign))
        {
            return *operator;
        }
        match self.scanner.peek() {
            _ if has_colon => Operator::Other,
            Some('}') => Operator::None,
            Some(sign @ ('#' | '%')) => {
                self.scanner.next();
                let is_greedy = self.scanner.eat(sign.encode_utf8(&mut [0; 4]));
                Operator::Trim {
                    from_end: sign == '%',
                    is_greedy,
                }
            }
            _ => Operator::Other,
        }
    }

    /// Reads the rest of `$NAME`. A `$` that no name follows is plain text.
    fn bare_parameter(&mut self, word: &mut Word, in_quotes: bool) {
        let start = self.scanner.position();
        let mut name = self.special_parameter();
        if name.is_empty() {
            name = self.scanner.take_while(is_name_character);
        }
        if name.is_empty() {
            word.push_text("$", in_quotes);
            return;
        }
        let parameter = Parameter {
            name: name.into(),
            start,
            operator: Operator::None,
            has_colon: false,
            word: Word::default(),
        };
        word.push(PartKind::Parameter(parameter), in_quotes);
    }
}

impl<'a> Parser<'a> {
    /// Reads a name that is one digit or sign. It is empty where none comes next.
    fn special_parameter(&mut self) -> &'a str {
        let start = self.scanner.position();
        if self
            .scanner
            .peek()
            .is_some_and(|next| next.is_ascii_digit() || SPECIAL_PARAMETERS.contains(next))
        {
            self.scanner.next();
        }
        self.scanner.since(start)
    }
}

/// Whether a `(` after this start of a word begins an array or an extended pattern.
fn opens_a_bracket(typed: &str) -> bool {
    let is_array = typed
        .strip_suffix('=')
        .is_some_and(|name| is_valid_name(name.trim_end_matches('+')));
    is_array || typed.ends_with(['?', '*', '+', '@', '!'])
}
