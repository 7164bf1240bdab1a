//! Expands words: variables, commands, the tilde, splitting into fields, and patterns for file names.

use super::evaluator::{Evaluator, Role};
use super::event::{Action, AssignmentForm};
use super::state::{Outcome, ShellState, ShellVariable};
use super::value::{Fields, Value};
use crate::formats::shell::pattern::Pattern;
use crate::formats::shell::word::{Operator, Parameter, Part, PartKind, Word};

/// The variables that each shell sets by itself, to values that no script decides.
const SHELLS_OWN: [&str; 17] = [
    "$", "!", "-", "_", "RANDOM", "SECONDS", "LINENO", "PPID", "UID", "EUID", "HOSTNAME",
    "HOSTTYPE", "OSTYPE", "SHLVL", "FUNCNAME", "OPTIND", "PS4",
];
const DEFAULT_SEPARATORS: [char; 3] = [' ', '\t', '\n'];

/// A stretch of a word once its expansions are done.
enum Segment {
    /// The word's own unquoted text. It may be a pattern.
    Bare(String),
    Quoted(Value),
    /// The result of an unquoted expansion. It is split, and may be a pattern.
    Expanded(Value),
    /// The gap between two words of `"$@"`.
    Gap,
    /// Any number of words that are not known.
    UnknownWords,
}

/// The characters of one field, each with whether it is quoted.
type Characters = Vec<(char, bool)>;

impl Segment {
    fn of(value: Value, is_quoted: bool) -> Self {
        if is_quoted {
            Self::Quoted(value)
        } else {
            Self::Expanded(value)
        }
    }

    fn value(&self) -> Value {
        match self {
            Self::Bare(text) => text.into(),
            Self::Quoted(value) | Self::Expanded(value) => value.clone(),
            Self::Gap => " ".into(),
            Self::UnknownWords => Value::unknown(),
        }
    }

    /// Whether it stays within one field and is no pattern, whichever value it has.
    fn is_inert(&self) -> bool {
        let is_plain =
            |text: &str| !text.contains(['*', '?', '[']) && !text.contains(DEFAULT_SEPARATORS);
        match self {
            Self::Bare(text) => is_plain(text),
            Self::Quoted(_) | Self::Gap => true,
            Self::Expanded(value) => value
                .alternatives()
                .iter()
                .all(|text| text.known().is_some_and(is_plain)),
            Self::UnknownWords => false,
        }
    }
}

