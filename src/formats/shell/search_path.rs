//! A search path as a script spells it, so that one element can change and the others keep their expansions.

use super::quote::{quote, quote_if_needed};
use super::word::{Operator, Parameter, PartKind, Word};

/// What stands between two colons.
pub enum Element {
    /// One that always has a value.
    Word(Word),
    /// A variable that may be empty. It brings its own colon, or an empty element would be left.
    Optional(String),
}

impl Element {
    pub fn folder(folder: &str) -> Self {
        Self::Word(Word::quoted(folder))
    }
}

/// The parts of a word between its plain colons. A leading tilde becomes the `$HOME` that it stands for.
pub fn split(value: &Word) -> Vec<Word> {
    let mut elements = Vec::new();
    let mut current = Word::default();
    for part in &value.parts {
        let PartKind::Text(text) = &part.kind else {
            current.parts.push(part.clone());
            continue;
        };
        for (position, mut piece) in text.split(':').enumerate() {
            if position > 0 {
                elements.push(std::mem::take(&mut current));
            }
            if current.parts.is_empty()
                && !part.is_quoted
                && (piece == "~" || piece.starts_with("~/"))
            {
                let home = Parameter {
                    name: "HOME".into(),
                    start: 0,
                    operator: Operator::None,
                    has_colon: false,
                    word: Word::default(),
                };
                current.push(PartKind::Parameter(home), true);
                piece = &piece[1..];
            }
            if !piece.is_empty() {
                current.push_text(piece, true);
            }
        }
    }
    elements.push(current);
    elements
}

/// One word of shell text. `None` where an expansion cannot be spelt again.
pub fn join(elements: &[Element]) -> Option<String> {
    let mut text = String::new();
    let mut has_a_value = false;
    for element in elements {
        match element {
            Element::Optional(name) if has_a_value => text += &format!("${{{name}:+:${name}}}"),
            Element::Optional(name) => text += &format!("${{{name}:+${name}:}}"),
            Element::Word(word) => {
                if has_a_value {
                    text.push(':');
                }
                text += &in_double_quotes(word, false)?;
                has_a_value = true;
            }
        }
    }
    Some(format!("\"{text}\""))
}

fn in_double_quotes(word: &Word, is_in_braces: bool) -> Option<String> {
    let mut spelt = String::new();
    for part in &word.parts {
        spelt += &match &part.kind {
            PartKind::Text(text) if text.is_empty() || quote_if_needed(text) == *text => {
                text.clone()
            }
            PartKind::Text(text) if !is_in_braces => format!("\"{}\"", quote(text)),
            PartKind::Command { text, .. } if !text.contains('\\') => format!("$({text})"),
            PartKind::Parameter(Parameter {
                name,
                operator,
                has_colon,
                word,
                ..
            }) => {
                let colon = if *has_colon { ":" } else { "" };
                let sign = match operator {
                    Operator::None => "",
                    Operator::Default => "-",
                    Operator::Assign => "=",
                    Operator::Alternative => "+",
                    _ => return None,
                };
                format!("${{{name}{colon}{sign}{}}}", in_double_quotes(word, true)?)
            }
            _ => return None,
        };
    }
    Some(spelt)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::shell::statement::statements;

    fn value_under_sh(word: &str) -> String {
        let script = format!("HOME=/h A=/a; unset U; X={word}; printf %s \"$X\"");
        let output = std::process::Command::new("sh")
            .args(["-c", &script])
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn a_real_shell_reads_the_new_spelling_as_the_old() {
        for typed in [
            "/x:$A/lib:~/bin",
            "'/it'\\''s $A':${U:-/d}",
            "${A:+$A:}/x:$(echo /c)",
        ] {
            let statements = statements(&format!("X={typed}")).unwrap();
            let words = split(&statements[0].assignments()[0].value);
            let elements: Vec<Element> = words.into_iter().map(Element::Word).collect();
            assert_eq!(
                value_under_sh(&join(&elements).unwrap()),
                value_under_sh(typed)
            );
        }
    }

    #[test]
    fn an_optional_variable_leaves_no_empty_element() {
        let around = |name: &str| {
            let optional = || Element::Optional(name.into());
            value_under_sh(&join(&[optional(), Element::folder("/x"), optional()]).unwrap())
        };
        assert_eq!(around("U"), "/x");
        assert_eq!(around("A"), "/a:/x:/a");
    }
}
