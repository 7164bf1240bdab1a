//! The definition file of an input, with what `--post` and `--build-arg` add.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::name::{definition_named, output_stem};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::definition::{Definition, parse_argument_file};

/// The flags that add to a definition file.
#[derive(Default)]
pub struct RecipeFlags {
    /// Lines of `%post`.
    pub post: Vec<String>,
    pub arguments: BTreeMap<String, String>,
}

impl RecipeFlags {
    /// Reads the flags. An argument that is given by itself wins over one from a file.
    pub fn new(
        post: &[String],
        arguments: &[(String, String)],
        argument_files: &[PathBuf],
    ) -> Result<Self> {
        let mut flags = Self {
            post: post
                .iter()
                .flat_map(|text| text.lines())
                .map(String::from)
                .collect(),
            ..Self::default()
        };
        if let Some(line) = flags.post.iter().find(|line| {
            line.trim_start().starts_with('%') || line.to_lowercase().starts_with("bootstrap:")
        }) {
            bail!("--post: `{line}` would end the section");
        }
        for path in argument_files {
            flags.arguments.extend(
                parse_argument_file(&read_text_file(path)?).with_context(|| path.display())?,
            );
        }
        flags.arguments.extend(
            arguments
                .iter()
                .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())),
        );
        if let Some(name) = flags
            .arguments
            .iter()
            .find_map(|(name, value)| value.contains(['\n', '\r']).then_some(name))
        {
            bail!("the build argument {name} has a line break in it");
        }
        Ok(flags)
    }

    /// The definition that an argument is to be built by. `None` for an image to which no flag adds a `%post`.
    pub fn definition_of(&self, argument: &Path) -> Result<Option<Definition>> {
        let mut definition = match definition_named(argument)? {
            Some(own) => own,
            None if self.post.is_empty() && self.arguments.is_empty() => return Ok(None),
            None if self.post.is_empty() => bail!("--build-arg is for a definition file"),
            None => Definition::new("localimage", &output_stem(&argument.to_string_lossy())),
        };
        if !self.post.is_empty() {
            definition.append_to_post(&self.post);
        }
        definition.given_arguments.clone_from(&self.arguments);
        definition.ensure_arguments_are_used()?;
        Ok(Some(definition))
    }
}
