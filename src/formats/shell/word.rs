//! One word of a shell command, with its quotes removed and its expansions still to be done.

use std::ops::Range;

use super::name::is_valid_name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word {
    pub parts: Vec<Part>,
    /// Where it stands in the script.
    pub span: Range<usize>,
}

/// A stretch of plain text in a word, or one expansion.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub kind: PartKind,
    /// Quotes or a backslash keep it from being split, and from being a pattern.
    pub is_quoted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PartKind {
    Text(String),
    Parameter(Parameter),
    /// `$(…)` or backticks, with the text inside and where that begins in the script.
    Command {
        text: String,
        start: usize,
    },
    /// `$((…))`
    Arithmetic(Word),
    /// An array, an extended pattern or a process substitution. Only the expansions inside are kept.
    Unsupported(Word),
}

/// `$NAME`, or `${NAME:-word}` with its operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    /// Where the name begins in the script.
    pub start: usize,
    pub operator: Operator,
    /// The operator has a colon, so an empty value counts as none.
    pub has_colon: bool,
    pub word: Word,
}

/// What follows the name in `${…}`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    None,
    /// `-`: the word stands in for a variable that is not set.
    Default,
    /// `=`: it also becomes the variable's value.
    Assign,
    /// `+`: the word stands in for a variable that is set.
    Alternative,
    /// `?`: the shell ends if the variable is not set.
    Require,
    /// `#` and `%`: a pattern is cut from the start or the end. Doubled, they cut the longest match.
    Trim {
        from_end: bool,
        is_greedy: bool,
    },
    /// Any other, such as Bash's `/` and subscripts. These are not evaluated.
    Other,
}

/// A word of the form `NAME=value`. In a declaration the name is not checked.
pub struct Assignment {
    pub name: String,
    pub value: Word,
    /// Where the whole word stands in the script.
    pub span: Range<usize>,
}

impl Assignment {
    /// The variable that it changes: `A` for `A+=x` and `A[0]=x`. Any other name is as it was typed.
    pub fn variable(&self) -> &str {
        match self.name.split_once(['+', '[']) {
            Some((name, rest))
                if is_valid_name(name) && (rest.is_empty() || rest.ends_with(']')) =>
            {
                name
            }
            _ => &self.name,
        }
    }
}

impl Word {
    /// A word that is this text and nothing else.
    pub fn quoted(text: &str) -> Self {
        let mut word = Self::default();
        word.push_text(text, true);
        word
    }

    pub(super) fn push_text(&mut self, text: &str, is_quoted: bool) {
        match self.parts.last_mut() {
            Some(Part {
                kind: PartKind::Text(last),
                is_quoted: was_quoted,
            }) if *was_quoted == is_quoted => last.push_str(text),
            _ => self.push(PartKind::Text(text.into()), is_quoted),
        }
    }

    pub(super) fn push(&mut self, kind: PartKind, is_quoted: bool) {
        self.parts.push(Part { kind, is_quoted });
    }

    /// Its text. `None` where it holds an expansion.
    pub fn literal(&self) -> Option<String> {
        let mut literal = String::new();
        for part in &self.parts {
            let PartKind::Text(text) = &part.kind else {
                return None;
            };
            literal += text;
        }
        Some(literal)
    }

    /// Its text, with `stand_in` in place of each expansion.
    pub fn text_with(&self, stand_in: &str) -> String {
        let text_of = |part: &'_ Part| match &part.kind {
            PartKind::Text(text) => text.clone(),
            _ => stand_in.to_owned(),
        };
        self.parts.iter().map(text_of).collect()
    }

    /// Its parts and those nested in them, without the ones inside command substitutions.
    pub fn all_parts(&self) -> Vec<&PartKind> {
        let mut all = Vec::new();
        for part in &self.parts {
            all.push(&part.kind);
            if let PartKind::Parameter(Parameter { word, .. })
            | PartKind::Arithmetic(word)
            | PartKind::Unsupported(word) = &part.kind
            {
                all.extend(word.all_parts());
            }
        }
        all
    }

    /// The text of each command substitution in it.
    pub fn commands(&self) -> Vec<&str> {
        let parts = self.all_parts().into_iter();
        parts
            .filter_map(|part| {
                if let PartKind::Command { text, .. } = part {
                    Some(text.as_str())
                } else {
                    None
                }
            })
            .collect()
    }

    /// The names of the variables that it expands, outside any command substitution.
    pub fn variables(&self) -> Vec<&str> {
        let parts = self.all_parts().into_iter();
        parts
            .filter_map(|part| {
                if let PartKind::Parameter(found) = part {
                    Some(found.name.as_str())
                } else {
                    None
                }
            })
            .collect()
    }

    /// The literal text after the operator, where the whole word is one `${NAME:-text}`.
    pub fn default_value(&self) -> Option<String> {
        match &self.parts[..] {
            [
                Part {
                    kind:
                        PartKind::Parameter(Parameter {
                            operator: Operator::Default | Operator::Assign,
                            word,
                            ..
                        }),
                    ..
                },
            ] => word.literal(),
            _ => None,
        }
    }

    /// Splits `NAME=value`. The name is not checked, and may be quoted as a declaration allows.
    pub fn assignment(&self) -> Option<Assignment> {
        let mut name = String::new();
        for (position, part) in self.parts.iter().enumerate() {
            let PartKind::Text(text) = &part.kind else {
                return None;
            };
            let Some((end_of_name, start_of_value)) = text.split_once('=') else {
                name += text;
                continue;
            };
            let mut value = Self {
                parts: Vec::new(),
                span: self.span.clone(),
            };
            if !start_of_value.is_empty() {
                value.push_text(start_of_value, part.is_quoted);
            }
            value.parts.extend_from_slice(&self.parts[position + 1..]);
            return Some(Assignment {
                name: name + end_of_name,
                value,
                span: self.span.clone(),
            });
        }
        None
    }

    /// The assignment that it is in front of a command, where the name must be valid and without quotes.
    pub fn prefix_assignment(&self) -> Option<Assignment> {
        let first = self.parts.first().filter(|part| !part.is_quoted)?;
        let has_the_sign = matches!(&first.kind, PartKind::Text(text) if text.contains('='));
        self.assignment()
            .filter(|assignment| has_the_sign && is_valid_name(assignment.variable()))
    }
}
