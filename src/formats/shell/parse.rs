//! Splits shell text into simple statements and words. It reads; it never runs anything.

use std::ops::Range;

use super::name::is_valid_name;

const MOST_NESTING: usize = 32;
/// Expansion can double a value at every statement.
const MOST_VALUE_BYTES: usize = 1 << 18;

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    /// `$NAME`, or `${NAME:-word}` with its operator.
    Variable {
        name: String,
        operator: String,
        word: Word,
    },
    /// `$(…)` or backticks, with the text inside.
    Command(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word(pub Vec<Part>);

#[derive(Debug)]
pub struct Statement {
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

/// The line on which a quote or bracket opens and is never closed.
#[derive(Debug, PartialEq)]
pub struct Unclosed(pub usize);

impl Word {
    fn push(&mut self, character: char) {
        match self.0.last_mut() {
            Some(Part::Text(text)) => text.push(character),
            _ => self.0.push(Part::Text(character.into())),
        }
    }

    pub fn literal(&self) -> Option<String> {
        self.0
            .iter()
            .map(|part| {
                if let Part::Text(text) = part {
                    Some(text.as_str())
                } else {
                    None
                }
            })
            .collect()
    }

    /// Nothing where the value depends on a command, or on an operator that is not modelled.
    pub fn expand(&self, value_of: &impl Fn(&str) -> Option<String>) -> Option<String> {
        let mut expanded = String::new();
        for part in &self.0 {
            expanded += &match part {
                Part::Text(text) => text.clone(),
                Part::Command(_) => return None,
                Part::Variable {
                    name,
                    operator,
                    word,
                } => {
                    match (
                        operator.as_str(),
                        value_of(name).filter(|value| !value.is_empty()),
                    ) {
                        ("" | ":-" | "-" | ":=", Some(value)) => value,
                        ("" | ":+" | "+", None) => String::new(),
                        (":-" | "-" | ":=", None) | (":+" | "+", Some(_)) => {
                            word.expand(value_of)?
                        }
                        _ => return None,
                    }
                }
            };
            if expanded.len() > MOST_VALUE_BYTES {
                return None;
            }
        }
        Some(expanded)
    }

    pub fn commands(&self) -> Vec<&str> {
        let inside = self.0.iter().flat_map(|part| match part {
            Part::Command(text) => vec![text.as_str()],
            Part::Variable { word, .. } => word.commands(),
            Part::Text(_) => Vec::new(),
        });
        inside.collect()
    }

    /// Splits `NAME=value`. The name is not checked.
    pub fn assignment(&self) -> Option<(String, Word)> {
        let (Part::Text(first), others) = self.0.split_first()? else {
            return None;
        };
        let (name, start) = first.split_once('=')?;
        Some((
            name.to_owned(),
            Word([&[Part::Text(start.to_owned())], others].concat()),
        ))
    }
}

impl Statement {
    pub fn literals(&self) -> Option<Vec<String>> {
        self.words.iter().map(Word::literal).collect()
    }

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
            match word.assignment() {
                Some((name, value)) if is_declaration || is_valid_name(&name) => {
                    assignments.push(Assignment {
                        name,
                        value,
                        span: span.clone(),
                    });
                }
                _ if is_declaration => {}
                _ => return Vec::new(),
            }
        }
        assignments
    }

    pub fn is_declaration(&self) -> bool {
        matches!(self.command().as_str(), "export" | "declare" | "readonly")
    }

    /// From its first word to its last.
    pub fn span(&self) -> Range<usize> {
        let start = self.spans.first().map_or(0, |span| span.start);
        start..self.spans.last().map_or(start, |span| span.end)
    }
}

/// The part of a text that is still to be read.
struct Lexer<'a> {
    rest: &'a str,
    /// Of the whole text.
    length: usize,
    line: usize,
}

/// The statements read so far, and the compound commands that are open.
#[derive(Default)]
struct Parsed {
    statements: Vec<Statement>,
    current: Option<Statement>,
    open_blocks: usize,
    open_parentheses: usize,
    /// In a `case`, a `)` ends a pattern and closes nothing.
    open_cases: usize,
    /// The end markers of here-documents whose bodies begin on the next line.
    heredocs: Vec<String>,
}

pub fn statements(text: &str) -> Result<Vec<Statement>, Unclosed> {
    Lexer {
        rest: text,
        length: text.len(),
        line: 1,
    }
    .statements(0)
}

impl Parsed {
    fn add_word(&mut self, word: Word, line: usize, span: Range<usize>) {
        if self.current.is_none() && self.take_keyword(&word) {
            return;
        }
        let is_nested = self.open_blocks > 0;
        let statement = self.current.get_or_insert(Statement {
            line,
            words: Vec::new(),
            spans: Vec::new(),
            is_nested,
        });
        statement.words.push(word);
        statement.spans.push(span);
    }

