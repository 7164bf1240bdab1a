//! Reads `%post` as a flat list of simple commands, and finds the lines that only a real shell could honour.

use std::collections::BTreeMap;

use super::step::Step;
use crate::analysis::mounts::TEMPORARY_FOLDERS;
use crate::common::error::{Result, bail};
use crate::formats::definition::{Definition, Section};
use crate::formats::shell::parse::parse;
use crate::formats::shell::syntax::{
    CommandKind, Connector, Redirection, RedirectionKind, ShellCommand,
};
use crate::formats::shell::word::{Assignment, Operator, Parameter, Part, PartKind, Word};

/// The variables that name the script which `%post` may add to the environment with.
const ENVIRONMENT_VARIABLES: [&str; 2] = ["APPTAINER_ENVIRONMENT", "SINGULARITY_ENVIRONMENT"];
/// Shells treat an assignment to these specially, or refuse it.
const SPECIAL_VARIABLES: [&str; 6] = ["UID", "EUID", "PPID", "PWD", "IFS", "OPTIND"];

/// The lines that only a runtime could honour, by number, each with any reason beyond that.
pub type Refusals = BTreeMap<usize, Option<String>>;

/// All of `%post`.
pub struct PostScript {
    /// The shell that a build would start.
    pub shell: String,
    pub commands: Vec<PostCommand>,
}

/// One simple command of `%post`.
pub struct PostCommand {
    pub words: Vec<Word>,
    /// It ends in `>> $APPTAINER_ENVIRONMENT`.
    pub appends_to_environment: bool,
    /// The line of the definition file on which it begins.
    pub number: usize,
}

impl PostScript {
    /// Reads every `%post` section of a definition, and adds to `refusals` what it cannot take.
    pub fn read(definition: &Definition, refusals: &mut Refusals) -> Self {
        let mut script = Self {
            shell: "/bin/sh".into(),
            commands: Vec::new(),
        };
        for section in definition.sections_named("post") {
            match section.arguments()[..] {
                [] => {}
                ["-c", shell] if shell.ends_with("/sh") || shell.ends_with("/bash") => {
                    script.shell = shell.into()
                }
                _ => {
                    refusals.insert(section.number, None);
                }
            }
            script.read_section(&section, refusals);
        }
        script
    }

    fn read_section(&mut self, section: &Section, refusals: &mut Refusals) {
        let text = section.text();
        let tree = match parse(&text) {
            Ok(tree) => tree,
            Err(error) => {
                refusals.insert(
                    section.number + error.line,
                    Some(format!("it {}", error.problem)),
                );
                return;
            }
        };
        for item in &tree.list {
            // A failure ends the build here, so `&&` means no more than `;`.
            let is_flat = !item.is_background
                && item
                    .rest
                    .iter()
                    .all(|(connector, _)| *connector == Connector::And);
            for pipeline in item.pipelines() {
                let is_alone = is_flat && !pipeline.is_negated && pipeline.commands.len() == 1;
                for command in &pipeline.commands {
                    let number = section.number + command.line;
                    match PostCommand::new(command, &text[command.span.clone()], number) {
                        Ok(Some(command)) if is_alone => self.commands.push(command),
                        Ok(_) => {
                            refusals.entry(number).or_default();
                        }
                        Err(error) => {
                            refusals.insert(number, Some(error.to_string()));
                        }
                    }
                }
            }
        }
    }
}

impl PostCommand {
    /// `None` for a command that would have to be run. With a variable in its words, that may show only later.
    fn new(command: &ShellCommand, typed: &str, number: usize) -> Result<Option<Self>> {
        let CommandKind::Simple(words) = &command.kind else {
            return Ok(None);
        };
        let appends_to_environment =
            matches!(&command.redirections[..], [only] if is_to_the_environment(only));
        if !command.redirections.is_empty() && !appends_to_environment {
            if typed.contains("pip") && (typed.contains(">=") || typed.contains('<')) {
                bail!("put a requirement with `<` or `>` in quotes");
            }
            return Ok(None);
        }
        // dash does not know these quotes.
        let has_bash_quotes = typed.contains("$'") || typed.contains("$\"");
        if has_bash_quotes || !words.iter().all(is_portable) {
            return Ok(None);
        }

        let command = Self {
            words: without_temporary_files(words),
            appends_to_environment,
            number,
        };
        let arguments = command.after_assignments();
        let literals: Vec<String> = arguments.iter().map_while(Word::literal).collect();
        let is_understood = if literals.len() == arguments.len() {
            Step::of(&literals, appends_to_environment)?.is_some()
        } else {
            literals
                .first()
                .is_none_or(|program| Step::may_begin_with(program))
        };
        Ok(is_understood.then_some(command))
    }

    /// The command's name and arguments.
    pub fn after_assignments(&self) -> &[Word] {
        &self.words[self.words.iter().map_while(Word::prefix_assignment).count()..]
    }
}

fn is_to_the_environment(redirection: &Redirection) -> bool {
    let names_the_script = matches!(
        &redirection.target.parts.iter().filter(|part| part.kind != PartKind::Text(String::new())).collect::<Vec<_>>()[..],
        [Part { kind: PartKind::Parameter(Parameter { name, operator: Operator::None, .. }), .. }] if ENVIRONMENT_VARIABLES.contains(&&**name)
    );
    names_the_script
        && redirection.kind == RedirectionKind::Append
        && redirection.descriptor == Some(1)
}

/// Whether every shell expands this word alike, and without running anything.
fn is_portable(word: &Word) -> bool {
    let is_plain = |part: &&PartKind| match part {
        PartKind::Text(_) => true,
        PartKind::Parameter(parameter) => parameter.operator != Operator::Other,
        _ => false,
    };
    let is_special = |assignment: Assignment| {
        assignment.name != assignment.variable() || SPECIAL_VARIABLES.contains(&&*assignment.name)
    };
    word.all_parts().iter().all(is_plain) && !word.prefix_assignment().is_some_and(is_special)
}

/// Drops the operands of `rm -rf` that are below /tmp. `%post` sees the host's, so the image keeps its own.
fn without_temporary_files(words: &[Word]) -> Vec<Word> {
    let literals: Vec<String> = words
        .iter()
        .map(|word| word.literal().unwrap_or_default())
        .collect();
    let is_forced_removal = matches!(&literals[..], [program, options, ..] if program == "rm" && matches!(&**options, "-rf" | "-fr" | "-Rf"));
    let is_temporary = |path: &str| {
        let below = TEMPORARY_FOLDERS
            .iter()
            .find_map(|folder| path.strip_prefix(folder)?.strip_prefix('/'));
        below.is_some_and(|below| {
            !below.is_empty() && !below.starts_with(['.', '/']) && !below.contains("/.")
        })
    };
    words
        .iter()
        .zip(&literals)
        .filter(|(_, path)| !is_forced_removal || !is_temporary(path))
        .map(|(word, _)| word.clone())
        .collect()
}
