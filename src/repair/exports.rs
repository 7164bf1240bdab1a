//! Changes to variables that scripts set. Only the lines concerned change.

use std::collections::{BTreeMap, HashSet};

use crate::analysis::startup::env_scripts::own_scripts;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::export::Export;
use crate::common::error::Result;
use crate::formats::shell::edit::{Rewrite, append_line, rename_variable, rewrite_assignments};
use crate::formats::shell::quote::quote_if_needed;
use crate::formats::shell::search_path::{self, Element};
use crate::image::Image;
use crate::image::launcher::paths::DEFAULT_PATH;
use crate::image::launcher::script_name::ScriptName;

/// Removes the assignments to each name from its script, with one pass over a script however many there are.
pub fn drop<'a>(
    image: &mut Image,
    exports: impl IntoIterator<Item = (&'a ScriptName, &'a str)>,
) -> Result<bool> {
    let mut by_script: BTreeMap<&ScriptName, HashSet<&str>> = BTreeMap::new();
    for (script, name) in exports {
        by_script.entry(script).or_default().insert(name);
    }
    let mut has_changed = false;
    for (script, names) in by_script {
        has_changed |= rewrite(image, script, |name, _| {
            if names.contains(name) {
                Rewrite::Remove
            } else {
                Rewrite::Keep
            }
        })?;
    }
    Ok(has_changed)
}

/// Keeps, replaces or removes each assignment in a script. `decide` gets the assignment's name and its typed text.
pub fn rewrite(
    image: &mut Image,
    script: &ScriptName,
    decide: impl FnMut(&str, &str) -> Rewrite,
) -> Result<bool> {
    let text = rewrite_assignments(&image.script(script), decide);
    image.set_script(script, text)
}

/// Puts other text in the place of an assignment.
pub fn replace(image: &mut Image, script: &ScriptName, old: &str, new: &str) -> Result<bool> {
    rewrite(image, script, |_, typed| {
        if typed == old {
            Rewrite::Replace(new.into())
        } else {
            Rewrite::Keep
        }
    })
}

pub fn append(image: &mut Image, script: &ScriptName, line: &str) -> Result<bool> {
    let text = append_line(&image.script(script), line);
    image.set_script(script, text)
}

pub fn rename(image: &mut Image, old: &str, new: &str) -> Result<bool> {
    let mut has_changed = false;
    for script in own_scripts(image) {
        has_changed |= image.set_script(&script.name, rename_variable(&script.text, old, new))?;
    }
    Ok(has_changed)
}

/// Gives the variable this value in the container and in every app, by editing whichever place sets it last.
pub fn set(image: &mut Image, name: &str, value: &str) -> Result<bool> {
    let environment = Environment::evaluate(image);
    let mut has_changed = false;
    if !environment.exports.contains_key(name) {
        has_changed = image.env.set(name, value);
    }
    let assignment = format!("{name}={}", quote_if_needed(value));
    for scope in environment.with_apps() {
        if let Some(script) = scope.unset_in.get(name) {
            has_changed |= append(image, script, &format!("export {assignment}"))?;
            continue;
        }
        let Some(last) = last_export(scope, name) else {
            continue;
        };
        let is_certain = !last.is_conditional
            && scope.get(name) == Some(value)
            && last.value.as_deref() == Some(value);
        if is_certain || scope.certain_value(name) == Some(value) {
            continue;
        }
        if last.script_may_end_early {
            // No line is sure to be the last, so all of them and Env must agree.
            has_changed |= image.env.set(name, value);
            for export in &scope.exports[name] {
                has_changed |= replace(image, &export.script, &export.typed, &assignment)?;
            }
        } else if last.is_conditional || last.obstacle.is_some() || !scope.certainly_has(name) {
            has_changed |= append(image, &last.script, &format!("export {assignment}"))?;
        } else {
            has_changed |= replace(image, &last.script, &last.typed, &assignment)?;
        }
    }
    Ok(has_changed)
}

/// Puts folders before and after what a search path holds, in Env or after the last script that sets it.
pub fn extend_path(
    image: &mut Image,
    name: &str,
    front: &[String],
    back: &[String],
) -> Result<bool> {
    let environment = Environment::evaluate(image);
    let present: Vec<String> = environment
        .get(name)
        .unwrap_or_default()
        .split(':')
        .map(String::from)
        .collect();
    if present.starts_with(front) && back.iter().all(|folder| present.contains(folder)) {
        return Ok(false);
    }
    let reachable = last_export(&environment, name).filter(|last| !last.script_may_end_early);
    let Some(last) = reachable else {
        let value = extended_in_env(image, name, front, back);
        return Ok(image.env.set(name, &value));
    };
    let mut elements: Vec<Element> = front.iter().map(|folder| Element::folder(folder)).collect();
    elements.push(Element::Optional(name.into()));
    elements.extend(back.iter().map(|folder| Element::folder(folder)));
    match search_path::join(&elements) {
        Some(value) => append(image, &last.script, &format!("export {name}={value}")),
        None => Ok(false),
    }
}

/// Returns Env's value of a search path with these folders added, and its empty elements dropped.
fn extended_in_env(image: &Image, name: &str, front: &[String], back: &[String]) -> String {
    let mut old_value = image.env.get(name).unwrap_or_default();
    if old_value.is_empty() && name == "PATH" {
        old_value = DEFAULT_PATH;
    }
    let mut elements: Vec<&str> = front.iter().map(String::as_str).collect();
    elements.extend(old_value.split(':').filter(|element| !element.is_empty()));
    for folder in back {
        if !elements.contains(&folder.as_str()) {
            elements.push(folder);
        }
    }
    elements.join(":")
}

fn last_export<'e>(environment: &'e Environment, name: &str) -> Option<&'e Export> {
    environment.exports.get(name)?.last()
}
