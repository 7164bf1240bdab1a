//! The variables that the image's own start-up reads. Dropping one of those changes what the image does.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::apps::App;
use super::env_scripts::own_scripts;
use super::trace::Startup;
use crate::analysis::context::Context;
use crate::analysis::shell::script::Script;
use crate::image::launcher::paths::RUNSCRIPT;
use crate::image::rootfs::tree::Inode;

/// Every word of the command, the start-up scripts and other values that could be a variable being read.
#[derive(Default)]
pub struct References {
    names: HashSet<String>,
    /// The absolute paths among those words.
    paths: HashSet<PathBuf>,
}

impl References {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::collect)
    }

    fn collect(context: &Context) -> Self {
        let image = context.image;
        let mut references = Self::default();
        if let Some(definition) = &image.definition {
            for line in definition.own_lines() {
                references.add(line);
            }
            // What the build reads, the job need not.
            references.paths.clear();
            references.add_paths(&definition.section("runscript").join("\n"));
        }
        for word in image.command.words() {
            references.add(word);
        }
        if image.has_own_runscript {
            references.add(&context.rootfs.text(RUNSCRIPT).unwrap_or_default());
        }
        for app in App::all(image) {
            references.add(&app.runscript_text(image).unwrap_or_default());
        }
        for script in own_scripts(image) {
            references.add(&script.text);
        }
        for (name, value) in image.env.variables() {
            // A value that refers to its own variable is no reason to keep it.
            if value.contains('$') {
                references.add(&value.replace(name, ""));
            }
        }
        let startup = Startup::of(context);
        for path in startup.files.iter().chain(&startup.profiles) {
            if let Some(script) = context.rootfs.get(path).and_then(Inode::fact::<Script>) {
                references.add(&script.names);
                let code = script
                    .text
                    .iter()
                    .flat_map(|text| text.lines())
                    .filter(|line| !line.trim_start().starts_with('#'));
                code.for_each(|line| references.add_paths(line));
            }
        }
        references
    }

    fn add(&mut self, text: &str) {
        for line in text.lines() {
            let is_comment = line.trim_start().starts_with('#');
            if !is_comment && !only_exports(line) {
                self.add_words(line);
                self.add_paths(line);
            }
        }
    }

    fn add_paths(&mut self, text: &str) {
        let words = text.split(|character: char| {
            character.is_whitespace() || "\"'=;,:<>()".contains(character)
        });
        self.paths.extend(
            words
                .filter(|word| word.starts_with('/'))
                .map(PathBuf::from),
        );
    }

    /// Whether the command or a script spells out this path.
    pub fn mention_file(&self, path: &Path) -> bool {
        self.paths.contains(path)
    }

    fn add_words(&mut self, line: &str) {
        let mut follows_dollar = false;
        // Each piece is a word with the one character that ends it.
        for piece in line.split_inclusive(ends_a_name) {
            // `NAME=` sets a variable, and does not read it.
            let is_assigned = piece.ends_with('=') && !follows_dollar;
            if !is_assigned {
                self.names
                    .insert(piece.trim_end_matches(ends_a_name).to_owned());
            }
            follows_dollar = piece.ends_with('$');
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.contains(name)
    }
}

/// `export NAME` passes a variable on, and does not read it.
fn only_exports(line: &str) -> bool {
    let names = line.trim().strip_prefix("export ");
    names.is_some_and(|names| !names.contains(['=', '$', ';']))
}

fn ends_a_name(character: char) -> bool {
    !character.is_ascii_alphanumeric() && character != '_'
}
