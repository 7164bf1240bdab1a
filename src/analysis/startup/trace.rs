//! What `run` and the job's commands start: the programs, the files that they name, and the scripts on the way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::apps::App;
use super::changes::VariableChange;
use super::environment::Environment;
use super::home::home_under_docker;
use super::invocation::{AbsentProgram, Invocation, Trace, library_path_in};
use crate::analysis::context::Context;
use crate::analysis::mounts::Mounts;
use crate::analysis::shell::command_line::{JOB, base_name, is_shell};
use crate::analysis::shell::evaluator::{Evaluator, Purpose};
use crate::analysis::shell::event::Action;
use crate::analysis::shell::state::ShellState;
use crate::analysis::shell::value::{Fields, SearchPath, Value};
use crate::analysis::writes::commands::StartupWrite;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::Image;
use crate::image::launcher::paths::RUNSCRIPT;
use crate::image::rootfs::tree::Rootfs;

/// What a user types to start the image's own command.
pub const RUN: &str = "run";

/// Each names a file that a shell sources as it starts.
const HOOK_VARIABLES: [&str; 2] = ["BASH_ENV", "ENV"];
/// The entrypoints of common base images run every file in these.
const HOOK_FOLDERS: [&str; 2] = ["/opt/nvidia/entrypoint.d", "/docker-entrypoint.d"];
const PROFILES_IN_HOME: [&str; 3] = [".bashrc", ".profile", ".bash_profile"];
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
    pub writes: Vec<StartupWrite>,
    /// What ENTRYPOINT sets under Docker for any command, and `exec` goes without.
    pub set_by_entrypoint: Vec<VariableChange>,
    /// What CMD, a runscript or a shell's hooks set beyond that.
    pub set_by_command: Vec<VariableChange>,
    pub set_by_profiles: Vec<VariableChange>,
    /// LD_LIBRARY_PATH once the entrypoint has had its say.
    pub library_path: SearchPath,
    /// The entrypoint sets search paths and then starts its arguments, so a `--command` should go through `run`.
    pub job_needs_entrypoint: bool,
}

/// Whether the words are those that start the image's own command, or an app's.
pub fn is_the_images_own(command: &str) -> bool {
    command == RUN || command.starts_with("run --app ")
}

