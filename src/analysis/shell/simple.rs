//! Simple commands: assignments, declarations and calls of functions.

use std::mem;
use std::sync::LazyLock;

use regex::Regex;

use super::command_line;
use super::evaluator::{Evaluator, JumpKind, Purpose, Role};
use super::event::{Action, Assigned, AssignmentForm};
use super::state::{Function, Outcome, ShellVariable};
use super::value::{Fields, Value};
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::search_path;
use crate::formats::shell::statement::is_declaration;
use crate::formats::shell::word::{Assignment, Word};

/// Text in quotes, and a backslash that only continues a line.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)\$'(\\.|[^'])*'|'[^']*'|"(\\.|[^"])*"|\\\n"#).expect("valid")
});

impl Evaluator<'_> {
    pub(super) fn run_simple(&mut self, words: &[Word], role: Role) -> Outcome {
        let assignments: Vec<Assignment> =
            words.iter().map_while(Word::prefix_assignment).collect();
        let words = &words[assignments.len()..];
        if let Some(keyword) = words
            .first()
            .and_then(Word::literal)
            .filter(|name| is_declaration(name))
        {
            self.assign_all(&assignments);
            return self.declare(&keyword, &words[1..]);
        }

        let fields = self.expand_all(words);
        if !self.state.is_reachable {
            return Outcome::Failure;
        }
        if fields.values.is_empty() {
            self.assign_all(&assignments);
            let has_commands = assignments
                .iter()
                .any(|assignment| !assignment.value.commands().is_empty());
            return if has_commands {
                self.last_substitution
            } else {
                Outcome::Success
            };
        }

        let mut settings = Vec::new();
        for assignment in &assignments {
            let value = self.value_of(assignment);
            // A later one may use it.
            settings.push((
                assignment.variable().to_owned(),
                self.state.variable(assignment.variable()),
            ));
            self.state.export(assignment.variable(), value);
        }
        let outcome = self.run_fields(&fields, role);
        // After a special builtin such as `.`, dash keeps the values and Bash does not.
        let may_last = fields.values[0]
            .known()
            .is_some_and(command_line::is_special_builtin);
        for (name, mut earlier) in settings.into_iter().rev() {
            if may_last {
                earlier.value = earlier.value.or(&self.state.variable(&name).value);
            }
            self.state.put(&name, earlier);
        }
        outcome
    }

    /// Runs a command whose words are expanded: a function, a builtin or a program.
    pub(super) fn run_fields(&mut self, fields: &Fields, role: Role) -> Outcome {
        let name = fields
            .values
            .first()
            .and_then(Value::known)
            .unwrap_or_default();
        // conda and its like define a function that only they can explain.
        let function = self
            .state
            .functions
            .get(name)
            .filter(|_| !command_line::is_environment_manager(name))
            .cloned();
        match function {
            Some(function) if function.is_certain => self.call_function(&function, fields, role),
            Some(function) => {
                self.perhaps(|shell| shell.call_function(&function, fields, role));
                self.lose_track(format_args!(
                    "the function `{name}` has several definitions, or none"
                ));
                Outcome::Unknown
            }
            None => self.run_builtin_or_program(fields, role),
        }
    }

    pub(super) fn run_builtin_or_program(&mut self, fields: &Fields, role: Role) -> Outcome {
        match self.run_builtin(fields, role) {
            Some(outcome) => outcome,
            None => self.run_external(fields, role),
        }
    }

    fn call_function(&mut self, function: &Function, fields: &Fields, role: Role) -> Outcome {
        let parameters = mem::replace(&mut self.state.parameters, fields.skip(1));
        self.hidden_by_locals.push(Vec::new());
        let outcome = self.catching(&[JumpKind::Return], |shell| {
            shell.reading(function.source.clone(), |shell| {
                shell.run_command(&function.body, role)
            })
        });
        for (name, variable) in self.hidden_by_locals.pop().into_iter().flatten().rev() {
            self.state.put(&name, variable);
        }
        self.state.parameters = parameters;
        outcome
    }

    fn assign_all(&mut self, assignments: &[Assignment]) {
        for assignment in assignments {
            let assigned = self.assigned_by(assignment);
            self.assign(assigned);
        }
    }

    fn value_of(&mut self, assignment: &Assignment) -> Value {
        let name = assignment.variable();
        let outer = self.assigning.replace(name.to_owned());
        let value = self.expand_assigned(&assignment.value);
        self.assigning = outer;
        match assignment.name.strip_prefix(name) {
            Some("") => value,
            Some("+") => self.state.variable(name).expansion().followed_by(&value),
            _ => Value::unknown(),
        }
    }

    fn assigned_by(&mut self, assignment: &Assignment) -> Assigned {
        let name = assignment.variable();
        let mut elements = Vec::new();
        if self.purpose == Purpose::Variables && name == assignment.name {
            // Only to learn their values, so it must leave no trace.
            let (state, events) = (self.state.clone(), self.events.len());
            for word in search_path::split(&assignment.value) {
                let value = self.expand_joined(&word);
                elements.push((word, value));
            }
            self.state = state;
            self.events.truncate(events);
        }
        let typed = self
            .source
            .text
            .get(assignment.span.clone())
            .unwrap_or_default()
            .to_owned();
        let mut value = self.value_of(assignment);
        // The runtimes' own shell keeps such a backslash in the value.
        if self.purpose == Purpose::Variables
            && typed.contains('\\')
            && QUOTED.replace_all(&typed, "").contains('\\')
        {
            value = value.or(&Value::unknown());
        }
        Assigned {
            name: name.to_owned(),
            typed,
            form: AssignmentForm::Plain,
            value,
            elements,
            extends: name != assignment.name || assignment.value.variables().contains(&name),
        }
    }

    /// Assigns a value that no `NAME=value` in the script spells.
    pub(super) fn assign_computed(&mut self, name: &str, value: Value, form: AssignmentForm) {
        self.assign(Assigned {
            name: name.into(),
            typed: String::new(),
            form,
            value,
            elements: Vec::new(),
            extends: true,
        });
    }

    fn assign(&mut self, assigned: Assigned) {
        if !is_valid_name(&assigned.name) {
            return;
        }
        let was_exported = self
            .state
            .variables
            .get(assigned.name.as_str())
            .is_some_and(|variable| variable.is_exported);
        let is_exported = was_exported
            || self.state.options.exports_all
            || assigned.form == AssignmentForm::Activation;
        self.state.put(
            &assigned.name,
            ShellVariable {
                value: assigned.value.clone(),
                may_be_unset: false,
                is_exported,
            },
        );
        let is_local = self
            .hidden_by_locals
            .iter()
            .flatten()
            .any(|(name, _)| *name == assigned.name);
        if !is_local {
            self.report(Action::Assign(assigned));
        }
    }

    /// Runs `export`, `local`, `declare` or `readonly`. All values are expanded before any is assigned.
    fn declare(&mut self, keyword: &str, words: &[Word]) -> Outcome {
        let mut options = String::new();
        let mut declared: Vec<(String, Option<Assigned>)> = Vec::new();
        for word in words {
            if let Some(assignment) = word.assignment() {
                declared.push((
                    assignment.variable().to_owned(),
                    Some(self.assigned_by(&assignment)),
                ));
                continue;
            }
            let fields = self.expand_all(std::slice::from_ref(word));
            let Some(texts) = fields.all_known() else {
                self.lose_track(format_args!("`{keyword}` gets a name that is computed"));
                continue;
            };
            for text in texts {
                match (text.strip_prefix('-'), text.split_once('=')) {
                    (Some(letters), _) => options += letters,
                    (None, None) => declared.push((text.into(), None)),
                    (None, Some((name, value))) => {
                        let (form, value) = (AssignmentForm::Other, value.into());
                        let assigned = Assigned {
                            name: name.into(),
                            typed: String::new(),
                            form,
                            value,
                            elements: Vec::new(),
                            extends: false,
                        };
                        declared.push((name.into(), Some(assigned)));
                    }
                }
            }
        }

        if options.contains(['f', 'F', 'p']) {
            self.state.has_other_functions |= keyword == "export" && options.contains('f');
            return Outcome::Unknown;
        }
        if keyword != "export" && options.contains('n') {
            self.lose_track("it declares a reference to another variable");
        }
        let is_local = keyword == "local"
            || (matches!(keyword, "declare" | "typeset") && !options.contains('g'));
        let are_valid = declared.iter().all(|(name, _)| is_valid_name(name));
        for (name, assigned) in declared {
            // It sets nothing, but a repair may still rename it.
            if !is_valid_name(&name) {
                assigned
                    .into_iter()
                    .for_each(|assigned| self.report(Action::Assign(assigned)));
                continue;
            }
            self.declare_one(&name, assigned, is_local, options.contains(['i', 'l', 'u']));
            if keyword == "export" || options.contains('x') {
                let variable = ShellVariable {
                    is_exported: !options.contains('n'),
                    ..self.state.variable(&name)
                };
                self.state.put(&name, variable);
            }
        }
        if are_valid {
            Outcome::Success
        } else {
            Outcome::Unknown
        }
    }

    /// `is_converted` says that an option such as `-i` changes the value as it is assigned.
    fn declare_one(
        &mut self,
        name: &str,
        assigned: Option<Assigned>,
        is_local: bool,
        is_converted: bool,
    ) {
        let outer = self.state.variable(name);
        if is_local && let Some(hidden) = self.hidden_by_locals.last_mut() {
            hidden.push((name.to_owned(), outer.clone()));
            // dash keeps the outer value, and Bash unsets it.
            self.state.put(
                name,
                ShellVariable {
                    may_be_unset: true,
                    ..outer
                },
            );
        }
        if let Some(mut assigned) = assigned {
            if is_converted {
                assigned.value = Value::unknown();
            }
            self.assign(assigned);
        }
    }
}