impl Evaluator<'_> {
    /// Expands the words of a command into its fields.
    pub fn expand_all(&mut self, words: &[Word]) -> Fields {
        let mut fields = Fields::none();
        for word in words {
            // Bash expands `{a,b}`, and dash does not.
            if has_brace_list(word) {
                fields.append(Fields::unknown());
                continue;
            }
            let segments = self.segments(word, false);
            for group in segments.split(|segment| matches!(segment, Segment::Gap)) {
                fields.append(self.fields_of(group));
            }
        }
        fields
    }

    /// Expands a word that is neither split nor a pattern, as in `case` and after `>`.
    pub fn expand_joined(&mut self, word: &Word) -> Value {
        joined(&self.segments(word, false))
    }

    /// Expands the value of an assignment, in which a tilde also counts after a colon.
    pub(super) fn expand_assigned(&mut self, word: &Word) -> Value {
        joined(&self.segments(word, true))
    }

    /// Expands a word into a pattern. `None` where that is not known.
    pub(super) fn expand_pattern(&mut self, word: &Word) -> Option<Pattern> {
        let mut characters = Vec::new();
        for segment in self.segments(word, false) {
            let is_quoted = matches!(segment, Segment::Quoted(_));
            characters.extend(
                segment
                    .value()
                    .known()?
                    .chars()
                    .map(|character| (character, is_quoted)),
            );
        }
        Pattern::new(&characters)
    }

    fn segments(&mut self, word: &Word, is_assigned: bool) -> Vec<Segment> {
        let mut segments = Vec::new();
        for (position, Part { kind, is_quoted }) in word.parts.iter().enumerate() {
            match kind {
                PartKind::Text(text) if *is_quoted => segments.push(Segment::Quoted(text.into())),
                PartKind::Text(text) => {
                    let is_last = position + 1 == word.parts.len();
                    segments.extend(self.with_tildes(text, position == 0, is_last, is_assigned));
                }
                PartKind::Parameter(parameter) => {
                    segments.extend(self.parameter(parameter, *is_quoted))
                }
                PartKind::Command { text, .. } => {
                    segments.push(Segment::of(self.output_of(text), *is_quoted))
                }
                PartKind::Arithmetic(expression) => {
                    self.arithmetic(expression);
                    segments.push(Segment::Quoted(Value::unknown()));
                }
                PartKind::Unsupported(inside) => {
                    self.segments(inside, false);
                    segments.push(Segment::UnknownWords);
                }
            }
        }
        segments
    }

    /// Unquoted text, with the home folder in place of each tilde that begins the word or an element of an assignment.
    fn with_tildes(
        &mut self,
        text: &str,
        is_first: bool,
        is_last: bool,
        is_assigned: bool,
    ) -> Vec<Segment> {
        let mut segments = Vec::new();
        for (position, element) in text
            .split_inclusive(|character| is_assigned && character == ':')
            .enumerate()
        {
            let Some(rest) = element
                .strip_prefix('~')
                .filter(|_| is_first || position > 0)
            else {
                segments.push(Segment::Bare(element.into()));
                continue;
            };
            let is_own_home = rest.starts_with('/')
                || (is_assigned && rest == ":")
                || (rest.is_empty() && is_last);
            let home = self.state.variable("HOME");
            segments.push(Segment::Quoted(if is_own_home && !home.may_be_unset {
                home.value
            } else {
                Value::unknown()
            }));
            segments.push(Segment::Bare(rest.into()));
        }
        segments
    }

    fn parameter(&mut self, parameter: &Parameter, is_quoted: bool) -> Vec<Segment> {
        let Parameter {
            name,
            operator,
            has_colon,
            word,
            ..
        } = parameter;
        if *operator == Operator::None && (name == "@" || (name == "*" && !is_quoted)) {
            return self.each_parameter(is_quoted);
        }
        let variable = self.read(name);
        let set_value = if *has_colon {
            variable.value.without_empty()
        } else {
            variable.value.clone()
        };
        let results = variable.value.alternatives().iter().map(|text| {
            if *has_colon {
                text.is_empty()
            } else {
                Some(false)
            }
        });
        let is_null = Outcome::of_all(results.chain(variable.may_be_unset.then_some(Some(true))));

        let value = match (operator, is_null) {
            (Operator::Default, Outcome::Success) | (Operator::Alternative, Outcome::Failure) => {
                let as_expanded = |segment| {
                    if let Segment::Bare(text) = segment {
                        Segment::Expanded((&text).into())
                    } else {
                        segment
                    }
                };
                let mut segments: Vec<Segment> = self
                    .segments(word, false)
                    .into_iter()
                    .map(as_expanded)
                    .collect();
                segments.push(Segment::of("".into(), is_quoted));
                return segments;
            }
            (Operator::Default | Operator::Assign | Operator::Require, Outcome::Failure) => {
                set_value
            }
            (Operator::Alternative, Outcome::Success) => "".into(),
            (Operator::Alternative, _) => Value::from("").or(&self.expand_perhaps(word)),
            (Operator::Default, _) => set_value.or(&self.expand_perhaps(word)),
            (Operator::Assign, _) => {
                let value = set_value.or(&self.expand_joined(word));
                self.assign_computed(name, value.clone(), AssignmentForm::Default);
                value
            }
            (Operator::Require, Outcome::Success) => {
                self.fail(format_args!("`{name}` is required, and has no value"));
                Value::unknown()
            }
            (Operator::Require, _) => set_value,
            (Operator::None, _) => self.value_unless_refused(name, &variable),
            (
                Operator::Trim {
                    from_end,
                    is_greedy,
                },
                _,
            ) => {
                let pattern = self.expand_pattern(word);
                let trim = |text: &str| {
                    Some(
                        pattern
                            .as_ref()?
                            .trim(text, *from_end, *is_greedy)
                            .to_owned(),
                    )
                };
                self.value_unless_refused(name, &variable).map(trim)
            }
            (Operator::Other, _) => {
                self.segments(word, false);
                return vec![Segment::UnknownWords];
            }
        };
        vec![Segment::of(value, is_quoted)]
    }

    /// Expands a word that the shell may not get to.
    fn expand_perhaps(&mut self, word: &Word) -> Value {
        let mut value = Value::unknown();
        let last_outcome = self.state.last_outcome;
        self.perhaps(|shell| {
            value = shell.expand_joined(word);
            Outcome::Unknown
        });
        self.state.last_outcome = last_outcome;
        value
    }

    /// A variable's value. Under `set -u`, one that is not set ends the shell.
    fn value_unless_refused(&mut self, name: &str, variable: &ShellVariable) -> Value {
        if self.state.options.refuses_unset && variable.is_unset() && !matches!(name, "@" | "*") {
            self.fail(format_args!("`{name}` is not set, and `set -u` is on"));
            return Value::unknown();
        }
        variable.expansion()
    }

    fn each_parameter(&self, is_quoted: bool) -> Vec<Segment> {
        let parameters = &self.state.parameters;
        let mut segments = Vec::new();
        for (position, value) in parameters.values.iter().enumerate() {
            segments.extend((position > 0).then_some(Segment::Gap));
            let is_one_word = parameters.is_count_known || value.known().is_some();
            segments.push(if is_one_word {
                Segment::of(value.clone(), is_quoted)
            } else {
                Segment::UnknownWords
            });
        }
        segments
    }

    /// Looks up a variable, a positional parameter or a special one.
    fn read(&mut self, name: &str) -> ShellVariable {
        let state = &self.state;
        let parameters = &state.parameters;
        let value = match name {
            "0" => state.name.clone(),
            "#" if parameters.is_count_known => Value::from(&parameters.values.len().to_string()),
            "?" if state.last_outcome == Outcome::Success => "0".into(),
            "#" | "?" => Value::unknown(),
            "@" | "*" if parameters.values.is_empty() => return ShellVariable::unset(),
            "@" | "*" if !parameters.is_count_known => return ShellVariable::unknown(),
            "@" | "*" => joined(&self.each_parameter(true)),
            "PWD" => state.working_folder(),
            "BASH_SOURCE" => self
                .source
                .name
                .file()
                .map_or_else(Value::unknown, |path| (&path.to_string_lossy()).into()),
            _ if SHELLS_OWN.contains(&name) || name.starts_with("BASH") && name != "BASH_ENV" => {
                return ShellVariable::unknown();
            }
            _ => match name.parse::<usize>() {
                Ok(position @ 1..) if position <= parameters.certain_length() => {
                    parameters.values[position - 1].clone()
                }
                Ok(_) if parameters.is_count_known => return ShellVariable::unset(),
                Ok(_) => return ShellVariable::unknown(),
                Err(_) => {
                    if self.assigning.as_deref() != Some(name) {
                        self.report(Action::Read(name.into()));
                    }
                    return self.state.variable(name);
                }
            },
        };
        ShellVariable::exported(value)
    }

    /// Follows a command substitution, and returns what it prints.
    fn output_of(&mut self, text: &str) -> Value {
        let outer = self.state.output.take();
        let start = ShellState {
            output: Some("".into()),
            ..self.state.clone()
        };
        // Its failure rarely matters: it is a part of a word.
        let end = self.in_child(start, Role::CONDITION, |shell| {
            shell.run_computed(text, Role::LAST)
        });
        self.state.output = outer;
        self.last_substitution = end.last_outcome;
        // Shells differ on whether `$?` shows it within the same command.
        self.state.last_outcome = self.state.last_outcome.or(end.last_outcome);
        let output = end
            .output
            .filter(|_| end.is_reachable)
            .unwrap_or_else(Value::unknown);
        output.map(|text| Some(text.trim_end_matches('\n').to_owned()))
    }

    /// Accounts for an arithmetic expression, which is not evaluated. It may assign to any variable that it names.
    pub(super) fn arithmetic(&mut self, expression: &Word) {
        let operators = ["==", "!=", "<=", ">="]
            .iter()
            .fold(expression.text_with(" "), |text, sign| {
                text.replace(sign, "")
            });
        let assigns = ["=", "++", "--"]
            .iter()
            .any(|sign| operators.contains(sign));
        for name in expression.variables() {
            self.read(name);
            if assigns {
                self.assign_computed(name, Value::unknown(), AssignmentForm::Other);
            }
        }
    }

    /// Splits one word into fields, and matches its patterns against the image's files.
    fn fields_of(&self, segments: &[Segment]) -> Fields {
        let value = joined(segments);
        let is_split = |segment: &Segment| matches!(segment, Segment::Expanded(value) if value.known() != Some(""));
        let has_other_separators = segments.iter().any(is_split)
            && self
                .state
                .variables
                .get("IFS")
                .is_some_and(|own| !own.is_unset());
        if has_other_separators {
            return Fields::unknown();
        }
        if value.known().is_none() {
            let is_quoted = segments
                .iter()
                .any(|segment| matches!(segment, Segment::Quoted(_)));
            let may_vanish = !is_quoted
                && value
                    .alternatives()
                    .iter()
                    .any(|text| text.is_empty() != Some(false));
            let is_count_known = segments.iter().all(Segment::is_inert) && !may_vanish;
            return Fields {
                values: vec![value],
                is_count_known,
            };
        }

        let mut fields = Fields::none();
        for characters in split_into_fields(segments) {
            fields.append(
                self.matching_paths(&characters)
                    .unwrap_or_else(Fields::unknown),
            );
        }
        fields
    }

    /// The paths that a field matches, or else the field itself. `None` where that is not known.
    fn matching_paths(&self, characters: &Characters) -> Option<Fields> {
        let as_typed = || {
            Fields::known([String::from_iter(
                characters.iter().map(|(character, _)| character),
            )])
        };
        let has_wildcard = characters
            .iter()
            .any(|&(character, is_quoted)| !is_quoted && "*?[".contains(character));
        if !has_wildcard || self.state.options.has_no_patterns {
            return Some(as_typed());
        }
        let pattern = Pattern::new(characters)?;
        let paths = if pattern.literal().is_some() {
            Vec::new()
        } else {
            pattern.paths(self)?
        };
        Some(if paths.is_empty() {
            as_typed()
        } else {
            Fields::known(paths)
        })
    }
}

