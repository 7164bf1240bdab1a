//! The commands of `%post` whose effect is known without running them.

use crate::common::error::{Result, bail};
use crate::formats::pip::arguments::{self, Argument, PipCommand};
use crate::formats::pip::requirement::TypedRequirement;

/// pip's commands that only print, or empty a cache that is never filled here.
const IDLE_PIP_COMMANDS: [&str; 5] = ["", "list", "freeze", "show", "cache"];
/// The variables that name the script which `%post` may add to the environment with.
const ENVIRONMENT_VARIABLES: [&str; 2] = ["APPTAINER_ENVIRONMENT", "SINGULARITY_ENVIRONMENT"];

/// Apart from pip.
const PROGRAMS: [&str; 14] = [
    "true", ":", "echo", "set", "umask", "unset", "cd", ".", "source", "mkdir", "rm", "chmod",
    "ln", "touch",
];

/// What one command does.
pub enum Step {
    /// It changes nothing in the image, such as `set -e` or a message.
    Nothing,
    /// Only assignments, which the shell has made already.
    Assignments,
    Unset(Vec<String>),
    ChangeFolder(String),
    /// Sources a venv's `bin/activate`.
    Activate(String),
    AppendToEnvironment(String),
    PipInstall {
        program: String,
        arguments: Vec<Argument>,
    },
    Files(FileCommand),
}

/// A command that changes the tree.
pub enum FileCommand {
    MakeFolders {
        paths: Vec<String>,
        with_parents: bool,
    },
    Remove {
        paths: Vec<String>,
        is_recursive: bool,
        is_forced: bool,
    },
    ChangeMode {
        mode: String,
        paths: Vec<String>,
        is_recursive: bool,
    },
    Link {
        target: String,
        path: String,
        is_forced: bool,
        follows_link: bool,
    },
    Touch(Vec<String>),
}

impl Step {
    /// Whether any command of this program can be one.
    pub fn may_begin_with(program: &str) -> bool {
        let name = program.rsplit('/').next().unwrap_or(program);
        PROGRAMS.contains(&program)
            || name == "uv"
            || name.starts_with("pip")
            || name.starts_with("python")
    }

    /// `words` are expanded, and without leading assignments. Nothing for a command that would have to be run.
    pub fn of(words: &[String], appends_to: Option<&str>) -> Result<Option<Self>> {
        if let Some(file) = appends_to {
            return Ok(environment_line(words, file));
        }
        if let Some(pip) = PipCommand::recognise(words) {
            return pip_step(pip);
        }
        let Some((program, arguments)) = words.split_first() else {
            return Ok(Some(Self::Assignments));
        };
        Ok(match (program.as_str(), arguments) {
            ("true" | ":" | "echo", _) => Some(Self::Nothing),
            ("set", [first, ..]) if first.starts_with('-') && !first.contains(['n', 'f', 'a']) => {
                Some(Self::Nothing)
            }
            // That is the mask that the file commands assume.
            ("umask", [mask]) if mask.trim_start_matches('0') == "22" => Some(Self::Nothing),
            ("unset", names) => Some(Self::Unset(names.to_vec())),
            ("cd", [folder]) if folder != "-" => Some(Self::ChangeFolder(folder.clone())),
            ("." | "source", [script]) if script.ends_with("bin/activate") => {
                Some(Self::Activate(script.clone()))
            }
            _ => FileCommand::of(program, arguments).map(Self::Files),
        })
    }
}

/// `echo TEXT >> $APPTAINER_ENVIRONMENT`. Shells differ on options and backslashes there.
fn environment_line(words: &[String], file: &str) -> Option<Step> {
    let variable = file
        .trim_matches('"')
        .strip_prefix('$')?
        .trim_matches(['{', '}']);
    let (program, arguments) = words.split_first()?;
    let text = arguments.join(" ");
    let is_plain = !text.starts_with('-')
        && !text.contains(['\\', '\n'])
        && !text.trim_start().starts_with('%');
    let is_understood = program == "echo" && is_plain && ENVIRONMENT_VARIABLES.contains(&variable);
    is_understood.then_some(Step::AppendToEnvironment(text))
}

fn pip_step(pip: PipCommand) -> Result<Option<Step>> {
    if IDLE_PIP_COMMANDS.contains(&pip.subcommand) {
        return Ok(Some(Step::Nothing));
    }
    if pip.subcommand != "install" {
        return Ok(None);
    }
    let arguments = arguments::parse(&pip.arguments)?;
    for argument in &arguments {
        if let Argument::Requirement(text) = argument {
            TypedRequirement::parse(text)?;
        }
    }
    if arguments.is_empty() {
        bail!("it names nothing to install");
    }
    let program = pip.program.to_owned();
    Ok(Some(Step::PipInstall { program, arguments }))
}

impl FileCommand {
    fn of(program: &str, arguments: &[String]) -> Option<Self> {
        let mut options = String::new();
        let mut paths = Vec::new();
        for argument in arguments {
            match argument.as_str() {
                "--parents" => options.push('p'),
                "--force" => options.push('f'),
                "--recursive" => options.push('R'),
                // An unset variable must not stand for the current folder, and `rm` refuses that one by name too.
                "" => return None,
                "." | ".." if program == "rm" => return None,
                other if other.starts_with('-') => options.push_str(&other[1..]),
                path => paths.push(path.to_owned()),
            }
        }
        let has = |letters: &str| options.contains(|letter| letters.contains(letter));
        let has_only = |letters: &str| {
            options
                .chars()
                .all(|letter| letter == 'v' || letters.contains(letter))
        };
        Some(match (program, paths.as_slice()) {
            ("mkdir", [_, ..]) if has_only("p") => Self::MakeFolders {
                paths,
                with_parents: has("p"),
            },
            ("rm", _) if has_only("rRf") => Self::Remove {
                paths,
                is_recursive: has("rR"),
                is_forced: has("f"),
            },
            ("chmod", [mode, paths @ ..]) if has_only("R") && !paths.is_empty() => {
                Self::ChangeMode {
                    mode: mode.clone(),
                    paths: paths.to_vec(),
                    is_recursive: has("R"),
                }
            }
            ("ln", [target, path]) if has("s") && has_only("sfn") => Self::Link {
                target: target.clone(),
                path: path.clone(),
                is_forced: has("f"),
                follows_link: !has("n"),
            },
            ("touch", [_, ..]) if has_only("") => Self::Touch(paths),
            _ => return None,
        })
    }
}
