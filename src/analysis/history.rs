//! Which build step brought a variable or a file into the image.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::context::Context;
use super::secrets::REMOVED;
use super::secrets::credential::Credential;
use crate::image::Image;

/// The config's history, indexed once so that any number of findings can look their step up.
#[derive(Default)]
pub struct History {
    steps: Vec<String>,
    /// Each layer's step. Empty where the history does not agree with the number of layers.
    layer_steps: Vec<usize>,
    /// The last `ENV` step that names each variable.
    variable_steps: HashMap<String, usize>,
    /// The commands that wrote a credential file, each with that file. They may spell out its content.
    pub credential_steps: BTreeMap<usize, PathBuf>,
}

impl History {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::index)
    }

    fn index(context: &Context) -> Self {
        let image = context.image;
        let mut history = Self::default();
        for (step, has_layer) in image.config.history() {
            history.add_step(step, has_layer);
        }
        if history.layer_steps.len() != image.source.layers().len() {
            history.layer_steps.clear();
        }
        history.credential_steps = history.find_credential_steps(image);
        history
    }

    fn add_step(&mut self, step: &str, has_layer: bool) {
        let index = self.steps.len();
        self.steps.push(step.into());
        if has_layer {
            self.layer_steps.push(index);
        }
        if let Some((_, pairs)) = step.split_once("ENV ") {
            for pair in pairs.split(' ') {
                let name = pair.split('=').next().unwrap_or(pair);
                self.variable_steps.insert(name.into(), index);
            }
        }
    }

    /// Finds the steps that wrote a credential file and may spell out its content.
    fn find_credential_steps(&self, image: &Image) -> BTreeMap<usize, PathBuf> {
        let mut writers = BTreeMap::new();
        let mut unplaced_by_name = BTreeMap::new();
        for (_, inode) in image.rootfs.all_inodes() {
            let Some(Credential { path, .. }) = inode.fact() else {
                continue;
            };
            if let Some(index) = inode.layer.and_then(|layer| self.index_of_layer(layer)) {
                writers.insert(index, path.clone());
            } else {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                unplaced_by_name.insert(name, path);
            }
        }
        // Where layers cannot be told apart, a step that names the file is taken for its writer.
        for (index, step) in self.steps.iter().enumerate() {
            let mut words = step.split([' ', '/', '>', '"', '\'', ';']);
            if let Some(&path) = words.find_map(|word| unplaced_by_name.get(word)) {
                writers.insert(index, path.clone());
            }
        }
        writers.retain(|&index, _| may_spell_out_content(&self.steps[index]));
        writers
    }

    /// Returns the step that set a variable, if a report may quote it.
    pub fn step_of_variable(&self, name: &str) -> Option<&str> {
        self.quotable(*self.variable_steps.get(name)?)
    }

    /// Returns the step that made a layer, if a report may quote it.
    pub fn step_of_layer(&self, layer: u32) -> Option<&str> {
        self.quotable(self.index_of_layer(layer)?)
    }

    fn index_of_layer(&self, layer: u32) -> Option<usize> {
        self.layer_steps.get(layer as usize).copied()
    }

    /// Returns a step as a Dockerfile's line, or `None` if it is empty or may spell out a credential.
    fn quotable(&self, index: usize) -> Option<&str> {
        let step = dockerfile_line(&self.steps[index]);
        if step.is_empty() || self.credential_steps.contains_key(&index) {
            return None;
        }
        Some(step)
    }
}

/// Whether a step's text could hold the content of a file that it wrote.
/// False for a step that only copies files, and for one that a repair has blanked.
fn may_spell_out_content(step: &str) -> bool {
    let line = dockerfile_line(step);
    let is_blank = line.is_empty() || line == REMOVED;
    let only_copies = line.starts_with("COPY ") || line.starts_with("ADD ");
    !is_blank && !only_copies
}

/// Strips from a step what the builders add to a Dockerfile's line.
fn dockerfile_line(step: &str) -> &str {
    step.trim_start_matches("/bin/sh -c #(nop)")
        .trim_end_matches("# buildkit")
        .trim()
}