impl Startup {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::trace)
    }

    /// The folders that only a script puts on PATH. Those of the image's own command come first.
    pub fn added_to_path(&self) -> impl Iterator<Item = &Path> {
        let changes = self
            .set_by_entrypoint
            .iter()
            .chain(&self.set_by_command)
            .chain(&self.set_by_profiles);
        changes
            .filter(|change| change.name == "PATH")
            .flat_map(VariableChange::folders)
            .map(Path::new)
    }

    fn trace(context: &Context) -> Self {
        let environment = Environment::of(context);
        let fresh = environment.state_at_start();
        let job = &context.workload.commands;
        // An engine starts bash, which reads BASH_ENV, and never the image's own command.
        let is_workflow = context.workload.workflow.is_some();
        let mut startup = Self {
            set_by_entrypoint: set_by_entrypoint(context),
            ..Self::default()
        };

        let mut shell = evaluator(context, fresh.clone());
        if !is_workflow {
            startup.follow_own_command(context, &mut shell);
            for (app, of_app) in &environment.apps {
                startup.add(trace_app(context, app, of_app));
            }
        }
        let own_events = shell.events.len();
        follow_hooks(context, &mut shell);
        startup.add(Trace::of(
            context.rootfs,
            &shell.events[own_events..],
            RUN,
            false,
        ));
        startup.library_path = library_path_in(&shell.state);
        if !is_workflow {
            startup.set_by_command =
                VariableChange::between(context.rootfs, &fresh, &shell.state, &shell.events);
            startup
                .set_by_command
                .retain(|change| is_beyond(change, &startup.set_by_entrypoint));
        }

        // The printed command is then the job's, and `--pwd` must suit that.
        if !job.is_empty() {
            startup.relative_word = None;
        }
        for command in job {
            let start = if startup.job_needs_entrypoint || is_workflow {
                &shell.state
            } else {
                &fresh
            };
            let mut of_job = evaluator(context, start.clone());
            of_job.start_line(&command.line);
            startup.add(Trace::of(
                context.rootfs,
                &of_job.events,
                &command.line,
                true,
            ));
        }
        startup.follow_profiles(context, shell.state);
        startup
    }

    /// Follows `run`, and leaves the shell in the state that its scripts have prepared for the job.
    fn follow_own_command(&mut self, context: &Context, shell: &mut Evaluator) {
        let (image, fresh) = (context.image, shell.state.clone());
        let mut with_a_job = evaluator(context, fresh.clone());
        start_with_arguments(image, &mut with_a_job, Fields::known([JOB]));
        let cmd = &image.command.cmd;
        start_with_arguments(
            image,
            shell,
            if cmd.is_empty() {
                Fields::unknown()
            } else {
                Fields::known(cmd)
            },
        );

        if let Some(state) = with_a_job
            .at_hand_over
            .clone()
            .or(shell.at_end_of_script.take())
        {
            shell.state = ShellState {
                is_certain: true,
                ..state
            };
        }
        let changes = VariableChange::between(context.rootfs, &fresh, &shell.state, &[]);
        self.job_needs_entrypoint = with_a_job.at_hand_over.is_some() && !changes.is_empty();

        // An entrypoint script usually ends by starting CMD, even where it is too involved to be followed there.
        if let Some(program) = cmd.first().and_then(|word| shell.find_program(word))
            && !shell.events.iter().any(
                |event| matches!(&event.action, Action::Start(start) if start.program == program),
            )
        {
            shell.state.is_certain = false;
            shell.start_command(&Fields::known(cmd));
            shell.state.is_certain = true;
        }

        let mut trace = Trace::of(
            context.rootfs,
            &shell.events,
            RUN,
            context.workload.commands.is_empty(),
        );
        if !context.workload.commands.is_empty() {
            trace.writes = trace.writes.iter().map(StartupWrite::uncertain).collect();
            if self.job_needs_entrypoint {
                trace
                    .writes
                    .extend(Trace::of(context.rootfs, &with_a_job.events, RUN, false).writes);
            }
        }
        // A runscript is written for a runtime that has no WORKDIR.
        trace.relative_word = trace.relative_word.filter(|_| !image.has_own_runscript);
        self.add(trace);
    }

    fn add(&mut self, trace: Trace) {
        self.programs.extend(
            trace
                .invocations
                .iter()
                .map(|invocation| invocation.program.clone()),
        );
        self.invocations.extend(trace.invocations);
        self.absent.extend(trace.absent);
        self.files.extend(trace.files);
        self.writes.extend(trace.writes);
        self.relative_word = self.relative_word.take().or(trace.relative_word);
    }

    /// Follows what an interactive shell would source under Docker.
    fn follow_profiles(&mut self, context: &Context, mut before: ShellState) {
        let home = home_under_docker(context.image);
        before.export("HOME", &home);
        let mut files = Vec::from(PROFILES_IN_HOME.map(|name| Path::new(&home).join(name)));
        files.extend(files_in(context.rootfs, SYSTEM_PROFILE_FOLDER));
        files.extend(SYSTEM_PROFILES.map(PathBuf::from));

        let mut shell = Evaluator::new(Mounts::of(context), Purpose::Variables, before.clone());
        for file in &files {
            shell.source_perhaps(file);
        }
        self.profiles = Trace::of(context.rootfs, &shell.events, RUN, false).files;
        self.set_by_profiles =
            VariableChange::between(context.rootfs, &before, &shell.state, &shell.events);
        self.set_by_profiles
            .retain(|change| change.name == "PATH" && is_beyond(change, &self.set_by_entrypoint));
    }
}

fn evaluator<'a>(context: &Context<'a>, state: ShellState) -> Evaluator<'a> {
    Evaluator::new(Mounts::of(context), Purpose::Programs, state)
}

/// Whether a change adds a folder that none of these others does.
fn is_beyond(change: &VariableChange, others: &[VariableChange]) -> bool {
    let same = others.iter().find(|other| other.name == change.name);
    let known = same.map(VariableChange::folders).unwrap_or_default();
    change
        .folders()
        .iter()
        .any(|folder| !known.contains(folder))
}

