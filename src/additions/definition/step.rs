//! The commands of `%post` whose effect is known without running them.

use super::file_commands::FileCommand;
use crate::analysis::shell::command_line::base_name;
use crate::common::error::{Result, bail};
use crate::formats::pip::arguments::{self, Argument, PipCommand};
use crate::formats::pip::requirement::TypedRequirement;

/// pip's commands that only print, or empty a cache that is never filled here.
const IDLE_PIP_COMMANDS: [&str; 4] = ["", "list", "freeze", "cache"];
/// Apart from pip.
const PROGRAMS: [&str; 15] = [
    "true", ":", "echo", "set", "umask", "export", "unset", "cd", ".", "source", "mkdir", "rm",
    "chmod", "ln", "touch",
];
const SET_LETTERS: &str = "aefuvx";
const SET_NAMES: [&str; 7] = [
    "allexport",
    "errexit",
    "noglob",
    "nounset",
    "pipefail",
    "verbose",
    "xtrace",
];

/// What one command does.
pub enum Step {
    /// It changes at most the shell's own state, which the evaluator follows.
    InShell,
    /// The same, but dash fails on it.
    InBash,
    /// It sources this `bin/activate`. With `needs_bash`, it is spelt `source`.
    Activate {
        script: String,
        needs_bash: bool,
    },
    AppendToEnvironment(String),
    /// A command of pip's that changes nothing.
    Idle,
    PipInstall {
        program: String,
        arguments: Vec<Argument>,
    },
    Files(FileCommand),
}

impl Step {
    /// Whether any command of this program can be a step.
    pub fn may_begin_with(program: &str) -> bool {
        let name = base_name(program);
        PROGRAMS.contains(&program)
            || name == "uv"
            || name.starts_with("pip")
            || name.starts_with("python")
    }

    /// Reads words that are expanded, and have no leading assignments. `None` for a command that would have to be run.
    pub fn of(words: &[String], appends_to_environment: bool) -> Result<Option<Self>> {
        if appends_to_environment {
            return Ok(environment_line(words));
        }
        if let Some(pip) = PipCommand::recognise(words) {
            return pip_step(pip);
        }
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let is_an_option = |word: &&str| word.starts_with('-');
        Ok(match words[..] {
            [] | ["true" | ":" | "echo", ..] => Some(Self::InShell),
            ["export" | "unset", ref names @ ..] if !names.iter().any(is_an_option) => {
                Some(Self::InShell)
            }
            ["set", ref options @ ..] => set_step(options),
            // That is the mask that the file commands assume.
            ["umask", mask] if mask.trim_start_matches('0') == "22" => Some(Self::InShell),
            ["cd"] => Some(Self::InShell),
            ["cd", folder] if !is_an_option(&folder) && !folder.is_empty() => Some(Self::InShell),
            [program @ ("." | "source"), script] if script.ends_with("bin/activate") => {
                Some(Self::Activate {
                    script: script.into(),
                    needs_bash: program == "source",
                })
            }
            [program, ref arguments @ ..] => FileCommand::of(program, arguments).map(Self::Files),
        })
    }
}

/// Reads the arguments of `set`. `None` for an option that is not followed.
fn set_step(mut words: &[&str]) -> Option<Step> {
    let mut step = Step::InShell;
    while let [word, rest @ ..] = words
        && *word != "--"
    {
        let letters = word
            .strip_prefix(['-', '+'])
            .filter(|letters| !letters.is_empty())?;
        words = rest;
        if letters.ends_with('o') {
            let (name, rest) = words
                .split_first()
                .filter(|(name, _)| SET_NAMES.contains(name))?;
            if *name == "pipefail" {
                step = Step::InBash;
            }
            words = rest;
        }
        if !letters
            .strip_suffix('o')
            .unwrap_or(letters)
            .chars()
            .all(|letter| SET_LETTERS.contains(letter))
        {
            return None;
        }
    }
    Some(step)
}

/// Reads `echo TEXT >> $APPTAINER_ENVIRONMENT`. Shells differ on options and backslashes there.
fn environment_line(words: &[String]) -> Option<Step> {
    let (program, arguments) = words.split_first()?;
    let text = arguments.join(" ");
    let is_plain = !text.starts_with('-')
        && !text.contains(['\\', '\n'])
        && !text.trim_start().starts_with('%');
    (program == "echo" && is_plain).then_some(Step::AppendToEnvironment(text))
}

fn pip_step(pip: PipCommand) -> Result<Option<Step>> {
    if IDLE_PIP_COMMANDS.contains(&pip.subcommand) {
        return Ok(Some(Step::Idle));
    }
    if pip.subcommand != "install" {
        return Ok(None);
    }
    let arguments = arguments::parse(&pip.arguments)?;
    for argument in &arguments {
        if let Argument::Requirement(text) | Argument::Editable(text) = argument {
            TypedRequirement::parse(text)?;
        }
    }
    if arguments.is_empty() {
        bail!("it names nothing to install");
    }
    Ok(Some(Step::PipInstall {
        program: pip.program.to_owned(),
        arguments,
    }))
}
