//! A script that is only a list of simple commands, of which every character is understood.
//!
//! `parse` passes over redirections, pipes and keywords. Here they are found in the gaps that it leaves between words.

use std::sync::LazyLock;

use regex::Regex;

use super::parse;
use super::statement::Statement;
use super::word::Word;

/// What may stand between the words of a command.
static WORD_GAP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:[ \t]|\\\n)*").expect("valid"));
/// What may stand between commands. Any failure ends a build, so `&&` is the same as `;`.
static COMMAND_GAP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:[ \t\n;]|\\\n|&&|#[^\n]*)*").expect("valid"));
static APPEND: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^(?:[ \t]|\\\n)*>>[ \t]*([^\s;&|<>()]+)"#).expect("valid"));
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*""#).expect("valid"));
/// Shells differ on `{a,b}`.
static BRACES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:^|[^$])\{").expect("valid"));

/// One command that always runs, whose output goes nowhere or to the end of a file.
pub struct PlainCommand {
    /// Counts from 1.
    pub line: usize,
    pub words: Vec<PlainWord>,
    /// What follows `>>`, as it was typed.
    pub appends_to: Option<String>,
}

/// A word whose value depends on variables and file names at most.
pub struct PlainWord {
    pub word: Word,
    /// It has a variable outside quotes, so its value may be several words or none.
    pub is_split: bool,
    /// It has a `*` or `?` outside quotes.
    pub is_pattern: bool,
    /// It begins with `~`.
    pub is_in_home: bool,
}

/// The commands of a script, and the lines that hold anything else.
#[derive(Default)]
pub struct PlainScript {
    pub commands: Vec<PlainCommand>,
    pub other_lines: Vec<usize>,
}

pub fn read(text: &str) -> PlainScript {
    let mut script = PlainScript::default();
    let statements = match parse::statements(text) {
        Ok(statements) => statements,
        Err(parse::Unclosed(line)) => {
            script.other_lines.push(line);
            return script;
        }
    };
    let mut reader = Reader {
        text,
        position: 0,
        strays: Vec::new(),
    };
    for statement in &statements {
        match reader.command(statement) {
            Some(command) => script.commands.push(command),
            None => script.other_lines.push(statement.line),
        }
    }
    reader.cross_gap(text.len(), &COMMAND_GAP);

    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    for stray in reader.strays {
        script
            .other_lines
            .push(line_ends.partition_point(|&end| end < stray) + 1);
    }
    script
}

/// Moves through the text from word to word.
struct Reader<'a> {
    text: &'a str,
    position: usize,
    /// Where a gap holds something that it may not.
    strays: Vec<usize>,
}

impl Reader<'_> {
    /// Nothing where a word's value cannot be known without running something.
    fn command(&mut self, statement: &Statement) -> Option<PlainCommand> {
        let mut words = Vec::new();
        for (word, span) in statement.words.iter().zip(&statement.spans) {
            let gap = if words.is_empty() {
                &COMMAND_GAP
            } else {
                &WORD_GAP
            };
            self.cross_gap(span.start, gap);
            self.position = span.end;
            words.push(plain_word(word, &self.text[span.clone()]));
        }
        let mut appends_to = None;
        if let Some(found) = APPEND.captures(&self.text[self.position..]) {
            appends_to = Some(found[1].to_owned());
            self.position += found[0].len();
        }
        Some(PlainCommand {
            line: statement.line,
            words: words.into_iter().collect::<Option<_>>()?,
            appends_to,
        })
    }

    fn cross_gap(&mut self, end: usize, allowed: &Regex) {
        let gap = self.text.get(self.position..end).unwrap_or_default();
        let understood = allowed.find(gap).map_or(0, |found| found.end());
        if understood < gap.len() {
            self.strays.push(self.position + understood);
        }
    }
}

fn plain_word(word: &Word, typed: &str) -> Option<PlainWord> {
    word.expand(&|_| None)?;
    let unquoted = QUOTED.replace_all(typed, "");
    let is_in_home = typed == "~" || typed.starts_with("~/");
    let has_other_home = typed.starts_with('~') && !is_in_home;
    if !word.commands().is_empty() || BRACES.is_match(&unquoted) || has_other_home {
        return None;
    }
    Some(PlainWord {
        word: word.clone(),
        is_split: unquoted.contains('$'),
        is_pattern: unquoted.contains(['*', '?']),
        is_in_home,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lists_of_simple_commands_are_plain() {
        let plain = "a \\\n b && # why\n c 'x > y' \"${V}\"; d >> \"$F\" # end\n";
        let script = read(plain);
        assert!(script.other_lines.is_empty());
        assert_eq!(script.commands.len(), 3);
        assert_eq!(script.commands[2].appends_to.as_deref(), Some("\"$F\""));
        for other in [
            "a | b",
            "a || b",
            "a &",
            "a > f",
            "a b>=1 c",
            "(a)",
            "if a; then b; fi",
            "! a",
            "a $(b)",
            "a `b`",
            "a ${V%x}",
            "a {b,c}",
            "a <<E\nE",
            "a 'open",
            "f() { a; }",
            "> f",
            "a >> f b >> g",
        ] {
            assert_eq!(
                read(&format!("{plain}{other}")).other_lines.first(),
                Some(&4),
                "{other}"
            );
        }
    }
}
