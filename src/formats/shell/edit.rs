//! Changes the assignments in a script, and leaves every other byte as its author typed it.

use std::ops::Range;

use super::parse;
use super::statement::Statement;

/// What becomes of one assignment.
pub enum Rewrite {
    Keep,
    Remove,
    /// Shell text in place of the whole `NAME=value`.
    Replace(String),
}

/// Text that takes the place of a part of the script.
struct Replacement {
    span: Range<usize>,
    text: String,
}

/// `decide` gets each assignment's name and its text as typed. A script that cannot be read stays as it is.
pub fn rewrite_assignments(script: &str, mut decide: impl FnMut(&str, &str) -> Rewrite) -> String {
    let mut replacements = Vec::new();
    for statement in parse::statements(script).unwrap_or_default() {
        replacements.extend(replacements_in(&statement, script, &mut decide));
    }

    let mut rewritten = String::new();
    let mut position = 0;
    for Replacement { span, text } in replacements {
        rewritten += &script[position..span.start.max(position)];
        rewritten += &text;
        position = span.end;
    }
    rewritten + &script[position..]
}

fn replacements_in(
    statement: &Statement,
    script: &str,
    decide: &mut impl FnMut(&str, &str) -> Rewrite,
) -> Vec<Replacement> {
    let mut replacements = Vec::new();
    let mut removed = 0;
    for assignment in statement.assignments() {
        let span = assignment.span;
        match decide(&assignment.name, &script[span.clone()]) {
            Rewrite::Keep => {}
            Rewrite::Replace(text) => replacements.push(Replacement { span, text }),
            Rewrite::Remove => {
                // The blanks before it go too.
                let start = script[..span.start].trim_end_matches([' ', '\t']).len();
                replacements.push(Replacement {
                    span: start..span.end,
                    text: String::new(),
                });
                removed += 1;
            }
        }
    }
    // If nothing is left, or only a word such as `export`, the whole statement goes.
    let command_words = usize::from(statement.is_declaration());
    if removed > 0 && removed + command_words == statement.words.len() {
        return vec![removal_of(statement, script)];
    }
    replacements
}

/// A statement goes with its line. Where the syntax around it needs a command, the one that does nothing stands in.
fn removal_of(statement: &Statement, script: &str) -> Replacement {
    let span = statement.span();
    let lines = whole_lines(script, &span);
    let before = script[lines.start..span.start].trim();
    let after = script[span.end..lines.end].trim();
    let is_alone = before.is_empty() && (after.is_empty() || after.starts_with('#'));
    let earlier_lines = script[..lines.start].trim_end();
    let continues_a_line = earlier_lines.ends_with(['&', '|', '\\', '(']);
    if is_alone && !statement.is_nested && !continues_a_line {
        Replacement {
            span: lines,
            text: String::new(),
        }
    } else {
        Replacement {
            span,
            text: ":".into(),
        }
    }
}

/// Widens a span to the start of its first line, and past the newline of its last.
fn whole_lines(script: &str, span: &Range<usize>) -> Range<usize> {
    let start = match script[..span.start].rfind('\n') {
        Some(newline) => newline + 1,
        None => 0,
    };
    let end = match script[span.end..].find('\n') {
        Some(distance) => span.end + distance + 1,
        None => script.len(),
    };
    start..end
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