    /// Notes what a statement's first word opens or closes. Returns true where it is no part of the statement.
    fn take_keyword(&mut self, word: &Word) -> bool {
        let keyword = word.literal().unwrap_or_default();
        match keyword.as_str() {
            "case" => self.open_cases += 1,
            "esac" => self.open_cases = self.open_cases.saturating_sub(1),
            _ => {}
        }
        match keyword.as_str() {
            "for" | "case" => {
                self.open_blocks += 1;
                return false;
            }
            "if" | "while" | "until" | "{" => self.open_blocks += 1,
            "fi" | "done" | "esac" | "}" => self.open_blocks = self.open_blocks.saturating_sub(1),
            "then" | "else" | "elif" | "do" | "!" => {}
            _ => return false,
        }
        true
    }

    fn end_statement(&mut self) {
        self.statements.extend(self.current.take());
    }
}

impl Lexer<'_> {
    /// Reads to the end of the text or, at a `depth` above 0, to the `)` that closes a `$(`.
    fn statements(&mut self, depth: usize) -> Result<Vec<Statement>, Unclosed> {
        let mut parsed = Parsed::default();
        while let Some(character) = self.peek() {
            match character {
                ' ' | '\t' | '\r' => drop(self.next()),
                '\\' if self.eat("\\\n") => {}
                '#' => self.rest = self.rest.trim_start_matches(|c| c != '\n'),
                '<' if !self.rest.starts_with("<<<") && self.eat("<<") => {
                    self.rest = self.rest.trim_start_matches(['-', ' ']);
                    parsed.heredocs.extend(self.word(depth)?.literal());
                }
                '<' | '>' => {
                    self.rest = self.rest.trim_start_matches(['<', '>', '&', ' ']);
                    self.word(depth)?;
                }
                '\n' | ';' | '&' | '|' | '(' | ')' => {
                    self.next();
                    parsed.end_statement();
                    match character {
                        '\n' => parsed
                            .heredocs
                            .drain(..)
                            .for_each(|marker| self.skip_heredoc(&marker)),
                        '(' => parsed.open_parentheses += 1,
                        ')' if parsed.open_parentheses > 0 => parsed.open_parentheses -= 1,
                        ')' if depth > 0 && parsed.open_cases == 0 => return Ok(parsed.statements),
                        _ => {}
                    }
                }
                _ => {
                    let line = self.line;
                    let start = self.position();
                    let word = self.word(depth)?;
                    parsed.add_word(word, line, start..self.position());
                }
            }
        }
        if depth > 0 {
            return Err(Unclosed(self.line));
        }
        parsed.end_statement();
        Ok(parsed.statements)
    }

    fn position(&self) -> usize {
        self.length - self.rest.len()
    }

    /// The rest of `$((…))`, in which `<<` and `#` are operators.
    fn arithmetic(&mut self, word: &mut Word, depth: usize) -> Result<(), Unclosed> {
        let mut inner = Word::default();
        let mut open = 2;
        while open > 0 {
            match self.peek() {
                Some('(') => open += 1,
                Some(')') => open -= 1,
                _ => {}
            }
            self.piece(&mut inner, false, depth + 1)?;
        }
        word.0.push(Part::Variable {
            name: String::new(),
            operator: "((".into(),
            word: inner,
        });
        Ok(())
    }

    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn next(&mut self) -> Option<char> {
        let character = self.peek()?;
        self.rest = &self.rest[character.len_utf8()..];
        self.line += usize::from(character == '\n');
        Some(character)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest.starts_with(text);
        if found {
            text.chars().for_each(|_| _ = self.next());
        }
        found
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.peek().filter(|&c| wanted(c)).and_then(|_| self.next()))
            .collect()
    }

    fn skip_heredoc(&mut self, marker: &str) {
        while self.take_while(|c| c != '\n').trim() != marker && self.next().is_some() {}
    }

    fn word(&mut self, depth: usize) -> Result<Word, Unclosed> {
        let mut word = Word::default();
        while self
            .peek()
            .is_some_and(|next| !" \t\r\n;&|()<>".contains(next))
        {
            self.piece(&mut word, false, depth)?;
        }
        Ok(word)
    }

    /// One character, quoted string or expansion.
    fn piece(&mut self, word: &mut Word, in_quotes: bool, depth: usize) -> Result<(), Unclosed> {
        let opened = self.line;
        if depth > MOST_NESTING {
            return Err(Unclosed(opened));
        }
        match self.next().ok_or(Unclosed(opened))? {
            '\\' => match self.next() {
                Some('\n') => {}
                Some(plain) if in_quotes && !"$`\"\\".contains(plain) => {
                    ['\\', plain].into_iter().for_each(|c| word.push(c))
                }
                escaped => word.push(escaped.unwrap_or('\\')),
            },
            '\'' if !in_quotes => {
                self.take_while(|c| c != '\'')
                    .chars()
                    .for_each(|c| word.push(c));
                self.next().ok_or(Unclosed(opened))?;
            }
            '"' => {
                while !self.eat("\"") {
                    self.piece(word, true, depth + 1)
                        .map_err(|_| Unclosed(opened))?;
                }
            }
            '`' => {
                word.0
                    .push(Part::Command(self.backquoted().ok_or(Unclosed(opened))?));
            }
            '$' if !in_quotes && self.eat("'") => {
                self.escaped_string(word).ok_or(Unclosed(opened))?
            }
            '$' => self
                .expansion(word, in_quotes, depth)
                .map_err(|_| Unclosed(opened))?,
            plain => word.push(plain),
        }
        Ok(())
    }

    /// The rest of `$'…'`.
    fn escaped_string(&mut self, word: &mut Word) -> Option<()> {
        loop {
            let character = match self.next()? {
                '\'' => return Some(()),
                '\\' => match self
                    .rest
                    .get(..3)
                    .and_then(|digits| u8::from_str_radix(digits, 8).ok())
                {
                    Some(byte) => {
                        self.rest = &self.rest[3..];
                        char::from(byte)
                    }
                    None => match self.next()? {
                        'n' => '\n',
                        't' => '\t',
                        'r' => '\r',
                        other => other,
                    },
                },
                plain => plain,
            };
            word.push(character);
        }
    }

    /// The text up to the backtick that closes a command.
    fn backquoted(&mut self) -> Option<String> {
        let mut command = String::new();
        loop {
            match self.next()? {
                '`' => return Some(command),
                '\\' => command.extend(['\\', self.next()?]),
                plain => command.push(plain),
            }
        }
    }

    /// What follows a `$`.
    fn expansion(
        &mut self,
        word: &mut Word,
        in_quotes: bool,
        depth: usize,
    ) -> Result<(), Unclosed> {
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if self.eat("((") {
            self.arithmetic(word, depth)?;
        } else if self.eat("(") {
            let start = self.rest;
            self.statements(depth + 1)?;
            word.0.push(Part::Command(
                start[..start.len() - self.rest.len() - 1].to_owned(),
            ));
        } else if self.eat("{") {
            let (name, mut inner) = (self.take_while(|c| in_name(c) || c == '@'), Word::default());
            let known = [":-", ":+", ":=", "-", "+"]
                .into_iter()
                .find(|operator| self.eat(operator));
            let operator = known
                .unwrap_or(if self.peek() == Some('}') { "" } else { "?" })
                .to_owned();
            while !self.eat("}") {
                self.piece(&mut inner, in_quotes, depth + 1)?;
            }
            word.0.push(Part::Variable {
                name,
                operator,
                word: inner,
            });
        } else {
            let mut name = self.take_while(in_name);
            if name.is_empty() && self.peek().is_some_and(|next| "@*#?$!".contains(next)) {
                name.extend(self.next());
            }
            match name.is_empty() {
                true => word.push('$'),
                false => word.0.push(Part::Variable {
                    name,
                    operator: String::new(),
                    word: Word::default(),
                }),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_variables_but_never_commands() {
        let parsed = statements(
            "export A=\"/x:${B:+$B:}${C:-'c'}\" D=$(id -u \")\") # E=1\nif true; then F=`x`; fi",
        )
        .unwrap();
        let assigned = parsed[0].assignments();
        let value_of = |name: &str| (name == "B").then(|| "b".to_owned());
        assert_eq!(
            assigned[0].value.expand(&value_of).as_deref(),
            Some("/x:b:'c'")
        );
        assert_eq!(
            (
                assigned[1].value.expand(&value_of),
                assigned[1].value.commands()
            ),
            (None, vec!["id -u \")\""])
        );
        assert_eq!(
            (assigned.len(), parsed[2].is_nested, parsed[2].line),
            (2, true, 2)
        );
    }

    #[test]
    fn skips_heredocs_and_finds_open_quotes() {
        assert_eq!(
            statements("cat <<'E' >x\nit's\nE\nA=1").unwrap()[1].assignments()[0].name,
            "A"
        );
        assert_eq!(statements("A=1\nB=\"x\n\n").unwrap_err(), Unclosed(2));
    }

    /// The machine's own `sh` is the judge. The second tier asks both bash and dash.
    #[test]
    fn agrees_with_a_real_shell_on_what_is_closed() {
        for script in crate::testing::scripts::QUOTING {
            let judged = std::process::Command::new("sh")
                .args(["-n", "-c", script])
                .output()
                .unwrap();
            assert_eq!(
                statements(script).is_ok(),
                judged.status.success(),
                "{script}"
            );
        }
    }
}
