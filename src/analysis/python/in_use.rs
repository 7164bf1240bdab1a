//! Which of an image's interpreters the job starts.

use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::index::{Index, is_interpreter_name};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::startup::lookup::find_program;
use crate::analysis::startup::trace::Startup;

/// The interpreters that the command starts, and then those that PATH leads to. The likeliest comes first.
pub fn used_commands(context: &Context) -> Vec<PathBuf> {
    let startup = Startup::of(context);
    let mut starts: Vec<&Invocation> = startup.invocations.iter().collect();
    starts.retain(|start| {
        is_interpreter_name(
            &start
                .program
                .file_name()
                .unwrap_or_default()
                .to_string_lossy(),
        )
    });
    // A script's helpers come before its main program.
    starts.reverse();
    starts.sort_by_key(|start| (!start.is_job, !start.is_certain));

    let mut commands: Vec<PathBuf> = starts.iter().map(|start| start.program.clone()).collect();
    commands.extend(startup.added_to_path().map(|folder| folder.join("python3")));
    commands.extend(
        ["python3", "python"]
            .iter()
            .filter_map(|name| find_program(context, name)),
    );
    commands
        .into_iter()
        .flat_map(|command| behind_shim(context, command))
        .collect()
}

/// The interpreters that a pyenv shim may start, with the chosen one first. Any other program stands for itself.
pub fn behind_shim(context: &Context, command: PathBuf) -> Vec<PathBuf> {
    let Some(shims) = command.parent().filter(|folder| folder.ends_with("shims")) else {
        return vec![command];
    };
    let versions = shims.with_file_name("versions");
    let in_file = context
        .rootfs
        .text(shims.with_file_name("version"))
        .unwrap_or_default();
    let chosen = Environment::of(context)
        .get("PYENV_VERSION")
        .unwrap_or(&in_file);
    let chosen = versions.join(chosen.split([':', '\n']).next().unwrap_or_default());

    let mut interpreters = Index::of(context).interpreters.clone();
    interpreters.retain(|path| path.starts_with(&versions));
    // `3.11` chooses any 3.11.x.
    interpreters.sort_by_key(|path| {
        !path
            .to_string_lossy()
            .starts_with(&*chosen.to_string_lossy())
    });
    interpreters
}
