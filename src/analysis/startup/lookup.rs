//! Finds in the image what a command names: a program, a file, a Python module, a conda environment or a home.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::image::Image;
use crate::image::rootfs::tree::Rootfs;

/// As a shell finds a command, with the image's WORKDIR as the current folder.
pub fn find_program(context: &Context, word: &str) -> Option<PathBuf> {
    let search_path = Environment::of(context).get("PATH")?;
    let workdir = context.image.working_directory();
    program(context.rootfs, word, search_path, &workdir)
}

/// As a shell finds a command. Only the absolute elements of the search path count.
pub fn program(
    rootfs: &Rootfs,
    word: &str,
    search_path: &str,
    current_folder: &Path,
) -> Option<PathBuf> {
    if word.contains('/') {
        return existing_file(rootfs, current_folder.join(word));
    }
    search_path
        .split(':')
        .filter(|folder| folder.starts_with('/'))
        .find_map(|folder| existing_file(rootfs, Path::new(folder).join(word)))
}

/// The file that an argument names, as `FILE` or as `--flag=FILE`.
pub fn argument_file(rootfs: &Rootfs, word: &str, current_folder: &Path) -> Option<PathBuf> {
    let name = match word.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => value,
        _ => word,
    };
    existing_file(rootfs, current_folder.join(name))
}

/// The file of a module such as `pkg.mod`, where Python finds it only by being started in this folder.
pub fn local_python_module(
    context: &Context,
    module: &str,
    current_folder: &Path,
) -> Option<PathBuf> {
    let rootfs = context.rootfs;
    let module = module.replace('.', "/");
    let package = module.split('/').next()?;
    let is_on_python_path = Environment::of(context)
        .folders("PYTHONPATH")
        .any(|folder| folder == current_folder);
    let sites = &Index::of(context).sites;
    let is_installed = sites.iter().any(|site| rootfs.exists(site.join(package)));
    if is_on_python_path || is_installed {
        return None;
    }
    [".py", "/__main__.py", "/__init__.py"]
        .iter()
        .map(|ending| current_folder.join(format!("{module}{ending}")))
        .find(|file| rootfs.is_file(file))
}

/// The HOME of a Docker container: that of Env, else the one that `/etc/passwd` gives the image's USER, else root's.
pub fn home_under_docker(image: &Image) -> String {
    if let Some(home) = image.env.get("HOME").filter(|home| home.starts_with('/')) {
        return home.to_owned();
    }
    let user_and_group = image.config.text("User");
    let user = user_and_group.split(':').next().unwrap_or_default();
    let passwd = image.rootfs.text("/etc/passwd").unwrap_or_default();
    for line in passwd.lines() {
        let fields: Vec<&str> = line.split(':').collect();
        if let [name, _password, uid, _gid, _comment, home, ..] = fields[..]
            && !user.is_empty()
            && (user == name || user == uid)
        {
            return home.into();
        }
    }
    "/root".into()
}

fn existing_file(rootfs: &Rootfs, path: PathBuf) -> Option<PathBuf> {
    rootfs.is_file(&path).then_some(path)
}
