//! The changes to variables that the user asks for by name.

use super::edit::{Edit, Editor};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::variable::Variable;
use crate::common::error::{Result, bail};
use crate::common::globs::Globs;
use crate::formats::shell::name::is_valid_name;
use crate::image::Image;
use crate::image::env::Env;
use crate::image::launcher::paths::DEFAULT_PATH;
use crate::model::report::Change;

/// The edits that the user asked for by name.
#[derive(Clone, Default)]
pub struct EnvRequests {
    /// Old and new names.
    pub rename: Vec<(String, String)>,
    pub drop: Globs,
    /// Names and values.
    pub set: Vec<(String, String)>,
}

/// What came of the requests so far.
#[derive(Default)]
pub struct Log {
    pub changes: Vec<Change>,
    /// On requests that came to nothing.
    pub notes: Vec<String>,
    /// The variables that nothing sets any more.
    pub gone: Vec<String>,
}

impl Log {
    /// Applies the edits, and records them as one change if they had any effect.
    fn apply(&mut self, image: &mut Image, description: String, edits: &[Edit]) -> Result<()> {
        let mut has_changed = false;
        for edit in edits {
            has_changed |= edit.apply(image)?;
        }
        if has_changed {
            self.record(description);
        }
        Ok(())
    }

    fn record(&mut self, description: String) {
        self.changes.push(Change {
            rule: None,
            description,
        });
    }
}

impl EnvRequests {
    /// The variables that the requests create, which no repair may drop.
    pub fn names_to_keep(&self) -> impl Iterator<Item = &String> {
        let renamed = self.rename.iter().map(|(_, new)| new);
        let set = self.set.iter().map(|(name, _)| name);
        renamed.chain(set)
    }

    /// Splits off the renamings of invalid names, which must come before a base's repairs drop those.
    pub fn split_for_a_base(&self) -> (Self, Self) {
        let (valid, invalid) = self
            .rename
            .iter()
            .cloned()
            .partition(|(old, _)| is_valid_name(old));
        (
            Self {
                rename: invalid,
                ..Self::default()
            },
            Self {
                rename: valid,
                ..self.clone()
            },
        )
    }

    pub fn is_empty(&self) -> bool {
        self.rename.is_empty() && self.drop.is_empty() && self.set.is_empty()
    }

    pub fn validate(&self) -> Result<()> {
        match self.names_to_keep().find(|name| !is_valid_name(name)) {
            Some(name) => bail!("`{name}` is not a variable name: use letters, digits and `_`"),
            None => Ok(()),
        }
    }

    pub fn apply(&self, image: &mut Image, keep: &Globs) -> Result<Log> {
        let mut log = Log::default();
        for (old, new) in &self.rename {
            rename_variable(image, old, new, &mut log)?;
        }
        self.drop_variables(image, keep, &mut log)?;
        for (name, value) in &self.set {
            let edit = setting(image, name, value);
            let is_whole_value = matches!(&edit, Edit::Override(_, whole) if whole == value);
            log.apply(image, format!("set `{name}`"), &[edit])?;
            if is_whole_value {
                ensure_not_unset(image, name)?;
            }
        }
        Ok(log)
    }

    fn drop_variables(&self, image: &mut Image, keep: &Globs, log: &mut Log) -> Result<()> {
        let mut variables = variables_of(image);
        variables
            .retain(|variable| self.drop.matches(&variable.name) && !keep.matches(&variable.name));
        if variables.is_empty() && !self.drop.is_empty() {
            log.notes.push("--drop-env matched no variable".into());
        }
        let mut editor = Editor::default();
        for variable in &variables {
            log.notes.extend(variable.why_it_stays());
            let edits = match Edit::dropping(variable) {
                edits if edits.is_empty() => vec![Edit::DropVariable(variable.name.clone())],
                edits => edits,
            };
            if variable
                .exports
                .iter()
                .all(|export| export.needed_until.is_none() && export.obstacle.is_none())
            {
                log.gone.push(variable.name.clone());
            }
            if editor.apply(&edits, image)? {
                log.record(format!("drop `{}`", variable.name));
            }
        }
        editor.finish(image)
    }
}