fn joined(segments: &[Segment]) -> Value {
    segments.iter().fold("".into(), |value: Value, segment| {
        value.followed_by(&segment.value())
    })
}

/// Splits segments whose values are all known at the blanks in their unquoted expansions.
fn split_into_fields(segments: &[Segment]) -> Vec<Characters> {
    let mut fields = Vec::new();
    let mut current: Option<Characters> = None;
    for segment in segments {
        let is_quoted = matches!(segment, Segment::Quoted(_));
        if is_quoted {
            current.get_or_insert_default();
        }
        for character in segment.value().known().unwrap_or_default().chars() {
            if matches!(segment, Segment::Expanded(_)) && DEFAULT_SEPARATORS.contains(&character) {
                fields.extend(current.take());
            } else {
                current.get_or_insert_default().push((character, is_quoted));
            }
        }
    }
    fields.extend(current);
    fields
}

fn has_brace_list(word: &Word) -> bool {
    let is_bare_text = |part: &&Part| !part.is_quoted && matches!(part.kind, PartKind::Text(_));
    let bare = Word {
        parts: word.parts.iter().filter(is_bare_text).cloned().collect(),
        span: 0..0,
    }
    .text_with("");
    let inside = bare
        .split_once('{')
        .and_then(|(_, rest)| rest.rsplit_once('}'));
    inside.is_some_and(|(inside, _)| inside.contains(',') || inside.contains(".."))
}
