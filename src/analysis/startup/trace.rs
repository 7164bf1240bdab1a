//! What `run` and the job's commands start: the programs, the files that they name, and the scripts on the way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::apps::App;
use super::command_line::{base_name, is_shell, launcher_length};
use super::environment::Environment;
use super::invocation::{AbsentProgram, Invocation, PathAddition, Trace, UNKNOWN};
use super::shell::Shell;
use super::tracer::{Origin, Tracer};
use crate::analysis::context::Context;

use crate::formats::shell::quote::quote_if_needed;
use crate::image::launcher::paths::RUNSCRIPT;

/// What a user types to start the image's own command.
pub const RUN: &str = "run";
/// Whether the words are those that start the image's own command, or an app's.
pub fn is_the_images_own(command: &str) -> bool {
    command == RUN || command.starts_with("run --app ")
}

/// Each names a file that a shell sources as it starts.
const HOOK_VARIABLES: [&str; 2] = ["BASH_ENV", "ENV"];
/// The entrypoints of common base images run every file in these.
const HOOK_FOLDERS: [&str; 2] = ["/opt/nvidia/entrypoint.d", "/docker-entrypoint.d"];
const PROFILES_IN_HOME: [&str; 3] = [".bashrc", ".profile", ".bash_profile"];
const SEARCH_PATHS: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];
const SYSTEM_PROFILE_FOLDER: &str = "/etc/profile.d";
const SYSTEM_PROFILES: [&str; 2] = ["/etc/bash.bashrc", "/etc/bashrc"];

/// What the start of a container would do, worked out by reading its command and scripts. Nothing is run.
#[derive(Default)]
pub struct Startup {
    /// What is executed: the commands, their interpreters, and what launchers and scripts hand over to.
    pub invocations: Vec<Invocation>,
    /// The programs of those.
    pub programs: BTreeSet<PathBuf>,
    pub absent: Vec<AbsentProgram>,
    /// The programs, and the files that they are given or source.
    pub files: BTreeSet<PathBuf>,
    /// Shell profiles, which Docker users get and container runs do not.
    pub profiles: BTreeSet<PathBuf>,
    /// A word of the job's command that names a file only in WORKDIR.
    pub relative_word: Option<String>,
    /// Folders that a script, and not Env, puts on PATH.
    pub path_additions: Vec<PathAddition>,
    /// LD_LIBRARY_PATH once the entrypoint has had its say.
    pub library_path: String,
    /// The entrypoint sets search paths and then starts its arguments, so a `--command` should go through `run`.
    pub job_needs_entrypoint: bool,
}

impl Startup {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::trace)
    }

    fn trace(context: &Context) -> Self {
        let fresh = Shell::new(context);
        let mut tracer = Tracer::new(context, fresh.clone(), RUN);
        // An engine starts bash, which reads BASH_ENV, and never the image's own command.
        let is_workflow = context.workload.workflow.is_some();
        if !is_workflow {
            follow_own_command(context, &mut tracer);
        }
        let own_invocations = tracer.trace.invocations.len();
        follow_hooks(context, &mut tracer);
        let Tracer {
            shell,
            mut trace,
            has_handed_over,
            ..
        } = tracer;

        let mut startup = Self::default();
        let folders = shell.variable("LD_LIBRARY_PATH").split(':');
        let known: Vec<&str> = folders
            .filter(|folder| !folder.is_empty() && !folder.contains(UNKNOWN))
            .collect();
        startup.library_path = known.join(":");
        if !is_workflow {
            startup.path_additions.append(&mut trace.path_additions);
        }
        let sets_paths = SEARCH_PATHS
            .iter()
            .any(|name| shell.variable(name) != fresh.variable(name));
        startup.job_needs_entrypoint = has_handed_over && sets_paths;

        let job = &context.workload.commands;
        for invocation in &mut trace.invocations[..own_invocations] {
            invocation.is_job = job.is_empty();
        }
        // The printed command is then the job's, and `--pwd` must suit that.
        if !job.is_empty() {
            trace.relative_word = None;
        }
        startup.add(trace);
        if !is_workflow {
            for (app, environment) in &Environment::of(context).apps {
                startup.add(trace_app(context, app, environment));
            }
        }
        for command in job {
            let start = if startup.job_needs_entrypoint || is_workflow {
                &shell
            } else {
                &fresh
            };
            startup.add(trace_job(context, start.clone(), &command.line));
        }
        startup.add_profiles(context, shell, Path::new(fresh.variable("HOME")));
        startup
    }

    fn add(&mut self, trace: Trace) {
        let programs = trace
            .invocations
            .iter()
            .map(|invocation| invocation.program.clone());
        self.programs.extend(programs);
        self.invocations.extend(trace.invocations);
        self.absent.extend(trace.absent);
        self.files.extend(trace.files);
        if self.relative_word.is_none() {
            self.relative_word = trace.relative_word;
        }
    }

    fn add_profiles(&mut self, context: &Context, shell: Shell, home: &Path) {
        let mut tracer = Tracer::new(context, shell, RUN);
        let origin = Origin::COMMAND.uncertain();
        for name in PROFILES_IN_HOME {
            tracer.follow_file(origin, &home.join(name));
        }
        tracer.follow_files_in(origin, Path::new(SYSTEM_PROFILE_FOLDER));
        for file in SYSTEM_PROFILES {
            tracer.follow_file(origin, Path::new(file));
        }
        self.profiles = tracer.trace.files;
        for addition in tracer.trace.path_additions {
            self.path_additions.push(PathAddition {
                is_from_profile: true,
                ..addition
            });
        }
    }
}

