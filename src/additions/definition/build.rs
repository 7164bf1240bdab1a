//! Decides whether a definition file can be built without a runtime, and takes the steps that come before any repair.

use std::collections::BTreeMap;
use std::path::Path;

use super::post::{Post, PostCommand};
use super::shell::{Shell, split_assignments};
use super::step::Step;
use crate::additions::packages::PendingPackages;
use crate::additions::workbench::Workbench;
use crate::analysis::startup::environment::Environment;
use crate::common::error::{Result, bail};
use crate::common::text::{list, shorten};
use crate::formats::definition::{Definition, Section};
use crate::formats::shell::plain::{self, PlainCommand};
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
const HEADER_KEYS: [&str; 5] = ["bootstrap", "from", "registry", "namespace", "stage"];
const REFUSALS_SHOWN: usize = 4;
const LINE_CHARACTERS_SHOWN: usize = 100;

/// A definition file of which every line can be honoured, as far as that shows before the image is read.
pub struct Build {
    /// With its build arguments replaced.
    pub definition: Definition,
    post: Vec<PostCommand>,
}

/// The lines that only a runtime could honour, by number, each with any reason beyond that.
type Refusals = BTreeMap<usize, Option<String>>;

impl Build {
    /// `path` is that of the file, for the advice.
    pub fn new(typed: &Definition, path: &str) -> Result<Self> {
        let definition = typed.with_default_arguments()?;
        let mut own = definition.clone();
        own.clear_block();
        own.clear_pins();

        let mut refusals = Refusals::new();
        refusals.extend(
            own.header_lines_other_than(&HEADER_KEYS)
                .into_iter()
                .map(|number| (number, None)),
        );
        let mut post = Vec::new();
        for section in own.sections() {
            match section.name.as_str() {
                "post" => post.extend(read_post(&section, &own, &mut refusals)),
                "setup" | "pre" => {
                    refusals.extend(section.statements().map(|(number, _)| (number, None)))
                }
                name if PASSIVE_SECTIONS.contains(&name) => {}
                _ => refusals.extend([(section.number, None)]),
            }
        }
        if !refusals.is_empty() {
            let lines = refusals.iter().map(|(&number, reason)| match reason {
                Some(reason) => format!("{} ({reason})", label(&own, number)),
                None => label(&own, number),
            });
            bail!(
                "sifready runs nothing, and so cannot honour {}. Where you have fakeroot, run \
                 `sifready fix {path} -o fixed.def` and `apptainer build` that; or do those steps in the Dockerfile",
                list(lines, REFUSALS_SHOWN)
            );
        }
        Ok(Self { definition, post })
    }

    /// Follows `%post`, and leaves the image with a definition that has only the sections which are still to come.
    /// `copies` is a folder that must last until the packages are installed.
    pub fn apply(
        &self,
        bench: &mut Workbench,
        packages: &mut PendingPackages,
        copies: &Path,
    ) -> Result<()> {
        // `%post` sees the base image's variables, and not those of `%environment`.
        bench.image.definition = None;
        let variables = Environment::of(&bench.context())
            .iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let mut post = Post {
            bench,
            packages,
            shell: Shell::new(variables),
            copies,
            environment_lines: Vec::new(),
        };
        for command in &self.post {
            post.follow(command)?;
        }
        let environment_lines = post.environment_lines;

        let mut remaining = self.definition.clone();
        for name in ["setup", "files", "post"] {
            remaining.clear_sections(name);
        }
        add_to_environment(bench.image, &mut remaining, &environment_lines)?;
        bench.image.definition = Some(remaining);
        store_recipe(bench.image, &self.definition)
    }
}

fn label(definition: &Definition, number: usize) -> String {
    let text = shorten(definition.line(number).trim(), LINE_CHARACTERS_SHOWN);
    format!("line {number}: `{text}`")
}

fn read_post(
    section: &Section,
    definition: &Definition,
    refusals: &mut Refusals,
) -> Vec<PostCommand> {
    let is_for_a_shell = match section.arguments().as_slice() {
        [] => true,
        ["-c", shell, ..] => shell.ends_with("/sh") || shell.ends_with("/bash"),
        _ => false,
    };
    if !is_for_a_shell {
        refusals.insert(section.number, None);
    }
    let lines: Vec<&str> = section.lines.iter().map(|line| line.text()).collect();
    let script = plain::read(&lines.join("\n"));
    let mut commands = Vec::new();
    for command in script.commands {
        let number = section.number + command.line;
        match is_understood(&command) {
            Ok(true) => {}
            Ok(false) => refusals.extend([(number, None)]),
            Err(error) => refusals.extend([(number, Some(error.to_string()))]),
        }
        let label = label(definition, number);
        commands.push(PostCommand { command, label });
    }
    for line in script.other_lines {
        let number = section.number + line;
        let text = definition.line(number);
        let has_bare_comparison =
            text.contains("pip") && (text.contains(">=") || text.contains('<'));
        let reason =
            has_bare_comparison.then(|| "put a requirement with `<` or `>` in quotes".to_owned());
        refusals.entry(number).or_insert(reason);
    }
    commands
}

/// A command with a variable in its words may be. That shows only when the variable's value is known.
fn is_understood(command: &PlainCommand) -> Result<bool> {
    let (_, words) = split_assignments(command);
    let literals: Vec<String> = words.iter().map_while(|word| word.word.literal()).collect();
    if literals.len() == words.len() {
        return Ok(Step::of(&literals, command.appends_to.as_deref())?.is_some());
    }
    Ok(literals
        .first()
        .is_none_or(|program| Step::may_begin_with(program)))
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
