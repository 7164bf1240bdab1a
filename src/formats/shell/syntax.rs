//! The syntax tree of a shell script: POSIX, with the extensions of Bash that scripts in images use.

use std::ops::Range;
use std::rc::Rc;

use super::word::Word;

/// A whole script.
#[derive(Debug, Default)]
pub struct SyntaxTree {
    pub list: List,
    /// The bodies of the here-documents in which variables are expanded.
    pub here_documents: Vec<Word>,
}

/// Commands that run one after another.
pub type List = Vec<AndOr>;

/// Pipelines that are joined by `&&` and `||`.
#[derive(Debug)]
pub struct AndOr {
    pub first: Pipeline,
    pub rest: Vec<(Connector, Pipeline)>,
    /// It ends in `&`.
    pub is_background: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Connector {
    And,
    Or,
}

/// One command, or several that are joined by `|`.
#[derive(Debug)]
pub struct Pipeline {
    /// It begins with `!`.
    pub is_negated: bool,
    pub commands: Vec<ShellCommand>,
}

#[derive(Debug)]
pub struct ShellCommand {
    pub kind: CommandKind,
    pub redirections: Vec<Redirection>,
    /// The line on which it begins, from 1.
    pub line: usize,
    pub span: Range<usize>,
}

#[derive(Debug)]
pub enum CommandKind {
    /// Assignments, and then a command's name and arguments.
    Simple(Vec<Word>),
    /// `{ …; }`
    Group(List),
    /// `( … )`
    Subshell(List),
    /// Each condition with its body, and the body of `else`.
    If(Vec<(List, List)>, List),
    /// `while`, or with `is_until` its opposite. Bash's `for ((…))` is read as one too.
    While {
        condition: List,
        body: List,
        is_until: bool,
    },
    /// Without `words`, it goes over the positional parameters.
    For {
        name: String,
        words: Option<Vec<Word>>,
        body: List,
    },
    Case(Word, Vec<CaseArm>),
    Function(String, Rc<ShellCommand>),
    /// `[[ … ]]`, with each operator as a word.
    Conditional(Vec<Word>),
    /// `(( … ))`
    Arithmetic(Word),
}

#[derive(Debug)]
pub struct CaseArm {
    pub patterns: Vec<Word>,
    pub body: List,
    /// It ends in Bash's `;&` or `;;&`, so that later arms may run too.
    pub falls_through: bool,
}

#[derive(Debug)]
pub struct Redirection {
    /// The descriptor that it changes. `None` for Bash's `{name}>`.
    pub descriptor: Option<u32>,
    pub kind: RedirectionKind,
    pub target: Word,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RedirectionKind {
    /// From a file, a string or a here-document.
    Read,
    Write,
    Append,
    /// To or from another descriptor.
    Duplicate,
}

impl AndOr {
    pub fn pipelines(&self) -> impl Iterator<Item = &Pipeline> {
        std::iter::once(&self.first).chain(self.rest.iter().map(|(_, pipeline)| pipeline))
    }
}

impl ShellCommand {
    /// Its own words, without those of its redirections and of the commands inside it.
    pub fn words(&self) -> Vec<&Word> {
        match &self.kind {
            CommandKind::Simple(words) | CommandKind::Conditional(words) => words.iter().collect(),
            CommandKind::For { words, .. } => words.iter().flatten().collect(),
            CommandKind::Case(word, arms) => arms
                .iter()
                .flat_map(|arm| &arm.patterns)
                .chain([word])
                .collect(),
            CommandKind::Arithmetic(word) => vec![word],
            _ => Vec::new(),
        }
    }

    /// Visits it and each command inside it, in the order of the text. `visit` also learns whether one is nested.
    fn visit<'a>(&'a self, is_nested: bool, visit: &mut impl FnMut(&'a Self, bool)) {
        visit(self, is_nested);
        let lists: Vec<&List> = match &self.kind {
            CommandKind::Group(list)
            | CommandKind::Subshell(list)
            | CommandKind::For { body: list, .. } => vec![list],
            CommandKind::If(branches, otherwise) => branches
                .iter()
                .flat_map(|(condition, body)| [condition, body])
                .chain([otherwise])
                .collect(),
            CommandKind::While {
                condition, body, ..
            } => vec![condition, body],
            CommandKind::Case(_, arms) => arms.iter().map(|arm| &arm.body).collect(),
            CommandKind::Function(_, body) => return body.visit(true, visit),
            CommandKind::Simple(_) | CommandKind::Conditional(_) | CommandKind::Arithmetic(_) => {
                return;
            }
        };
        for list in lists {
            visit_list(list, true, visit);
        }
    }
}

impl SyntaxTree {
    /// Every command outside command substitutions, with whether it is part of a larger one.
    pub fn commands(&self) -> Vec<(&ShellCommand, bool)> {
        let mut commands = Vec::new();
        visit_list(&self.list, false, &mut |command, is_nested| {
            commands.push((command, is_nested))
        });
        commands
    }

    /// Every word outside command substitutions.
    pub fn words(&self) -> Vec<&Word> {
        let mut words = Vec::new();
        for (command, _) in self.commands() {
            words.extend(command.words());
            words.extend(
                command
                    .redirections
                    .iter()
                    .map(|redirection| &redirection.target),
            );
        }
        words.extend(&self.here_documents);
        words
    }
}

fn visit_list<'a>(list: &'a List, is_nested: bool, visit: &mut impl FnMut(&'a ShellCommand, bool)) {
    for item in list {
        for pipeline in item.pipelines() {
            let is_joined = !item.rest.is_empty()
                || item.is_background
                || pipeline.is_negated
                || pipeline.commands.len() > 1;
            for command in &pipeline.commands {
                command.visit(is_nested || is_joined, visit);
            }
        }
    }
}