/// Fails if a script may still end with the variable unset, which no added line can then prevent.
fn ensure_not_unset(image: &Image, name: &str) -> Result<()> {
    let environment = Environment::evaluate(image);
    match environment.with_apps().find_map(|scope| {
        scope
            .unset_in
            .get(name)
            .filter(|_| !scope.certainly_has(name))
    }) {
        Some(script) => {
            bail!("cannot set `{name}`: {script} unsets it, and may end before its last line")
        }
        None => Ok(()),
    }
}

fn variables_of(image: &Image) -> Vec<Variable> {
    Variable::collect(image, &Environment::evaluate(image))
}

fn rename_variable(image: &mut Image, old: &str, new: &str, log: &mut Log) -> Result<()> {
    let variables = variables_of(image);
    let named = |name: &str| variables.iter().find(|variable| variable.name == name);
    if let Some(reason) = named(old).and_then(Variable::why_it_stays) {
        log.notes.push(format!("`{old}` was not renamed: {reason}"));
        return Ok(());
    }
    let in_env = find_variable(&image.env, old);
    let is_exported = named(old).is_some_and(|variable| !variable.exports.is_empty());
    if in_env.is_none() && !is_exported {
        log.notes
            .push(format!("the image has no `{old}` to rename"));
        return Ok(());
    }
    let mut edits = Vec::new();
    if let Some(replaced) = named(new)
        && old != new
    {
        log.notes.push(format!(
            "renaming `{old}` replaces the `{new}` that the image had"
        ));
        log.notes.extend(replaced.why_it_stays());
        for export in &replaced.exports {
            edits.push(Edit::DropExport {
                script: export.script.clone(),
                name: new.into(),
            });
        }
    }
    let mut description = format!("rename `{old}` to `{new}`");
    if let Some((name, value)) = in_env {
        description = format!("rename `{name}` to `{new}`");
        edits.extend([
            Edit::DropVariable(name),
            Edit::SetVariable(new.into(), value),
        ]);
    }
    if old != new {
        log.gone.push(old.into());
    }
    edits.push(Edit::RenameExports {
        old: old.into(),
        new: new.into(),
    });
    log.apply(image, description, &edits)
}

/// The name under which Env holds the variable that the user means, and its value.
fn find_variable(env: &Env, wanted: &str) -> Option<(String, String)> {
    if let Some(value) = env.get(wanted) {
        return Some((wanted.into(), value.into()));
    }
    // `NAME:value` has its value in its name.
    for entry in env.entries().filter(|entry| !is_valid_name(&entry.name)) {
        let raw = entry.raw();
        if let Some((meant_name, value)) = raw.split_once(':')
            && (meant_name == wanted || raw == wanted)
        {
            return Some((entry.name.clone(), value.into()));
        }
    }
    None
}

/// `PATH=$PATH:/x` extends the image's value. Any other `$` is text.
fn setting(image: &Image, name: &str, value: &str) -> Edit {
    let is_the_old_value =
        |element: &str| element == format!("${name}") || element == format!("${{{name}}}");
    let mut elements = value.split(':');
    if !name.ends_with("PATH") || !elements.clone().any(is_the_old_value) {
        return Edit::Override(name.into(), value.into());
    }
    if Environment::evaluate(image).exports.contains_key(name) {
        let front = elements
            .by_ref()
            .take_while(|element| !is_the_old_value(element));
        let front = front.map(String::from).collect();
        // A search finds nothing new in a second copy of the old value.
        let back = elements.filter(|element| !is_the_old_value(element));
        return Edit::ExtendPath {
            name: name.into(),
            front,
            back: back.map(String::from).collect(),
        };
    }
    let default = (name == "PATH").then_some(DEFAULT_PATH);
    let expand = |element| match image.env.get(name).or(default) {
        Some(old_value) if is_the_old_value(element) => old_value,
        _ => element,
    };
    let expanded: Vec<&str> = elements.map(expand).collect();
    Edit::Override(name.into(), expanded.join(":"))
}
