//! Decides whether a definition file can be built without a runtime, and takes the steps that come before any repair.

use std::path::Path;

use super::apps;
use super::post::Post;
use super::post_script::{PostScript, Refusals};
use crate::additions::packages::PendingPackages;
use crate::additions::transaction::Transaction;
use crate::common::error::{Error, Result};
use crate::common::text::{count, shorten};
use crate::formats::definition::Definition;
use crate::formats::sif;
use crate::image::Image;
use crate::image::launcher::paths::{ENV_FOLDER, FOLDER, RECIPE};
use crate::input::source::Source;

/// The sections that are only stored or copied.
const PASSIVE_SECTIONS: [&str; 8] = [
    "arguments",
    "environment",
    "files",
    "help",
    "labels",
    "runscript",
    "startscript",
    "test",
];
/// The runtimes ignore `IncludeCmd:`.
const HEADER_KEYS: [&str; 6] = [
    "bootstrap",
    "from",
    "registry",
    "namespace",
    "stage",
    "includecmd",
];
const REFUSALS_SHOWN: usize = 20;
const LINE_CHARACTERS_SHOWN: usize = 100;

/// A definition file of which every line can be honoured, as far as that shows before the image is read.
pub struct Build {
    /// With its build arguments replaced.
    pub definition: Definition,
    /// What the image records as its definition file. The value of a build argument that a flag gives may be a login.
    recorded: Definition,
    post: PostScript,
}

impl Build {
    /// Reads a definition file, or says which of its lines have to be run.
    pub fn new(typed: &Definition) -> Result<Self> {
        let definition = typed.with_arguments_replaced()?;
        let mut own = definition.clone();
        own.clear_block();
        own.clear_pins();

        let mut refusals = Refusals::new();
        refusals.extend(
            own.header_lines_other_than(&HEADER_KEYS)
                .into_iter()
                .map(|number| (number, None)),
        );
        refusals.extend(
            typed
                .start_of_last_stage()
                .map(|number| (number, Some("it begins a further stage".into()))),
        );
        let post = PostScript::read(&own, &mut refusals);
        for section in own.sections() {
            let is_a_plain_app =
                matches!(section.arguments()[..], [name] if apps::is_plain_name(name));
            match section.name.as_str() {
                "setup" | "pre" => {
                    refusals.extend(section.statements().map(|(number, _)| (number, None)))
                }
                name if name == "post" || PASSIVE_SECTIONS.contains(&name) => {}
                name if apps::STORED_SECTIONS.contains(&name) && is_a_plain_app => {}
                _ => refusals.extend([(section.number, None)]),
            }
        }
        if !refusals.is_empty() {
            return Err(refusal(&own, &refusals));
        }
        let recorded = if typed.given_arguments.is_empty() {
            definition.clone()
        } else {
            typed.clone()
        };
        Ok(Self {
            definition,
            recorded,
            post,
        })
    }

    /// Follows `%post`, and leaves the image with a definition that has only the sections which are still to come.
    /// `copies` is a folder that must last until the packages are installed.
    pub fn apply(
        &self,
        transaction: &mut Transaction,
        packages: &mut PendingPackages,
        copies: &Path,
    ) -> Result<()> {
        // `%post` sees the base image's variables, and not those of `%environment`.
        transaction.image.definition = None;
        let mut remaining = self.definition.clone();
        apps::install(&mut transaction.image.rootfs, &mut remaining)?;
        let mut environment_lines = Vec::new();
        if !self.post.commands.is_empty() {
            let mut post = Post::start(transaction, packages, copies, &self.post.shell)?;
            for command in &self.post.commands {
                post.follow(command, &label(&self.definition, command.number))?;
            }
            environment_lines = post.environment_lines;
        }

        for name in ["setup", "files", "post"] {
            remaining.clear_sections(name);
        }
        add_to_environment(transaction.image, &mut remaining, &environment_lines)?;
        transaction.image.definition = Some(remaining);
        store_recipe(transaction.image, &self.recorded)
    }
}

fn label(definition: &Definition, number: usize) -> String {
    let text = shorten(definition.line(number).trim(), LINE_CHARACTERS_SHOWN);
    format!("line {number}: `{text}`")
}

/// The error that lists these lines, one to a row.
fn refusal(definition: &Definition, refusals: &Refusals) -> Error {
    let row = |(&number, reason): (&usize, &Option<String>)| match reason {
        Some(reason) => format!("{} ({reason})", label(definition, number)),
        None => label(definition, number),
    };
    let further = refusals
        .len()
        .checked_sub(REFUSALS_SHOWN)
        .filter(|further| *further > 0);
    Error::needs_running("only a real build can honour these lines:")
        .with_rows(refusals.iter().take(REFUSALS_SHOWN).map(row))
        .with_rows(further.map(|further| format!("and {}", count(further, "more line"))))
}

/// A runtime has a script of its own for these lines. In an image that is not built yet, rules would take that for a
/// leftover, so there they follow `%environment` in its script.
fn add_to_environment(
    image: &mut Image,
    definition: &mut Definition,
    lines: &[String],
) -> Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    if !image.source.is_built() {
        definition.append_section("environment", lines);
        return Ok(());
    }
    let path = format!("{ENV_FOLDER}/91-environment.sh");
    let earlier = image.rootfs.text(&path).unwrap_or_default();
    let script = format!("{earlier}\n{}\n", lines.join("\n"));
    image.rootfs.put_file(path, 0o755, script)?;
    Ok(())
}

/// It is stored before the repairs, so that they remove a secret from it as from any other.
fn store_recipe(image: &mut Image, definition: &Definition) -> Result<()> {
    let rootfs = &mut image.rootfs;
    if let Source::Built(built) = &mut image.source {
        built
            .objects
            .retain(|object| object.kind != sif::DEFINITION);
        if let Some(earlier) = rootfs.text(RECIPE).map(String::from) {
            let history = format!("{FOLDER}/bootstrap_history");
            let number = rootfs.names_in(&history).count();
            rootfs.put_file(format!("{history}/Apptainer{number}"), 0o644, earlier)?;
        }
    }
    rootfs.put_file(RECIPE, 0o644, definition.bytes())?;
    Ok(())
}
