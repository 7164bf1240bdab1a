//! The compound commands: groups, `if`, loops, `case`, functions and Bash's tests.

use std::rc::Rc;

use super::{ParseError, Parsed, Parser, SyntaxProblem};
use crate::formats::shell::syntax::{AndOr, CaseArm, CommandKind, List, Pipeline, ShellCommand};
use crate::formats::shell::word::Word;

impl Parser<'_> {
    /// Reads a compound command, if one comes next.
    pub(super) fn compound_command(&mut self) -> Parsed<Option<CommandKind>> {
        let line = self.scanner.line();
        let kind = if self.is_at_arithmetic() {
            CommandKind::Arithmetic(self.arithmetic()?)
        } else if self.scanner.eat("(") {
            CommandKind::Subshell(self.list_until(")", line)?)
        } else if self.eat_keyword("{") {
            CommandKind::Group(self.list_until("}", line)?)
        } else if self.eat_keyword("if") {
            self.if_command(line)?
        } else if self.is_at_keyword("while") || self.is_at_keyword("until") {
            let is_until = !self.eat_keyword("while") && self.eat_keyword("until");
            let condition = self.list_until("do", line)?;
            CommandKind::While {
                condition,
                body: self.list_until("done", line)?,
                is_until,
            }
        } else if self.eat_keyword("for") || self.eat_keyword("select") {
            self.for_command(line)?
        } else if self.eat_keyword("case") {
            self.case_command(line)?
        } else if self.eat_keyword("[[") {
            self.conditional(line)?
        } else if self.eat_keyword("function") {
            let name = self.required_word()?;
            self.skip_blanks();
            self.function_definition(&name)?
        } else {
            return Ok(None);
        };
        Ok(Some(kind))
    }

    /// Reads a list and the word that must close it. `line` is where the command began.
    pub(super) fn list_until(&mut self, closing: &'static str, line: usize) -> Parsed<List> {
        let list = self.list()?;
        self.expect(closing, line)?;
        Ok(list)
    }

    fn expect(&mut self, word: &'static str, line: usize) -> Parsed<()> {
        if (word == ")" || self.is_at_keyword(word)) && self.scanner.eat(word) {
            return Ok(());
        }
        let problem = if word == ")" {
            SyntaxProblem::Unclosed
        } else {
            SyntaxProblem::Missing(word)
        };
        Err(ParseError { line, problem })
    }

    fn if_command(&mut self, line: usize) -> Parsed<CommandKind> {
        let mut branches = Vec::new();
        loop {
            let condition = self.list_until("then", line)?;
            branches.push((condition, self.list()?));
            if !self.eat_keyword("elif") {
                break;
            }
        }
        let otherwise = if self.eat_keyword("else") {
            self.list()?
        } else {
            Vec::new()
        };
        self.expect("fi", line)?;
        Ok(CommandKind::If(branches, otherwise))
    }

    fn for_command(&mut self, line: usize) -> Parsed<CommandKind> {
        if self.is_at_arithmetic() {
            let head = self.arithmetic()?;
            let command = ShellCommand {
                span: head.span.clone(),
                kind: CommandKind::Arithmetic(head),
                redirections: Vec::new(),
                line,
            };
            let first = Pipeline {
                is_negated: false,
                commands: vec![command],
            };
            let condition = vec![AndOr {
                first,
                rest: Vec::new(),
                is_background: false,
            }];
            return Ok(CommandKind::While {
                condition,
                body: self.loop_body(line)?,
                is_until: false,
            });
        }

        let name = self.required_word()?.text_with("");
        self.skip_empty_lines();
        let mut words = None;
        if self.eat_keyword("in") {
            let listed = words.insert(Vec::new());
            while self.is_at_word() {
                listed.push(self.word()?);
                self.skip_blanks();
            }
        }
        Ok(CommandKind::For {
            name,
            words,
            body: self.loop_body(line)?,
        })
    }

    fn loop_body(&mut self, line: usize) -> Parsed<List> {
        self.skip_blanks();
        self.scanner.eat(";");
        self.skip_empty_lines();
        if self.eat_keyword("{") {
            return self.list_until("}", line);
        }
        self.expect("do", line)?;
        self.list_until("done", line)
    }

    fn case_command(&mut self, line: usize) -> Parsed<CommandKind> {
        let word = self.required_word()?;
        self.skip_empty_lines();
        self.expect("in", line)?;
        let mut arms = Vec::new();
        loop {
            self.skip_empty_lines();
            if self.scanner.peek().is_none() || self.is_at_keyword("esac") {
                self.expect("esac", line)?;
                return Ok(CommandKind::Case(word, arms));
            }
            arms.push(self.case_arm()?);
        }
    }

    fn case_arm(&mut self) -> Parsed<CaseArm> {
        let line = self.scanner.line();
        self.scanner.eat("(");
        let mut patterns = Vec::new();
        loop {
            self.skip_blanks();
            patterns.push(self.required_word()?);
            self.skip_blanks();
            if !self.scanner.eat("|") {
                break;
            }
        }
        self.expect(")", line)?;
        let body = self.list()?;
        let falls_through = self.scanner.eat(";;&") || self.scanner.eat(";&");
        self.scanner.eat(";;");
        Ok(CaseArm {
            patterns,
            body,
            falls_through,
        })
    }

    /// Reads the rest of `[[ … ]]`, in which the shell's own operators are plain words.
    fn conditional(&mut self, line: usize) -> Parsed<CommandKind> {
        let mut words = Vec::new();
        loop {
            self.scanner.skip(" \t\r");
            if self.scanner.is_at("\n") || self.scanner.is_at("\\\n") {
                self.skip_empty_lines();
            }
            if self.scanner.peek().is_none() || self.is_at_keyword("]]") {
                self.expect("]]", line)?;
                return Ok(CommandKind::Conditional(words));
            }
            if self.is_at_word() {
                words.push(self.word()?);
                continue;
            }
            let start = self.scanner.position();
            if !self.scanner.eat("&&") && !self.scanner.eat("||") {
                self.scanner.next();
            }
            let mut operator = Word {
                parts: Vec::new(),
                span: start..self.scanner.position(),
            };
            operator.push_text(self.scanner.since(start), false);
            words.push(operator);
        }
    }

    /// Reads what follows a function's name: `()`, which Bash's `function` makes optional, and the body.
    pub(super) fn function_definition(&mut self, name: &Word) -> Parsed<CommandKind> {
        let mut ahead = self.scanner.clone();
        if ahead.eat("(") {
            ahead.skip(" \t");
            if !ahead.eat(")") {
                return Err(self.unexpected());
            }
            self.scanner = ahead;
        }
        self.skip_empty_lines();
        let body = self.nested(Self::command)?;
        Ok(CommandKind::Function(name.text_with(""), Rc::new(body)))
    }
}
