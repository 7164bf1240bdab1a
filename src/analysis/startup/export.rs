//! The assignments in Env scripts that reach the process, and whether each can be edited.

use std::collections::{BTreeMap, HashSet};

use super::env_scripts::EnvScript;
use crate::analysis::shell::event::{Action, Assigned, AssignmentForm, ShellEvent};
use crate::analysis::shell::state::{ShellState, ShellText};
use crate::analysis::shell::value::Value;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::statement::statements;
use crate::formats::shell::word::Word;
use crate::image::launcher::paths::USER_ENV;
use crate::image::launcher::script_name::ScriptName;

/// A script's counterpart of an entry of Env.
#[derive(Clone, Debug)]
pub struct Export {
    pub name: String,
    pub script: ScriptName,
    /// The app whose script it is.
    pub app: Option<String>,
    /// `NAME=value`, as the script has it.
    pub typed: String,
    /// `None` where only running the script would tell.
    pub value: Option<String>,
    /// Its value as a search path.
    pub elements: Vec<TypedElement>,
    pub is_conditional: bool,
    /// A later line gives the variable another value, or one that is not known.
    pub is_replaced: bool,
    /// Where other lines read the variable, so that it must stay until the end of this script.
    pub needed_until: Option<ScriptName>,
    /// A line that is added to its script may never be reached.
    pub script_may_end_early: bool,
    /// Why it cannot be edited, such as "through `eval`".
    pub obstacle: Option<String>,
}

/// What a script has between two colons.
#[derive(Clone, Debug)]
pub struct TypedElement {
    pub word: Word,
    /// `None` where it is not known, and where it holds several elements, which an earlier line is answerable for.
    pub value: Option<String>,
}

/// Turns the events of one script after another into exports.
#[derive(Default)]
pub(super) struct ExportLog {
    /// By name, in the order of the scripts.
    assignments: BTreeMap<String, Vec<Export>>,
    /// For each variable whose last change is an `unset`, the script that has it.
    pub unset_in: BTreeMap<String, ScriptName>,
    /// The scripts with a `return` or `exit`, whose last line may never be reached.
    ending_early: HashSet<ScriptName>,
}

impl Export {
    fn new(script: &EnvScript, event: &ShellEvent, assigned: &Assigned) -> Self {
        let element = |(word, value): &(Word, Value)| TypedElement {
            word: word.clone(),
            value: value
                .known()
                .filter(|text| !text.contains(':'))
                .map(String::from),
        };
        Self {
            name: assigned.name.clone(),
            script: script.name.clone(),
            app: script.app.clone(),
            typed: assigned.typed.clone(),
            value: assigned.value.known().map(String::from),
            elements: assigned.elements.iter().map(element).collect(),
            is_conditional: !event.is_certain,
            is_replaced: false,
            needed_until: None,
            script_may_end_early: false,
            obstacle: obstacle(script, &event.source, assigned),
        }
    }

    /// Its script, with the section that people know it by.
    pub fn place(&self) -> String {
        let script = &self.script;
        match &self.app {
            Some(app) if script.file().is_some() => format!("%appenv {app} ({script})"),
            None if script.is_file(USER_ENV) => format!("%environment ({script})"),
            _ => script.to_string(),
        }
    }

    /// Says why it cannot be edited. `None` where it can.
    pub fn why_it_stays(&self) -> Option<String> {
        let obstacle = self.obstacle.as_ref()?;
        Some(format!(
            "{} sets `{}` {obstacle}, which is too dynamic to edit",
            self.place(),
            self.name
        ))
    }
}

/// Why an edit of the script's own text cannot change this assignment.
fn obstacle(script: &EnvScript, source: &ShellText, assigned: &Assigned) -> Option<String> {
    Some(match assigned.form {
        AssignmentForm::Activation => "by activating an environment".into(),
        _ if source.name != script.name => format!("by sourcing {}", source.name),
        _ if source.is_computed => "through `eval`".into(),
        AssignmentForm::Default => format!("with `${{{}:=…}}`", assigned.name),
        AssignmentForm::Other => "without a plain assignment".into(),
        AssignmentForm::Plain
            if source.text != script.text && !script.text.contains(&assigned.typed) =>
        {
            "with a build argument".into()
        }
        AssignmentForm::Plain => return None,
    })
}

impl ExportLog {
    /// Records what a script did.
    pub fn add(&mut self, script: &EnvScript, events: &[ShellEvent]) {
        let statements = statements(&script.text).unwrap_or_default();
        if statements
            .iter()
            .any(|statement| matches!(&*statement.command(), "return" | "exit"))
        {
            self.ending_early.insert(script.name.clone());
        }
        for event in events {
            match &event.action {
                Action::Read(name) => self.note_read(script, name),
                _ if event.is_in_child => {}
                Action::Assign(assigned) => {
                    self.assign(Export::new(script, event, assigned), assigned.extends)
                }
                Action::Unset(name) => {
                    self.unset_in.insert(name.clone(), script.name.clone());
                    if event.is_certain {
                        self.assignments.remove(name);
                    }
                }
                _ => {}
            }
        }
    }

    fn note_read(&mut self, script: &EnvScript, name: &str) {
        if let Some(last) = self
            .assignments
            .get_mut(name)
            .and_then(|all| all.last_mut())
        {
            last.needed_until = Some(script.name.clone());
        }
    }

    fn assign(&mut self, mut export: Export, extends: bool) {
        if !export.is_conditional {
            self.unset_in.remove(&export.name);
        }
        let earlier = self.assignments.entry(export.name.clone()).or_default();
        if earlier
            .last()
            .is_some_and(|last| last.needed_until.is_some())
        {
            export.needed_until = Some(export.script.clone());
        }
        if !export.is_conditional && !extends {
            for replaced in earlier
                .iter_mut()
                .rev()
                .take_while(|export| !export.is_replaced)
            {
                replaced.is_replaced = true;
            }
        }
        earlier.push(export);
    }

    /// The assignments to the variables that a process gets from a shell in this state, by name.
    pub fn exports(&self, state: &ShellState) -> BTreeMap<String, Vec<Export>> {
        let mut by_name = self.assignments.clone();
        by_name.retain(|name, _| {
            !is_valid_name(name)
                || state
                    .variables
                    .get(name.as_str())
                    .is_some_and(|variable| variable.is_exported)
        });
        for export in by_name.values_mut().flatten() {
            export.script_may_end_early = self.ending_early.contains(&export.script);
            if export
                .needed_until
                .as_ref()
                .is_some_and(|script| self.ending_early.contains(script))
            {
                export
                    .obstacle
                    .get_or_insert("for lines that may end the script early".into());
            }
        }
        by_name
    }
}
