//! Splits shell text into simple statements and words. It reads; it never runs anything.

use std::ops::Range;

use super::name::is_name_character;
use super::scanner::Scanner;
use super::statement::Statement;
use super::word::{Operator, Part, Word};

/// How deep quotes and expansions may nest. It bounds the parser's recursion.
const MOST_NESTING: usize = 32;
/// The characters that end a word unless they are quoted.
const METACHARACTERS: &str = " \t\r\n;&|()<>";
/// Those that a backslash escapes between double quotes. Before any other, the backslash stays.
const ESCAPED_IN_QUOTES: &str = "$`\"\\";
/// The parameters whose name is one sign, as in `$?`.
const SPECIAL_PARAMETERS: &str = "@*#?$!";

/// The line on which a quote or bracket opens and is never closed.
#[derive(Debug, PartialEq)]
pub struct Unclosed(pub usize);

/// Every simple command in a script, but for those in a command substitution.
pub fn statements(text: &str) -> Result<Vec<Statement>, Unclosed> {
    let scanner = Scanner::new(text);
    Parser { scanner }.statements(0)
}

/// The statements read so far, and the compound commands that are open.
#[derive(Default)]
struct StatementList {
    finished: Vec<Statement>,
    current: Option<Statement>,
    open_blocks: usize,
    open_parentheses: usize,
    /// In a `case`, a `)` ends a pattern and closes nothing.
    open_cases: usize,
    /// The end markers of here-documents whose bodies begin on the next line.
    heredocs: Vec<String>,
}

impl StatementList {
    fn add_word(&mut self, word: Word, line: usize, span: Range<usize>) {
        if self.current.is_none() && self.take_keyword(&word) {
            return;
        }
        let statement = self.current.get_or_insert(Statement {
            line,
            words: Vec::new(),
            spans: Vec::new(),
            is_nested: self.open_blocks > 0,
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
            // These stay, or the word after them would be taken for a command.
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
        self.finished.extend(self.current.take());
    }
}

/// Reads by recursive descent. In each method, `depth` counts the quotes and expansions around the position.
struct Parser<'a> {
    scanner: Scanner<'a>,
}

impl Parser<'_> {
    /// Reads to the end of the text or, at a `depth` above 0, to the `)` that closes a `$(`.
    fn statements(&mut self, depth: usize) -> Result<Vec<Statement>, Unclosed> {
        let mut list = StatementList::default();
        while let Some(character) = self.scanner.peek() {
            match character {
                ' ' | '\t' | '\r' => self.scanner.skip(" \t\r"),
                '\\' if self.scanner.eat("\\\n") => {}
                '#' => {
                    self.scanner.rest_of_line();
                }
                '<' | '>' => self.redirection(&mut list, depth)?,
                '\n' | ';' | '&' | '|' | '(' | ')' => {
                    self.scanner.next();
                    list.end_statement();
                    match character {
                        '\n' => self.skip_heredocs(&mut list),
                        '(' => list.open_parentheses += 1,
                        ')' if list.open_parentheses > 0 => list.open_parentheses -= 1,
                        ')' if depth > 0 && list.open_cases == 0 => return Ok(list.finished),
                        _ => {}
                    }
                }
                _ => {
                    let line = self.scanner.line();
                    let start = self.scanner.position();
                    let word = self.word(depth)?;
                    // The number in `2>/dev/null` belongs to the redirection.
                    let is_number = self
                        .scanner
                        .since(start)
                        .bytes()
                        .all(|byte| byte.is_ascii_digit());
                    if !(is_number && matches!(self.scanner.peek(), Some('<' | '>'))) {
                        list.add_word(word, line, start..self.scanner.position());
                    }
                }
            }
        }
        if depth > 0 {
            return Err(Unclosed(self.scanner.line()));
        }
        list.end_statement();
        Ok(list.finished)
    }

    /// Skips the operator and the word after it. Only a here-document's end marker is kept.
    fn redirection(&mut self, list: &mut StatementList, depth: usize) -> Result<(), Unclosed> {
        let is_here_string = self.scanner.is_at("<<<");
        if !is_here_string && self.scanner.eat("<<") {
            self.scanner.skip("- ");
            let marker = self.word(depth)?;
            list.heredocs.extend(marker.literal());
        } else {
            self.scanner.skip("<>& ");
            self.word(depth)?;
        }
        Ok(())
    }

    fn skip_heredocs(&mut self, list: &mut StatementList) {
        for marker in list.heredocs.drain(..) {
            self.scanner.skip_heredoc(&marker);
        }
    }