fn trace_app(context: &Context, app: &App, environment: &Environment) -> Trace {
    let command = format!("{RUN} --app {}", quote_if_needed(&app.name));
    let mut tracer = Tracer::new(context, Shell::with(context, environment), &command);
    let text = app.runscript_text(context.image).unwrap_or_default();
    follow_runscript_text(context, &mut tracer, &app.runscript(), &text);
    tracer.trace
}

fn trace_job(context: &Context, shell: Shell, line: &str) -> Trace {
    let mut tracer = Tracer::new(context, shell, line);
    tracer.follow_shell_text(Origin::COMMAND, line);
    for invocation in &mut tracer.trace.invocations {
        invocation.is_job = true;
    }
    tracer.trace
}

/// The search paths that the image's own command changes, each with its new value.
pub fn search_paths_of_entrypoint(context: &Context) -> Vec<(&'static str, String)> {
    let fresh = Shell::new(context);
    let mut tracer = Tracer::new(context, fresh.clone(), RUN);
    follow_own_command(context, &mut tracer);
    let mut changed = Vec::new();
    for name in SEARCH_PATHS {
        let mut folders: Vec<&str> = tracer.shell.variable(name).split(':').collect();
        folders.retain(|folder| !folder.is_empty() && !folder.contains(UNKNOWN));
        let is_new = |folder: &&str| {
            fresh
                .variable(name)
                .split(':')
                .all(|known| known != *folder)
        };
        if folders.iter().any(is_new) {
            changed.push((name, folders.join(":")));
        }
    }
    changed
}

fn follow_own_command(context: &Context, tracer: &mut Tracer) {
    if context.image.has_own_runscript {
        follow_runscript(context, tracer);
    } else {
        follow_entrypoint_and_cmd(context, tracer);
    }
}

fn follow_runscript(context: &Context, tracer: &mut Tracer) {
    let text = match &context.image.definition {
        Some(definition) if definition.has_section("runscript") => {
            definition.section("runscript").join("\n")
        }
        _ => context
            .rootfs
            .text(RUNSCRIPT)
            .unwrap_or_default()
            .into_owned(),
    };
    follow_runscript_text(context, tracer, Path::new(RUNSCRIPT), &text);
}

fn follow_runscript_text(context: &Context, tracer: &mut Tracer, path: &Path, text: &str) {
    let text = match &context.image.definition {
        Some(definition) => &definition.with_arguments_in(text, UNKNOWN),
        None => text,
    };
    let origin = Origin {
        script: Some(path),
        ..Origin::COMMAND
    };
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let shebang = first_line.strip_prefix("#!").unwrap_or_default();
    let interpreter: Vec<&str> = shebang.split_whitespace().collect();
    if interpreter.is_empty() || interpreter.iter().any(|word| is_shell(word)) {
        tracer.follow_shell_text(origin, text);
    } else {
        tracer.follow_command(
            Origin {
                is_shebang: true,
                ..origin
            },
            &interpreter,
        );
    }
    // A runscript is written for a runtime that has no WORKDIR.
    tracer.trace.relative_word = None;
}

fn follow_entrypoint_and_cmd(context: &Context, tracer: &mut Tracer) {
    let command = &context.image.command;
    let words = command.words();
    tracer.follow_command(Origin::COMMAND, &words);

    let cmd: Vec<&str> = command.cmd.iter().map(String::as_str).collect();
    let entrypoint = &words[..words.len().saturating_sub(cmd.len())];
    if entrypoint.is_empty() {
        return;
    }
    tracer.has_handed_over |= launcher_length(entrypoint).is_some();
    // An entrypoint script usually ends by starting CMD, even where it is too involved to be followed there.
    let is_a_program = cmd
        .first()
        .is_some_and(|word| tracer.shell.program_named(word).is_some());
    let origin = Origin {
        is_certain: is_a_program && tracer.has_handed_over,
        ..Origin::COMMAND
    };
    tracer.follow_command(origin, &cmd);
}

/// Follows the files that run at the start although no command names them.
fn follow_hooks(context: &Context, tracer: &mut Tracer) {
    let origin = Origin::COMMAND.uncertain();
    for variable in HOOK_VARIABLES {
        if let Some(file) = Environment::of(context).get(variable) {
            tracer.follow_file(origin, Path::new(file));
        }
    }
    for folder in HOOK_FOLDERS {
        tracer.follow_files_in(origin, Path::new(folder));
    }
}

/// Follows a script that a user starts by its name, with arguments that are not known.
pub fn trace_script(context: &Context, script: &Path) -> Trace {
    let mut shell = Shell::new(context);
    // Whoever uses a folder that is not on PATH puts it there, or activates its environment.
    if let Some(folder) = script.parent()
        && !Environment::of(context)
            .folders("PATH")
            .any(|known| known == folder)
    {
        shell.set(
            "PATH",
            format!("{}:{}", folder.display(), shell.variable("PATH")),
        );
    }
    let path = script.to_string_lossy();
    let mut tracer = Tracer::new(context, shell, base_name(&path));
    tracer.follow_command(Origin::COMMAND, &[&path, UNKNOWN]);
    tracer.trace
}
