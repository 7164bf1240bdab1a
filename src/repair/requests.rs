//! The changes to Env that the user asks for by name.

use super::edit::Edit;
use crate::common::error::{Result, bail};
use crate::common::globs::Globs;
use crate::formats::shell::name::is_valid_name;
use crate::image::Image;
use crate::image::env::Env;
use crate::image::launcher::paths::DEFAULT_PATH;
use crate::model::report::Change;

/// The edits that the user asked for by name.
#[derive(Default)]
pub struct EnvRequests {
    /// Old and new names.
    pub rename: Vec<(String, String)>,
    pub drop: Globs,
    /// Names and values.
    pub set: Vec<(String, String)>,
}

/// What came of the requests so far.
#[derive(Default)]
struct Log {
    changes: Vec<Change>,
    notes: Vec<String>,
}

impl Log {
    /// Applies the edits, and records them as one change if they had any effect.
    fn apply(&mut self, image: &mut Image, description: String, edits: &[Edit]) -> Result<()> {
        let mut has_changed = false;
        for edit in edits {
            has_changed |= edit.apply(image)?;
        }
        if has_changed {
            self.changes.push(Change {
                rule: None,
                description,
            });
        }
        Ok(())
    }
}

impl EnvRequests {
    /// The variables that the requests create, which no repair may drop.
    pub fn names_to_keep(&self) -> impl Iterator<Item = &String> {
        let renamed = self.rename.iter().map(|(_, new)| new);
        let set = self.set.iter().map(|(name, _)| name);
        renamed.chain(set)
    }

    pub fn validate(&self) -> Result<()> {
        match self.names_to_keep().find(|name| !is_valid_name(name)) {
            Some(name) => bail!("`{name}` is not a variable name: use letters, digits and `_`"),
            None => Ok(()),
        }
    }

    /// Returns the changes, and notes on requests that came to nothing.
    pub fn apply(&self, image: &mut Image, keep: &Globs) -> Result<(Vec<Change>, Vec<String>)> {
        let mut log = Log::default();
        for (old, new) in &self.rename {
            rename_variable(image, old, new, &mut log)?;
        }
        self.drop_variables(image, keep, &mut log)?;
        for (name, value) in &self.set {
            let value = expand_search_path(&image.env, name, value);
            let edit = Edit::SetVariable(name.clone(), value);
            log.apply(image, format!("set `{name}`"), &[edit])?;
        }
        Ok((log.changes, log.notes))
    }

    fn drop_variables(&self, image: &mut Image, keep: &Globs, log: &mut Log) -> Result<()> {
        let mut names = Vec::new();
        for name in image.env.names() {
            if self.drop.matches(name) && !keep.matches(name) {
                names.push(name.to_owned());
            }
        }
        if names.is_empty() && !self.drop.is_empty() {
            log.notes.push("--drop-env matched nothing in Env".into());
        }
        for name in names {
            log.apply(image, format!("drop `{name}`"), &[Edit::DropVariable(name)])?;
        }
        Ok(())
    }
}

fn rename_variable(image: &mut Image, old: &str, new: &str, log: &mut Log) -> Result<()> {
    if old != new && image.env.get(new).is_some() {
        log.notes.push(format!(
            "renaming `{old}` replaces the `{new}` that Env had"
        ));
    }
    let Some((name, value)) = find_variable(&image.env, old) else {
        log.notes.push(format!("Env has no `{old}` to rename"));
        return Ok(());
    };
    let description = format!("rename `{name}` to `{new}`");
    let edits = [
        Edit::DropVariable(name),
        Edit::SetVariable(new.into(), value),
    ];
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
fn expand_search_path(env: &Env, name: &str, value: &str) -> String {
    let earlier = match env.get(name) {
        Some(earlier) if name.ends_with("PATH") => earlier,
        None if name == "PATH" => DEFAULT_PATH,
        _ => return value.into(),
    };
    let mut elements = Vec::new();
    for element in value.split(':') {
        if element == format!("${name}") || element == format!("${{{name}}}") {
            elements.push(earlier);
        } else {
            elements.push(element);
        }
    }
    elements.join(":")
}
