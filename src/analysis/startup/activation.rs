//! The environments that conda, mamba, micromamba, pixi and uv activate.

use std::path::{Path, PathBuf};

use super::command_line::{base_name, is_environment_manager, option_value};
use super::shell::Shell;
use crate::analysis::context::Context;
use crate::analysis::index::Index;

/// The prefix of the environment that this command activates, or runs a program in.
pub fn activated_prefix(context: &Context, shell: &Shell, words: &[&str]) -> Option<PathBuf> {
    let (&first, arguments) = words.split_first()?;
    let is_sourced = matches!(first, "source" | ".");
    if !is_sourced && !is_environment_manager(first) {
        return None;
    }
    let (&verb, rest) = arguments.split_first()?;
    let mut operands = rest.iter().copied().filter(|word| !word.starts_with('-'));
    let name = match (base_name(first), base_name(verb)) {
        ("pixi", "run" | "shell" | "shell-hook") => return pixi_prefix(context, shell, rest),
        ("uv", "run") => return uv_prefix(context, shell),
        (_, "activate") if verb == "activate" => operands.next().unwrap_or("base"),
        // Without a name, the script activates the folder that it lies in.
        (_, "activate") => operands.next()?,
        (_, "run") if !is_sourced => option_value(rest, &["-n", "--name", "-p", "--prefix"])?,
        _ => return None,
    };
    conda_prefix(context, shell, name)
}

fn conda_prefix(context: &Context, shell: &Shell, name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(shell.folder.join(name));
    }
    let index = Index::of(context);
    let of_pythons = index
        .interpreters
        .iter()
        .filter_map(|python| python.parent()?.parent());
    let mut known = index
        .conda_prefixes
        .iter()
        .map(PathBuf::as_path)
        .chain(of_pythons);
    if name != "base" {
        let ending = Path::new("envs").join(name);
        return known
            .find(|prefix| prefix.ends_with(&ending))
            .map(Path::to_owned);
    }
    let mamba_root = shell.variable("MAMBA_ROOT_PREFIX");
    if !mamba_root.is_empty() {
        return Some(mamba_root.into());
    }
    let is_root = |prefix: &&Path| context.rootfs.exists(prefix.join("condabin"));
    known.find(is_root).map(Path::to_owned)
}

fn pixi_prefix(context: &Context, shell: &Shell, arguments: &[&str]) -> Option<PathBuf> {
    let name = option_value(arguments, &["-e", "--environment"]).unwrap_or("default");
    let manifest = option_value(arguments, &["--manifest-path"]).unwrap_or_default();
    nearest(
        context,
        &shell.folder.join(manifest),
        &Path::new(".pixi/envs").join(name),
    )
}

fn uv_prefix(context: &Context, shell: &Shell) -> Option<PathBuf> {
    let name = match shell.variable("UV_PROJECT_ENVIRONMENT") {
        "" => ".venv",
        named => named,
    };
    nearest(context, &shell.folder, Path::new(name))
}

/// Both tools look for their project in the current folder and then above it.
fn nearest(context: &Context, start: &Path, environment: &Path) -> Option<PathBuf> {
    start
        .ancestors()
        .map(|folder| folder.join(environment))
        .find(|prefix| context.rootfs.is_directory(prefix))
}
