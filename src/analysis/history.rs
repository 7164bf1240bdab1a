//! Which build step brought a variable or a file into the image.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::context::Context;
use super::secrets::REMOVED;
use super::secrets::credential::Credential;
use crate::image::Image;

/// The config's history, indexed once so that any number of findings can look their step up.
pub struct History {
    steps: Vec<String>,
    /// Each layer's step. Empty where the history does not agree with the number of layers.
    of_layer: Vec<usize>,
    of_variable: HashMap<String, usize>,
    /// The commands that wrote a credential file, each with that file. They may spell out its content.
    pub with_credentials: BTreeMap<usize, PathBuf>,
}

impl History {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::index)
    }

    fn index(context: &Context) -> Self {
        let image = context.image;
        let mut history = Self {
            steps: Vec::new(),
            of_layer: Vec::new(),
            of_variable: HashMap::new(),
            with_credentials: BTreeMap::new(),
        };
        for (index, (step, has_layer)) in image.config.history().into_iter().enumerate() {
            history.steps.push(step.into());
            if has_layer {
                history.of_layer.push(index);
            }
            if let Some((_, pairs)) = step.split_once("ENV ") {
                for pair in pairs.split(' ') {
                    history
                        .of_variable
                        .insert(pair.split('=').next().unwrap_or(pair).into(), index);
                }
            }
        }
        if history.of_layer.len() != image.source.layers().len() {
            history.of_layer.clear();
        }
        history.find_credential_steps(image);
        history
    }

    fn find_credential_steps(&mut self, image: &Image) {
        let mut by_name = BTreeMap::new();
        for (_, inode) in image.rootfs.all_inodes() {
            let Some(Credential { path, .. }) = inode.fact() else {
                continue;
            };
            match inode
                .layer
                .and_then(|layer| self.of_layer.get(layer as usize))
            {
                Some(&step) => drop(self.with_credentials.insert(step, path.clone())),
                None => drop(
                    by_name.insert(path.file_name().unwrap_or_default().to_string_lossy(), path),
                ),
            }
        }
        // Where layers cannot be told apart, a step that names the file is taken for its writer.
        for (index, step) in self.steps.iter().enumerate() {
            let mut words = step.split([' ', '/', '>', '"', '\'', ';']);
            if let Some(path) = words.find_map(|word| by_name.get(word)) {
                self.with_credentials.insert(index, path.to_path_buf());
            }
        }
        let steps = &self.steps;
        self.with_credentials.retain(|&index, _| {
            let step = as_typed(&steps[index]);
            !["", REMOVED].contains(&step)
                && !step.starts_with("COPY ")
                && !step.starts_with("ADD ")
        });
    }

    pub fn step_of_variable(&self, name: &str) -> Option<&str> {
        self.quotable(*self.of_variable.get(name)?)
    }

    pub fn step_of_layer(&self, layer: u32) -> Option<&str> {
        self.quotable(*self.of_layer.get(layer as usize)?)
    }

    fn quotable(&self, index: usize) -> Option<&str> {
        let step = as_typed(&self.steps[index]);
        (!step.is_empty() && !self.with_credentials.contains_key(&index)).then_some(step)
    }
}

/// Without what the builders add to a Dockerfile's line.
fn as_typed(step: &str) -> &str {
    step.trim_start_matches("/bin/sh -c #(nop)")
        .trim_end_matches("# buildkit")
        .trim()
}
