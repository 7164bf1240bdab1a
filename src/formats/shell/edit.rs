//! Changes the assignments in a script, and leaves every other byte as its author typed it.

use std::ops::Range;

use super::parse::{self, Statement};

/// What becomes of one assignment.
pub enum Rewrite {
    Keep,
    Remove,
    /// Shell text in place of the whole `NAME=value`.
    Replace(String),
}

/// `decide` gets each assignment's name and its text as typed. A script that cannot be read stays as it is.
pub fn rewrite_assignments(script: &str, mut decide: impl FnMut(&str, &str) -> Rewrite) -> String {
    let mut changes: Vec<(Range<usize>, String)> = Vec::new();
    for statement in parse::statements(script).unwrap_or_default() {
        let mut in_statement = Vec::new();
        let mut removed = 0;
        for assignment in statement.assignments() {
            let span = assignment.span;
            match decide(&assignment.name, &script[span.clone()]) {
                Rewrite::Keep => {}
                Rewrite::Replace(text) => in_statement.push((span, text)),
                Rewrite::Remove => {
                    let start = script[..span.start].trim_end_matches([' ', '\t']).len();
                    in_statement.push((start..span.end, String::new()));
                    removed += 1;
                }
            }
        }
        let keywords = usize::from(statement.is_declaration());
        if removed > 0 && removed + keywords == statement.words.len() {
            changes.push(removal_of(&statement, script));
        } else {
            changes.extend(in_statement);
        }
    }

    let mut rewritten = String::new();
    let mut position = 0;
    for (span, text) in changes {
        rewritten += &script[position..span.start.max(position)];
        rewritten += &text;
        position = span.end;
    }
    rewritten + &script[position..]
}

/// A statement goes with its line. Where the syntax around it needs a command, the one that does nothing stands in.
fn removal_of(statement: &Statement, script: &str) -> (Range<usize>, String) {
    let span = statement.span();
    let line_start = script[..span.start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = script[span.end..]
        .find('\n')
        .map_or(script.len(), |at| span.end + at + 1);
    let after = script[span.end..line_end].trim();
    let is_alone = script[line_start..span.start].trim().is_empty()
        && (after.is_empty() || after.starts_with('#'));
    let continues_a_line = script[..line_start]
        .trim_end()
        .ends_with(['&', '|', '\\', '(']);
    if is_alone && !statement.is_nested && !continues_a_line {
        (line_start..line_end, String::new())
    } else {
        (span, ":".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_assignment_goes() {
        for (script, wanted) in [
            ("# a\n  export X='1 2' # why\nB=$X\n", "# a\nB=$X\n"),
            ("export A=1 X=\"x\ny\" B=2", "export A=1 B=2"),
            (
                "if true; then\n  X=1\nfi; export X=2; A=1\n",
                "if true; then\n  :\nfi; :; A=1\n",
            ),
            (
                "test -d a &&\n  export X=1\nA=1\n",
                "test -d a &&\n  :\nA=1\n",
            ),
            ("X=1 command; echo X=1\n", "X=1 command; echo X=1\n"),
        ] {
            let decide = |name: &str, _: &str| {
                if name == "X" {
                    Rewrite::Remove
                } else {
                    Rewrite::Keep
                }
            };
            assert_eq!(rewrite_assignments(script, decide), wanted);
        }
    }
}
