//! Splits shell text into simple statements and words. It reads; it never runs anything.

use crate::image::env::is_valid_name;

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
    /// Whether it stands inside an `if`, a loop, a `case` or a function.
    pub is_nested: bool,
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
        self.0.iter().map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None }).collect()
    }

    /// Nothing where the value depends on a command, or on an operator that is not modelled.
    pub fn expand(&self, value_of: &impl Fn(&str) -> Option<String>) -> Option<String> {
        let mut expanded = String::new();
        for part in &self.0 {
            expanded += &match part {
                Part::Text(text) => text.clone(),
                Part::Command(_) => return None,
                Part::Variable { name, operator, word } => {
                    match (operator.as_str(), value_of(name).filter(|value| !value.is_empty())) {
                        ("" | ":-" | "-" | ":=", Some(value)) => value,
                        ("" | ":+" | "+", None) => String::new(),
                        (":-" | "-" | ":=", None) | (":+" | "+", Some(_)) => word.expand(value_of)?,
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
        let (Part::Text(first), others) = self.0.split_first()? else { return None };
        let (name, start) = first.split_once('=')?;
        Some((name.to_owned(), Word([&[Part::Text(start.to_owned())], others].concat())))
    }
}

impl Statement {
    pub fn literals(&self) -> Option<Vec<String>> {
        self.words.iter().map(Word::literal).collect()
    }

    pub fn command(&self) -> String {
        self.words.first().and_then(Word::literal).unwrap_or_default()
    }

    /// What `A=1 B=2` or `export A=1` assigns. A prefix to a command assigns nothing that lasts.
    pub fn assignments(&self) -> Vec<(String, Word)> {
        if matches!(self.command().as_str(), "export" | "declare" | "readonly") {
            return self.words[1..].iter().filter_map(Word::assignment).collect();
        }
        let valid = self.words.iter().map(|word| word.assignment().filter(|(name, _)| is_valid_name(name)));
        valid.collect::<Option<_>>().unwrap_or_default()
    }
}

struct Lexer<'a> {
    rest: &'a str,
    line: usize,
}

pub fn statements(text: &str) -> Result<Vec<Statement>, Unclosed> {
    let mut lexer = Lexer { rest: text, line: 1 };
    let (mut statements, mut words, mut heredocs) = (Vec::new(), Vec::<Word>::new(), Vec::new());
    let (mut line, mut depth) = (1, 0usize);
    loop {
        match lexer.peek() {
            Some(' ' | '\t' | '\r') => drop(lexer.next()),
            Some('\\') if lexer.eat("\\\n") => {}
            Some('#') => lexer.rest = lexer.rest.trim_start_matches(|c| c != '\n'),
            Some('<') if !lexer.rest.starts_with("<<<") && lexer.eat("<<") => {
                lexer.rest = lexer.rest.trim_start_matches(['-', ' ']);
                heredocs.extend(lexer.word(0)?.literal());
            }
            Some('<' | '>') => {
                lexer.rest = lexer.rest.trim_start_matches(['<', '>', '&', ' ']);
                lexer.word(0)?;
            }
            end @ (None | Some('\n' | ';' | '&' | '|' | '(' | ')')) => {
                if !words.is_empty() {
                    statements.push(Statement { line, words: std::mem::take(&mut words), is_nested: depth > 0 });
                }
                if lexer.next() == Some('\n') {
                    heredocs.drain(..).for_each(|marker| lexer.skip_heredoc(&marker));
                }
                if end.is_none() {
                    return Ok(statements);
                }
            }
            Some(_) if words.is_empty() => {
                line = lexer.line;
                let word = lexer.word(0)?;
                match word.literal().as_deref() {
                    Some("if" | "while" | "until" | "{") => depth += 1,
                    Some("fi" | "done" | "esac" | "}") => depth = depth.saturating_sub(1),
                    Some("then" | "else" | "elif" | "do" | "!") => {}
                    keyword => {
                        depth += usize::from(matches!(keyword, Some("for" | "case")));
                        words.push(word);
                    }
                }
            }
            Some(_) => words.push(lexer.word(0)?),
        }
    }
}

impl Lexer<'_> {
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
        std::iter::from_fn(|| self.peek().filter(|&c| wanted(c)).and_then(|_| self.next())).collect()
    }

    fn skip_heredoc(&mut self, marker: &str) {
        while self.take_while(|c| c != '\n').trim() != marker && self.next().is_some() {}
    }

    fn word(&mut self, depth: usize) -> Result<Word, Unclosed> {
        let mut word = Word::default();
        while self.peek().is_some_and(|next| !" \t\r\n;&|()<>".contains(next)) {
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
                self.take_while(|c| c != '\'').chars().for_each(|c| word.push(c));
                self.next().ok_or(Unclosed(opened))?;
            }
            '"' => {
                while !self.eat("\"") {
                    self.piece(word, true, depth + 1).map_err(|_| Unclosed(opened))?;
                }
            }
            '`' => {
                word.0.push(Part::Command(self.take_while(|c| c != '`')));
                self.next().ok_or(Unclosed(opened))?;
            }
            '$' if !in_quotes && self.eat("'") => self.escaped_string(word).ok_or(Unclosed(opened))?,
            '$' => self.expansion(word, in_quotes, depth).map_err(|_| Unclosed(opened))?,
            plain => word.push(plain),
        }
        Ok(())
    }

    /// The rest of `$'…'`.
    fn escaped_string(&mut self, word: &mut Word) -> Option<()> {
        loop {
            let character = match self.next()? {
                '\'' => return Some(()),
                '\\' => match self.rest.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok()) {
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

    /// What follows a `$`.
    fn expansion(&mut self, word: &mut Word, in_quotes: bool, depth: usize) -> Result<(), Unclosed> {
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if self.eat("(") {
            let (start, mut open) = (self.rest, 1);
            while open > 0 {
                open += i32::from(self.peek() == Some('(')) - i32::from(self.peek() == Some(')'));
                self.piece(&mut Word::default(), false, depth + 1)?;
            }
            let inside = &start[..start.len() - self.rest.len() - 1];
            let is_arithmetic =
                inside.starts_with('(') && inside.ends_with(')') && !inside.contains(['`']) && !inside.contains("$(");
            word.0.push(match is_arithmetic {
                true => Part::Variable { name: String::new(), operator: "((".into(), word: Word::default() },
                false => Part::Command(inside.to_owned()),
            });
        } else if self.eat("{") {
            let (name, mut inner) = (self.take_while(|c| in_name(c) || c == '@'), Word::default());
            let known = [":-", ":+", ":=", "-", "+"].into_iter().find(|operator| self.eat(operator));
            let operator = known.unwrap_or(if self.peek() == Some('}') { "" } else { "?" }).to_owned();
            while !self.eat("}") {
                self.piece(&mut inner, in_quotes, depth + 1)?;
            }
            word.0.push(Part::Variable { name, operator, word: inner });
        } else {
            let mut name = self.take_while(in_name);
            if name.is_empty() && self.peek().is_some_and(|next| "@*#?$!".contains(next)) {
                name.extend(self.next());
            }
            match name.is_empty() {
                true => word.push('$'),
                false => word.0.push(Part::Variable { name, operator: String::new(), word: Word::default() }),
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
        let parsed =
            statements("export A=\"/x:${B:+$B:}${C:-'c'}\" D=$(id -u \")\") # E=1\nif true; then F=`x`; fi").unwrap();
        let assigned = parsed[0].assignments();
        let value_of = |name: &str| (name == "B").then(|| "b".to_owned());
        assert_eq!(assigned[0].1.expand(&value_of).as_deref(), Some("/x:b:'c'"));
        assert_eq!((assigned[1].1.expand(&value_of), assigned[1].1.commands()), (None, vec!["id -u \")\""]));
        assert_eq!((assigned.len(), parsed[2].is_nested, parsed[2].line), (2, true, 2));
    }

    #[test]
    fn skips_heredocs_and_finds_open_quotes() {
        assert_eq!(statements("cat <<'E' >x\nit's\nE\nA=1").unwrap()[1].assignments()[0].0, "A");
        assert_eq!(statements("A=1\nB=\"x\n\n").unwrap_err(), Unclosed(2));
    }
}
