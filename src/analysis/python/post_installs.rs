//! The `pip install` commands in a `%post`, and the pins that keep them from replacing the image's packages.

use std::collections::BTreeMap;

use super::interpreters::Python;
use super::pins::pins;
use crate::analysis::context::Context;
use crate::formats::definition::Definition;
use crate::formats::pip::arguments::{self, Argument, PipCommand};
use crate::formats::pip::requirement::{is_met_by, parse_pep508};
use crate::formats::shell::statement::{Statement, statements};

pub const CONSTRAINT_VARIABLES: [&str; 2] = ["PIP_CONSTRAINT", "UV_CONSTRAINT"];

/// One `pip install` in `%post`.
pub struct PostInstall {
    pub line: usize,
    /// Those that are understood.
    arguments: Vec<Argument>,
    /// `%post` has set a variable that names constraints before.
    has_constraints_set: bool,
}

/// Finds them all, also those in an `if` or a loop.
pub fn installs(definition: &Definition) -> Vec<PostInstall> {
    let mut installs = Vec::new();
    let mut has_constraints_set = false;
    for section in definition.sections_named("post") {
        let lines: Vec<&str> = section.lines.iter().map(|line| line.text()).collect();
        for statement in statements(&lines.join("\n")).unwrap_or_default() {
            let sets_constraints = sets_constraints(&statement);
            let Some(words) = install_words(&statement) else {
                has_constraints_set |= sets_constraints;
                continue;
            };
            installs.push(PostInstall {
                line: section.number + statement.line,
                arguments: understood_arguments(&words),
                has_constraints_set: has_constraints_set || sets_constraints,
            });
        }
    }
    installs
}

fn sets_constraints(statement: &Statement) -> bool {
    let mut assigned = statement.words.iter().filter_map(|word| word.assignment());
    assigned.any(|assignment| CONSTRAINT_VARIABLES.contains(&assignment.variable()))
}

/// What follows `pip install`, which may itself follow assignments or a program such as `sudo`.
fn install_words(statement: &Statement) -> Option<Vec<String>> {
    if statement.command() == "echo" {
        return None;
    }
    let words: Vec<String> = statement
        .words
        .iter()
        .map(|word| word.text_with("$VARIABLE"))
        .collect();
    let pip = (0..words.len()).find_map(|start| PipCommand::recognise(&words[start..]))?;
    (pip.subcommand == "install").then_some(pip.arguments)
}

/// An option that is not known must not hide the others, so each word is read by itself, or with the next.
fn understood_arguments(words: &[String]) -> Vec<Argument> {
    let mut understood = Vec::new();
    let mut rest = words;
    while !rest.is_empty() {
        let read = |length: usize| Some((length, arguments::parse(rest.get(..length)?).ok()?));
        let (length, arguments) = read(1).or_else(|| read(2)).unwrap_or((1, Vec::new()));
        understood.extend(arguments);
        rest = &rest[length..];
    }
    understood
}

impl PostInstall {
    /// Whether nothing keeps it from replacing a package.
    pub fn is_free(&self) -> bool {
        let mut installs_more_than_pip = false;
        for argument in &self.arguments {
            match argument {
                Argument::ConstraintsFile(_) | Argument::NoDependencies => return false,
                Argument::Requirement(text) => installs_more_than_pip |= text != "pip",
                Argument::RequirementsFile(_) => installs_more_than_pip = true,
                _ => {}
            }
        }
        installs_more_than_pip && !self.has_constraints_set
    }
}

/// The installed versions, without the packages of which `%post` asks for another version.
pub fn pins_to_keep(
    context: &Context,
    python: &Python,
    installs: &[PostInstall],
) -> BTreeMap<String, pep508_rs::pep440_rs::Version> {
    let mut pins = pins(context, python);
    for PostInstall { arguments, .. } in installs {
        let upgrades = arguments.contains(&Argument::Upgrade);
        for argument in arguments {
            if let Argument::Requirement(text) = argument
                && let Ok(requirement) = parse_pep508(text)
            {
                let name: &str = requirement.name.as_ref();
                if upgrades
                    || pins
                        .get(name)
                        .is_some_and(|version| !is_met_by(&requirement, version))
                {
                    pins.remove(name);
                }
            }
        }
    }
    pins
}