    fn word(&mut self, depth: usize) -> Result<Word, Unclosed> {
        let mut word = Word::default();
        while let Some(next) = self.scanner.peek()
            && !METACHARACTERS.contains(next)
        {
            let line = self.scanner.line();
            self.piece(&mut word, false, depth).ok_or(Unclosed(line))?;
        }
        Ok(word)
    }

    /// Adds one character, quoted string or expansion to the word.
    ///
    /// Like the methods below, it gives nothing if what it reads is never closed, or nests too deep.
    fn piece(&mut self, word: &mut Word, in_quotes: bool, depth: usize) -> Option<()> {
        if depth > MOST_NESTING {
            return None;
        }
        match self.scanner.next()? {
            '\\' => self.backslash(word, in_quotes),
            '\'' if !in_quotes => word.push_str(self.scanner.single_quoted()?),
            '"' => {
                while !self.scanner.eat("\"") {
                    self.piece(word, true, depth + 1)?;
                }
            }
            '`' => word.push_part(Part::Command(self.scanner.backquoted()?)),
            '$' if !in_quotes && self.scanner.eat("'") => {
                word.push_str(&self.scanner.dollar_quoted()?);
            }
            '$' if self.scanner.eat("((") => word.push_part(self.arithmetic(depth + 1)?),
            '$' if self.scanner.eat("(") => word.push_part(self.command_substitution(depth + 1)?),
            '$' if self.scanner.eat("{") => {
                word.push_part(self.braced_variable(in_quotes, depth + 1)?)
            }
            '$' => self.bare_variable(word),
            plain => word.push(plain),
        }
        Some(())
    }

    /// What follows a backslash.
    fn backslash(&mut self, word: &mut Word, in_quotes: bool) {
        match self.scanner.next() {
            None => word.push('\\'),
            // The line goes on.
            Some('\n') => {}
            Some(character) => {
                if in_quotes && !ESCAPED_IN_QUOTES.contains(character) {
                    word.push('\\');
                }
                word.push(character);
            }
        }
    }

    /// The rest of `$((…))`, in which `<<` and `#` are operators.
    fn arithmetic(&mut self, depth: usize) -> Option<Part> {
        let mut expression = Word::default();
        let mut open_parentheses = 2;
        while open_parentheses > 0 {
            match self.scanner.peek() {
                Some('(') => open_parentheses += 1,
                Some(')') => open_parentheses -= 1,
                _ => {}
            }
            self.piece(&mut expression, false, depth)?;
        }
        Some(Part::Arithmetic(expression))
    }

    /// The rest of `$(…)`. Its statements are read only to find where it ends.
    fn command_substitution(&mut self, depth: usize) -> Option<Part> {
        let start = self.scanner.position();
        self.statements(depth).ok()?;
        let command = self.scanner.since(start).strip_suffix(')')?;
        Some(Part::Command(command.to_owned()))
    }

    /// The rest of `${…}`.
    fn braced_variable(&mut self, in_quotes: bool, depth: usize) -> Option<Part> {
        let name = self
            .scanner
            .take_while(|next| is_name_character(next) || next == '@');
        let operator = self.operator();
        let mut word = Word::default();
        while !self.scanner.eat("}") {
            self.piece(&mut word, in_quotes, depth)?;
        }
        Some(Part::Variable {
            name: name.to_owned(),
            operator,
            word,
        })
    }

    fn operator(&mut self) -> Operator {
        let scanner = &mut self.scanner;
        if scanner.eat(":-") || scanner.eat("-") {
            Operator::Default
        } else if scanner.eat(":=") || scanner.eat("=") {
            Operator::Assign
        } else if scanner.eat(":+") || scanner.eat("+") {
            Operator::Alternative
        } else if scanner.is_at("}") {
            Operator::None
        } else {
            Operator::Other
        }
    }

    /// The rest of `$NAME`. A `$` that no name follows is plain text.
    fn bare_variable(&mut self, word: &mut Word) {
        let mut name = self.scanner.take_while(is_name_character).to_owned();
        if name.is_empty()
            && let Some(sign) = self.scanner.peek()
            && SPECIAL_PARAMETERS.contains(sign)
        {
            self.scanner.next();
            name.push(sign);
        }
        if name.is_empty() {
            word.push('$');
            return;
        }
        word.push_part(Part::Variable {
            name,
            operator: Operator::None,
            word: Word::default(),
        });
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
        assert_eq!(assigned[1].value.expand(&value_of), None);
        assert_eq!(assigned[1].value.commands(), ["id -u \")\""]);
        assert_eq!(assigned.len(), 2);
        assert!(parsed[2].is_nested);
        assert_eq!(parsed[2].line, 2);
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
