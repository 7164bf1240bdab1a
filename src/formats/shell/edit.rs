//! Changes the assignments in a script, and leaves every other byte as its author typed it.

use std::ops::Range;

use super::parse::parse;
use super::statement::{Statement, statements};
use super::word::{Parameter, PartKind, Word};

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

/// `decide` gets the variable and the typed text of each assignment, and of each name that is only exported.
/// A script that cannot be read stays as it is.
pub fn rewrite_assignments(script: &str, mut decide: impl FnMut(&str, &str) -> Rewrite) -> String {
    let mut replacements = Vec::new();
    for statement in statements(script).unwrap_or_default() {
        replacements.extend(replacements_in(&statement, script, &mut decide));
    }

    replaced(script, replacements)
}

/// Renames a variable where it is assigned, exported, unset and expanded.
pub fn rename_variable(script: &str, old: &str, new: &str) -> String {
    let assigned = rewrite_assignments(script, |name, typed| {
        if name == old {
            Rewrite::Replace(typed.replacen(old, new, 1))
        } else {
            Rewrite::Keep
        }
    });
    let mut spans = expanded_names(&assigned, 0);
    for statement in statements(&assigned).unwrap_or_default() {
        if statement.command() == "unset" {
            spans.extend(statement.words.into_iter().skip(1).map(|word| word.span));
        }
    }
    spans.retain(|span| assigned.get(span.clone()) == Some(old));
    spans.sort_by_key(|span| span.start);
    let replacements = spans.into_iter().map(|span| Replacement {
        span,
        text: new.into(),
    });
    replaced(&assigned, replacements.collect())
}

/// The place of each name that a script expands. `offset` is where the script itself begins in a larger one.
fn expanded_names(script: &str, offset: usize) -> Vec<Range<usize>> {
    let tree = parse(script).unwrap_or_default();
    let mut names = Vec::new();
    for part in tree.words().into_iter().flat_map(Word::all_parts) {
        match part {
            PartKind::Parameter(Parameter { name, start, .. }) => {
                names.push(offset + start..offset + start + name.len())
            }
            PartKind::Command { text, start } => names.extend(expanded_names(text, offset + start)),
            _ => {}
        }
    }
    names
}

/// Adds a line after the last one that holds code, with the indentation of the first.
pub fn append_line(script: &str, line: &str) -> String {
    let holds_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let mut lines: Vec<&str> = script.lines().collect();
    let last = lines.iter().rposition(holds_code);

    let first = script.lines().find(holds_code).unwrap_or_default();
    let indentation = &first[..first.len() - first.trim_start().len()];
    let indented = format!("{indentation}{line}");
    lines.insert(last.map_or(lines.len(), |last| last + 1), &indented);
    lines.join("\n") + "\n"
}

fn replaced(script: &str, replacements: Vec<Replacement>) -> String {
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
    let mut words = statement.bare_names();
    for assignment in statement.assignments() {
        words.push((assignment.variable().to_owned(), assignment.span));
    }
    words.sort_by_key(|(_, span)| span.start);
    for (name, span) in words {
        match decide(&name, &script[span.clone()]) {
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
    if is_alone && !statement.is_nested {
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

    #[test]
    fn a_rename_finds_what_a_shell_expands_and_nothing_else() {
        let script = "x=\"it's $A \\$A\" '$A' >$A/log # $A\ny=${#A}${B:-$A}$(( (A+1)*2 ))$(cat $A) a#$A\ncat <<E\n$A\nE\n";
        let renamed = "x=\"it's $N \\$A\" '$A' >$N/log # $A\ny=${#N}${B:-$N}$(( (N+1)*2 ))$(cat $N) a#$N\ncat <<E\n$N\nE\n";
        assert_eq!(rename_variable(script, "A", "N"), renamed);
    }
}
