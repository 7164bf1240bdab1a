//! The variables that a process gets once Env is repaired and the image's other scripts have been sourced.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::apps::{App, MOST_APPS};
use super::env_scripts::own_scripts;
use super::export::Export;
use super::sourcing::Sourcing;
use crate::analysis::context::Context;
use crate::image::Image;

/// The variables as a process sees them. Rules that ask what a program will find read these, and not Env.
pub struct Environment {
    values: BTreeMap<String, String>,
    uncertain: HashSet<String>,
    may_be_unset: HashSet<String>,
    /// What scripts set after Env, by name. For an app, only what its own script sets.
    pub exports: BTreeMap<String, Vec<Export>>,
    /// The scripts that may set more than could be followed.
    pub unfollowed: BTreeSet<PathBuf>,
    /// What a process gets under `--app`.
    pub apps: Vec<(App, Environment)>,
}

impl Environment {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(|context| Self::evaluate(context.image))
    }

    /// For a repair, which changes the image and so has no context.
    pub fn evaluate(image: &Image) -> Self {
        let scripts = own_scripts(image);
        let mut shell = Sourcing::new(image);
        for script in scripts.iter().filter(|script| script.app.is_none()) {
            shell.source(script);
        }
        let mut environment = Self::after(&shell);
        for app in App::all(image).into_iter().take(MOST_APPS) {
            let mut shell = shell.for_app(&app);
            for script in scripts
                .iter()
                .filter(|script| script.app.as_ref() == Some(&app.name))
            {
                shell.source(script);
            }
            environment.apps.push((app, Self::after(&shell)));
        }
        environment
    }

    fn after(shell: &Sourcing) -> Self {
        Self {
            values: shell.exported_values(),
            uncertain: shell.uncertain.clone(),
            may_be_unset: shell.may_be_unset.clone(),
            exports: shell.exports(),
            unfollowed: shell.unfollowed.clone(),
            apps: Vec::new(),
        }
    }

    /// The container's own, and then each app's.
    pub fn with_apps(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.apps.iter().map(|(_, environment)| environment))
    }

    /// Nothing where a condition or a command decides it.
    pub fn certain_value(&self, name: &str) -> Option<&str> {
        if self.uncertain.contains(name) {
            return None;
        }
        self.get(name)
    }

    /// Also where its value is not known.
    pub fn certainly_has(&self, name: &str) -> bool {
        let mut exports = self.exports.get(name).into_iter().flatten();
        let is_set = self.values.contains_key(name) || exports.any(|export| !export.is_conditional);
        is_set && !self.may_be_unset.contains(name)
    }

    /// The likely value, where a script leaves it in doubt.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The absolute elements of a search path.
    pub fn folders(&self, name: &str) -> impl Iterator<Item = &Path> {
        self.get(name)
            .unwrap_or_default()
            .split(':')
            .filter(|element| element.starts_with('/'))
            .map(Path::new)
    }

    /// The libraries that variables name for loading, each as the variable's name and an absolute path.
    pub fn named_libraries(&self) -> Vec<(&str, &str)> {
        let mut named = Vec::new();
        for (name, value) in self.iter() {
            for path in libraries_in(name, value) {
                if path.starts_with('/') && !path.contains('$') {
                    named.push((name, path));
                }
            }
        }
        named
    }
}

fn libraries_in<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    match name {
        // Its form is `name:path,name:path`.
        "PJRT_NAMES_AND_LIBRARY_PATHS" => value
            .split(',')
            .filter_map(|pair| pair.split_once(':'))
            .map(|(_, path)| path)
            .collect(),
        "LD_PRELOAD" | "LD_AUDIT" => value.split([':', ' ']).collect(),
        _ if is_one_library(value) => vec![value],
        _ => Vec::new(),
    }
}

fn is_one_library(value: &str) -> bool {
    let is_list = value.contains([':', ' ']);
    !is_list && (value.ends_with(".so") || value.contains(".so."))
}
