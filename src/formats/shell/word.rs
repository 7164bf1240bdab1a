//! One word of a shell command, and its value as far as that can be known without running anything.

/// Expansion can double a value at every statement.
const MOST_VALUE_BYTES: usize = 256 << 10;

/// A word with its quotes and escapes removed, and its expansions still to be done.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word(pub(super) Vec<Part>);

/// A stretch of plain text in a word, or one expansion.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    /// `$NAME`, or `${NAME:-word}` with its operator.
    Variable {
        name: String,
        operator: Operator,
        word: Word,
    },
    /// `$(…)` or backticks, with the text inside.
    Command(String),
    /// `$((…))`. It is never evaluated, but may hold commands.
    Arithmetic(Word),
}

/// What follows the name in `${…}`. An empty variable is taken for an unset one, with or without the colon.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    None,
    /// `:-` or `-`: the word stands in for a variable that is not set.
    Default,
    /// `:=` or `=`: it also becomes the variable's value.
    Assign,
    /// `:+` or `+`: the word stands in for a variable that is set.
    Alternative,
    /// Any other, such as `%` or `#`. These are not modelled.
    Other,
}

impl Word {
    pub(super) fn push(&mut self, character: char) {
        match self.0.last_mut() {
            Some(Part::Text(text)) => text.push(character),
            _ => self.0.push(Part::Text(character.into())),
        }
    }

    pub(super) fn push_str(&mut self, text: &str) {
        for character in text.chars() {
            self.push(character);
        }
    }

    pub(super) fn push_part(&mut self, part: Part) {
        self.0.push(part);
    }

    /// Nothing where the word holds an expansion.
    pub fn literal(&self) -> Option<String> {
        let mut literal = String::new();
        for part in &self.0 {
            let Part::Text(text) = part else {
                return None;
            };
            literal += text;
        }
        Some(literal)
    }

    /// Nothing where the value depends on a command, or on an operator that is not modelled.
    pub fn expand(&self, value_of: &impl Fn(&str) -> Option<String>) -> Option<String> {
        self.expand_with_commands(value_of, &|_| None)
    }

    /// As `expand`, for a caller that can tell what some commands print.
    pub fn expand_with_commands(
        &self,
        value_of: &impl Fn(&str) -> Option<String>,
        output_of: &impl Fn(&str) -> Option<String>,
    ) -> Option<String> {
        let mut expanded = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => expanded += text,
                Part::Variable {
                    name,
                    operator,
                    word,
                } => {
                    expanded += &expand_variable(name, *operator, word, value_of)?;
                }
                Part::Command(text) => expanded += &output_of(text)?,
                Part::Arithmetic(_) => return None,
            }
            if expanded.len() > MOST_VALUE_BYTES {
                return None;
            }
        }
        Some(expanded)
    }

    /// The text of each command substitution in it.
    pub fn commands(&self) -> Vec<&str> {
        let mut commands = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(_) => {}
                Part::Command(text) => commands.push(text.as_str()),
                Part::Variable { word, .. } | Part::Arithmetic(word) => {
                    commands.extend(word.commands());
                }
            }
        }
        commands
    }

    /// The names of the variables that it expands, outside any command substitution.
    pub fn variables(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(_) | Part::Command(_) => {}
                Part::Variable { name, word, .. } => {
                    names.push(name.as_str());
                    names.extend(word.variables());
                }
                Part::Arithmetic(word) => names.extend(word.variables()),
            }
        }
        names
    }

    /// The name in each `${NAME:=word}`, with that expansion as a word of its own.
    pub fn assigned_defaults(&self) -> Vec<(String, Word)> {
        let mut assigned = Vec::new();
        for part in &self.0 {
            if let Part::Variable {
                name,
                operator: Operator::Assign,
                ..
            } = part
            {
                assigned.push((name.clone(), Word(vec![part.clone()])));
            }
        }
        assigned
    }

    /// Splits `NAME=value`. The name is not checked.
    pub fn assignment(&self) -> Option<(String, Word)> {
        let [Part::Text(first), later_parts @ ..] = self.0.as_slice() else {
            return None;
        };
        let (name, start_of_value) = first.split_once('=')?;
        let mut value = vec![Part::Text(start_of_value.to_owned())];
        value.extend_from_slice(later_parts);
        Some((name.to_owned(), Word(value)))
    }
}

fn expand_variable(
    name: &str,
    operator: Operator,
    word: &Word,
    value_of: &impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let value = value_of(name).unwrap_or_default();
    let is_set = !value.is_empty();
    match operator {
        Operator::Default | Operator::Assign if !is_set => word.expand(value_of),
        Operator::Alternative if is_set => word.expand(value_of),
        Operator::None | Operator::Default | Operator::Assign | Operator::Alternative => {
            Some(value)
        }
        Operator::Other => None,
    }
}
