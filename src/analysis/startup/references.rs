//! The variables that the image's own start-up reads. Dropping one of those changes what the image does.

use std::collections::HashSet;

use super::environment::own_scripts;
use super::script::script_at;
use super::trace::Startup;
use crate::analysis::context::Context;
use crate::image::launcher::paths::RUNSCRIPT;

/// Every word of the command, the start-up scripts and other values that could be a variable being read.
#[derive(Default)]
pub struct References(HashSet<String>);

impl References {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::collect)
    }

    fn collect(context: &Context) -> Self {
        let image = context.image;
        let mut references = Self::default();
        for word in image.command.words() {
            references.add(word);
        }
        for line in image
            .definition
            .iter()
            .flat_map(|definition| definition.own_lines())
        {
            references.add(line);
        }
        if image.has_own_runscript {
            references.add(&context.rootfs.text(RUNSCRIPT).unwrap_or_default());
        }
        for (_, text) in own_scripts(image) {
            references.add(&text);
        }
        for (name, value) in image.env.variables() {
            if value.contains('$') {
                references.add(&value.replace(name, ""));
            }
        }
        let startup = Startup::of(context);
        for script in startup
            .files
            .iter()
            .chain(&startup.profiles)
            .filter_map(|path| script_at(context, path))
        {
            references.add(&script.names);
        }
        references
    }

    fn add(&mut self, text: &str) {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for line in text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
        {
            // `export NAME` passes a variable on, and `NAME=` sets it. Neither reads it.
            if line
                .trim()
                .strip_prefix("export ")
                .is_some_and(|rest| !rest.contains(['=', '$', ';']))
            {
                continue;
            }
            let mut follows_dollar = false;
            for word in line.split_inclusive(|c| !is_in_name(c)) {
                if follows_dollar || !word.ends_with('=') {
                    self.0
                        .insert(word.trim_end_matches(|c| !is_in_name(c)).to_owned());
                }
                follows_dollar = word.ends_with('$');
            }
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }
}
