//! The variables that a process gets once Env is repaired and the image's other scripts have been sourced.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::common::limits;
use crate::formats::shell::parse;
use crate::image::Image;
use crate::image::launcher::paths::{
    DEFAULT_PATH, EXACT_ENV, IMAGE_ENV, STOCK_SCRIPTS, USER_ENV, env_scripts,
};

pub struct Environment {
    values: BTreeMap<String, String>,
    /// The variables that a script sets after Env, each with the script.
    pub set_by_scripts: BTreeMap<String, PathBuf>,
}

/// The scripts that a person wrote and that run at every start, each with its text.
pub fn own_scripts(image: &Image) -> Vec<(PathBuf, String)> {
    let is_own = |path: &PathBuf| {
        // A build replaces the script of `%environment`.
        let is_replaced = path == Path::new(USER_ENV) && !image.source.is_built();
        !is_replaced
            && ![IMAGE_ENV, EXACT_ENV]
                .iter()
                .chain(&STOCK_SCRIPTS)
                .any(|known| path.ends_with(known))
    };
    let files = env_scripts(&image.rootfs).into_iter().filter(is_own);
    let mut scripts = vec![(PathBuf::from(IMAGE_ENV), image.added_env_lines.clone())];
    scripts.extend(
        files.filter_map(|path| Some((path.clone(), image.rootfs.text(path)?.into_owned()))),
    );
    scripts.extend(image.definition.iter().map(|definition| {
        (
            "%environment".into(),
            definition.section("environment").join("\n"),
        )
    }));
    scripts
}

impl Environment {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::evaluate)
    }

    fn evaluate(context: &Context) -> Self {
        let image = context.image;
        let mut values: BTreeMap<String, String> = image
            .env
            .variables()
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let path = values.entry("PATH".into()).or_default();
        for folder in DEFAULT_PATH.split(':') {
            if !path.split(':').any(|known| known == folder) {
                path.extend([if path.is_empty() { "" } else { ":" }, folder]);
            }
        }
        let mut set_by_scripts = BTreeMap::new();
        for (script, text) in own_scripts(image) {
            let statements = parse::statements(&text).unwrap_or_default();
            for parse::Assignment {
                name, value: word, ..
            } in statements
                .iter()
                .filter(|statement| !statement.is_nested)
                .flat_map(parse::Statement::assignments)
            {
                let Some(value) = word.expand(&|name| values.get(name).cloned()) else {
                    continue;
                };
                if values.len() < 2 * limits::ENV_ENTRIES
                    && values.insert(name.clone(), value.clone()) != Some(value)
                {
                    set_by_scripts.insert(name, script.clone());
                }
            }
        }
        Self {
            values,
            set_by_scripts,
        }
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

    /// The libraries that variables name for loading, each with its variable.
    pub fn named_libraries(&self) -> Vec<(&str, &str)> {
        let mut named = Vec::new();
        for (name, value) in self.iter() {
            let paths: Vec<&str> = match name {
                "PJRT_NAMES_AND_LIBRARY_PATHS" => value
                    .split(',')
                    .filter_map(|pair| Some(pair.split_once(':')?.1))
                    .collect(),
                "LD_PRELOAD" | "LD_AUDIT" => value.split([':', ' ']).collect(),
                _ if value.contains([':', ' ']) => Vec::new(),
                _ => Vec::from_iter(
                    (value.ends_with(".so") || value.contains(".so.")).then_some(value),
                ),
            };
            named.extend(
                paths
                    .into_iter()
                    .filter(|path| path.starts_with('/') && !path.contains('$'))
                    .map(|path| (name, path)),
            );
        }
        named
    }
}
