//! The words for a program that a command or a script asks for, and that the image lacks.

use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::mounts::{Mounts, is_the_users};
use crate::analysis::startup::invocation::AbsentProgram;
use crate::analysis::startup::lookup::find_program;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::launcher::paths::CONDA_PREFIX;
use crate::model::addition::{Addition, AdditionKind};

/// Whether the host may have it: it is in the caller's folder, or in one that the site or the user mounts.
pub fn may_be_on_the_host(context: &Context, name: &str) -> bool {
    let path = Path::new(name);
    if !path.is_absolute() {
        return name.contains('/');
    }
    let top: PathBuf = path.iter().take(2).collect();
    is_the_users(path) || Mounts::of(context).is_mounted_over(path) || !context.rootfs.exists(top)
}

/// What follows the script's name in a message.
pub fn lack(absent: &AbsentProgram) -> String {
    if absent.name.ends_with('\r') {
        return "has Windows line endings".into();
    }
    format!("needs {}, which is not in the image", absent.name)
}

/// Says how to run `editor` on a file of the image. One that this job adds is edited at its source.
pub fn advice_to_edit(context: &Context, editor: &str, file: &Path) -> String {
    let command = |path: &Path| format!("{editor} {}", quote_if_needed(&path.to_string_lossy()));
    let source_of = |addition: &Addition| {
        let below = file.strip_prefix(&addition.path).ok()?;
        Some(PathBuf::from_iter(
            Path::new(&addition.source).iter().chain(below),
        ))
    };
    let copies =
        context.image.added.iter().filter(|addition| {
            addition.kind != AdditionKind::Package && addition.path != CONDA_PREFIX
        });
    match copies.rev().find_map(source_of) {
        Some(source) => format!("run `{}`, and add the file again", command(&source)),
        None => format!(
            "run `sifready fix` with `--run --post {}`",
            quote_if_needed(&command(file))
        ),
    }
}

/// Says how a script can be made to work with what the image has. `None` where its program must be installed.
pub fn advice_without_installing(
    context: &Context,
    absent: &AbsentProgram,
    script: &Path,
) -> Option<String> {
    if absent.name.ends_with('\r') {
        return Some(advice_to_edit(context, "sed -i \"s/\\r$//\"", script));
    }
    let beside = script.with_file_name(file_name(&absent.name));
    let other = if context.rootfs.is_file(&beside) {
        beside
    } else {
        find_namesake(context, &absent.name)?
    };
    Some(format!(
        "make the script use {}, which the image has",
        other.display()
    ))
}

pub fn advice_to_install(program: &str) -> String {
    format!("install {} in the image", file_name(program))
}

/// Finds a program of the same name on PATH, or one such as `python3` for `python`.
pub fn find_namesake(context: &Context, program: &str) -> Option<PathBuf> {
    let name = file_name(program);
    find_program(context, name).or_else(|| find_program(context, &format!("{name}3")))
}

fn file_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or_default()
}