/// Follows ENTRYPOINT as Docker starts it: in WORKDIR, and with no variables of the caller's.
fn set_by_entrypoint(context: &Context) -> Vec<VariableChange> {
    if context.image.command.entrypoint.is_empty() {
        return Vec::new();
    }
    let mut before = ShellState {
        is_in_callers_folder: false,
        ..Environment::of(context).state.of_child()
    };
    before.export("HOME", &home_under_docker(context.image));

    let mut shell = evaluator(context, before.clone());
    start_with_arguments(context.image, &mut shell, Fields::known([JOB]));
    let after = shell.at_hand_over.take().or(shell.at_end_of_script.take());
    after.map_or_else(Vec::new, |after| {
        VariableChange::between(context.rootfs, &before, &after, &shell.events)
    })
}

/// Follows `run` with these words in the place of CMD.
fn start_with_arguments(image: &Image, shell: &mut Evaluator, arguments: Fields) {
    if image.has_own_runscript {
        let text = match &image.definition {
            Some(definition) if definition.has_section("runscript") => {
                definition.section("runscript").join("\n")
            }
            _ => image
                .rootfs
                .text(RUNSCRIPT)
                .unwrap_or_default()
                .into_owned(),
        };
        return start_runscript(image, shell, Path::new(RUNSCRIPT), &text, arguments);
    }
    let entrypoint = image
        .command
        .entrypoint
        .iter()
        .skip_while(|word| word.is_empty());
    let mut words = Fields::known(entrypoint);
    // Without an entrypoint, `run` starts its arguments as `exec` does.
    if !words.values.is_empty() || arguments != Fields::known([JOB]) {
        words.append(arguments);
        shell.start_command(&words);
    }
}

/// Follows a runscript by its text, since that of a definition file is not in the image yet.
fn start_runscript(
    image: &Image,
    shell: &mut Evaluator,
    path: &Path,
    text: &str,
    arguments: Fields,
) {
    let text = image.definition.as_ref().map_or_else(
        || text.to_owned(),
        |definition| definition.with_arguments_in(text),
    );
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let mut words: Vec<&str> = first_line
        .strip_prefix("#!")
        .unwrap_or("/bin/sh")
        .split_whitespace()
        .collect();
    let name = path.to_string_lossy();
    if words.iter().any(|word| is_shell(word)) {
        words.extend(["-c", &text, &name]);
    }
    let mut fields = Fields::known(words);
    fields.append(arguments);
    shell.start_interpreter(path, &fields);
}

fn trace_app(context: &Context, app: &App, environment: &Environment) -> Trace {
    let Some(text) = app.runscript_text(context.image) else {
        return Trace::default();
    };
    let mut shell = evaluator(context, environment.state_at_start());
    start_runscript(
        context.image,
        &mut shell,
        &app.runscript(),
        &text,
        Fields::unknown(),
    );

    let command = format!("{RUN} --app {}", quote_if_needed(&app.name));
    let trace = Trace::of(context.rootfs, &shell.events, &command, false);
    Trace {
        relative_word: None,
        writes: trace.writes.iter().map(StartupWrite::uncertain).collect(),
        ..trace
    }
}

/// Follows the files that may run at the start although no command names them.
fn follow_hooks(context: &Context, shell: &mut Evaluator) {
    let named = HOOK_VARIABLES
        .iter()
        .filter_map(|name| Environment::of(context).get(name));
    let in_folders = HOOK_FOLDERS
        .iter()
        .flat_map(|folder| files_in(context.rootfs, folder));
    for file in named.map(PathBuf::from).chain(in_folders) {
        shell.source_perhaps(&file);
    }
}

fn files_in(rootfs: &Rootfs, folder: &str) -> Vec<PathBuf> {
    rootfs
        .names_in(folder)
        .map(|name| Path::new(folder).join(&*name))
        .collect()
}

/// Follows a script that a user starts by its name, with arguments that are not known.
pub fn trace_script(context: &Context, script: &Path) -> Trace {
    let environment = Environment::of(context);
    let mut state = environment.state_at_start();
    // Whoever uses a folder that is not on PATH puts it there, or activates its environment.
    if let Some(folder) = script
        .parent()
        .filter(|folder| !environment.folders("PATH").any(|known| known == *folder))
    {
        let front = Value::from(&format!("{}:", folder.display()));
        state.export(
            "PATH",
            front.followed_by(&state.variable("PATH").expansion()),
        );
    }

    let path = script.to_string_lossy();
    let mut fields = Fields::known([&path]);
    fields.append(Fields::unknown());
    let mut shell = evaluator(context, state);
    shell.start_command(&fields);
    Trace::of(context.rootfs, &shell.events, base_name(&path), false)
}
