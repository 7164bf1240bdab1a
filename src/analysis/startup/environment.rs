//! The variables that a process gets once Env is repaired and the image's other scripts have been sourced.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::common::limits;
use crate::formats::shell::parse;
use crate::formats::shell::statement::Assignment;
use crate::image::Image;
use crate::image::launcher::paths::{
    DEFAULT_PATH, EXACT_ENV, IMAGE_ENV, STOCK_SCRIPTS, USER_ENV, env_scripts,
};
use crate::image::rootfs::tree::Rootfs;

/// Beyond this many variables, what scripts assign is not followed. It leaves as much room as Env itself may take.
pub(super) const MOST_VARIABLES: usize = 2 * limits::ENV_ENTRIES;

/// A script that is sourced at every start.
pub struct EnvScript {
    /// For a definition file's section, which is not in the image yet, this is `%environment`.
    pub path: PathBuf,
    pub text: String,
}

impl EnvScript {
    pub fn read(rootfs: &Rootfs, path: PathBuf) -> Option<Self> {
        let text = rootfs.text(&path)?.into_owned();
        Some(Self { path, text })
    }
}

/// The scripts that a person wrote and that run at every start, in the order in which they are followed.
pub fn own_scripts(image: &Image) -> Vec<EnvScript> {
    let mut scripts = vec![EnvScript {
        path: IMAGE_ENV.into(),
        text: image.added_env_lines.clone(),
    }];
    for path in env_scripts(&image.rootfs) {
        // A build replaces the script of `%environment`.
        let is_replaced = path == Path::new(USER_ENV) && !image.source.is_built();
        if !is_replaced && !is_generated(&path) {
            scripts.extend(EnvScript::read(&image.rootfs, path));
        }
    }
    if let Some(definition) = &image.definition {
        scripts.push(EnvScript {
            path: "%environment".into(),
            text: definition.section("environment").join("\n"),
        });
    }
    scripts
}

/// Whether a runtime or sifready wrote the script.
fn is_generated(script: &Path) -> bool {
    script == Path::new(IMAGE_ENV)
        || script == Path::new(EXACT_ENV)
        || STOCK_SCRIPTS.iter().any(|name| script.ends_with(name))
}

/// The variables as a process sees them. Rules that ask what a program will find read these, and not Env.
#[derive(Default)]
pub struct Environment {
    /// PATH is always among them.
    values: BTreeMap<String, String>,
    /// The variables that a script sets after Env, each with the script.
    pub set_by_scripts: BTreeMap<String, PathBuf>,
}

impl Environment {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::evaluate)
    }

    fn evaluate(context: &Context) -> Self {
        let mut environment = Self::default();
        for (name, value) in context.image.env.variables() {
            environment.values.insert(name.into(), value.into());
        }
        environment.append_default_path();
        for script in own_scripts(context.image) {
            environment.source(&script);
        }
        environment
    }

    /// The runtimes append the default folders that PATH lacks.
    fn append_default_path(&mut self) {
        let path = self.values.entry("PATH".into()).or_default();
        for folder in DEFAULT_PATH.split(':') {
            if path.split(':').any(|known| known == folder) {
                continue;
            }
            if !path.is_empty() {
                path.push(':');
            }
            path.push_str(folder);
        }
    }

    /// Follows the assignments at a script's top level. Those that are nested may never run.
    fn source(&mut self, script: &EnvScript) {
        for statement in parse::statements(&script.text).unwrap_or_default() {
            if statement.is_nested {
                continue;
            }
            for assignment in statement.assignments() {
                self.assign(assignment, &script.path);
            }
        }
    }

    fn assign(&mut self, assignment: Assignment, script: &Path) {
        let name = assignment.name;
        let Some(value) = assignment
            .value
            .expand(&|name| self.values.get(name).cloned())
        else {
            return;
        };
        if self.values.len() >= MOST_VARIABLES || self.values.get(&name) == Some(&value) {
            return;
        }
        self.values.insert(name.clone(), value);
        self.set_by_scripts.insert(name, script.into());
    }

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
